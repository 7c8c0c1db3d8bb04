//! Finding the retired certificate that a new section takes over, without reading them all. All of
//! a host's sections may be renamed at once.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use super::Predecessor;
use crate::model::{CertificateName, Fingerprint, Identifier, Record, Request, Timestamp};
use crate::plan::{Declaration, renewal};

/// How many of a bucket's fitting certificates are compared. More are twins of each other.
const CANDIDATES: usize = 16;

#[derive(Default)]
pub struct RetiredIndex {
    /// Those that are not filed yet, or whose revision may still change.
    unsettled: Vec<CertificateName>,
    buckets: HashMap<BucketKey, Bucket>,
}

#[derive(PartialEq, Eq, Hash)]
enum BucketKey {
    /// Finds a section that is only renamed, whatever state its certificate is in.
    Settings(Fingerprint),
    /// A certificate that fits a declaration has its subject, and none but its names. So it is
    /// enough to file it under one of its names.
    Request {
        /// `None` for a client's certificate, which needs no name.
        name: Option<Identifier>,
        subject: Option<String>,
    },
    /// For a section that only receives: the digest of what its senders ask for.
    Received(String),
}

/// By the certificates' ends.
type Bucket = BTreeSet<(Option<Timestamp>, CertificateName)>;

/// What speaks for a candidate, the strongest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_valid: bool,
    /// After two renames in a row, only the second name knows what has happened since the first.
    is_last_holder: bool,
    has_same_settings: bool,
    end: Option<Timestamp>,
    name: CertificateName,
}

impl RetiredIndex {
    /// It reads no record until the first search.
    pub fn new(retired: Vec<CertificateName>) -> Self {
        Self {
            unsettled: retired,
            buckets: HashMap::new(),
        }
    }

    /// Those that the store may have lost.
    pub fn unsettled(&self) -> &[CertificateName] {
        &self.unsettled
    }

    /// The best of the retired certificates that had these settings, or are valid and as declared.
    /// `own` is the new section's record.
    pub fn find(
        &mut self,
        declaration: &Declaration,
        own: &Record,
        record_of: impl Fn(&CertificateName) -> Arc<Record>,
        now: Timestamp,
    ) -> Option<Predecessor> {
        self.file_unsettled(&record_of);

        let mut candidates = Vec::new();
        let keys = keys_for(declaration, own);
        for bucket in keys.iter().filter_map(|key| self.buckets.get(key)) {
            let names = bucket.iter().rev().map(|(_, name)| name);
            let fitting =
                names.filter_map(|name| candidate(declaration, name, record_of(name), now));
            candidates.extend(fitting.take(CANDIDATES));
        }
        candidates
            .into_iter()
            .max_by_key(|candidate| Rank::of(candidate, now))
    }

    fn file_unsettled(&mut self, record_of: impl Fn(&CertificateName) -> Arc<Record>) {
        for name in mem::take(&mut self.unsettled) {
            let record = record_of(&name);
            let by_settings = last_settings(&record).map(BucketKey::Settings);
            let current = record.current.as_ref();
            let ordered = record.attempt.as_ref().map(|attempt| &attempt.request);
            let request = current.map(|current| &current.request).or(ordered);
            let by_request = request.map(|request| self.rarest_key(request));

            // A lost record may yet be rebuilt from the files, and an attempt may yet succeed.
            if (by_settings.is_none() && current.is_none()) || record.attempt.is_some() {
                self.unsettled.push(name.clone());
            }

            let end = current.map(|current| current.not_after);
            let by_reception = received_key(&record);
            for key in [by_settings, by_request, by_reception]
                .into_iter()
                .flatten()
            {
                let bucket = self.buckets.entry(key).or_default();
                bucket.insert((end, name.clone()));
            }
        }
    }

    /// That of the smallest bucket, since all certificates may share a name such as `localhost`.
    fn rarest_key(&self, request: &Request) -> BucketKey {
        let key = |name: Option<&Identifier>| BucketKey::Request {
            name: name.cloned(),
            subject: request.subject.clone(),
        };
        let size = |name: &&Identifier| self.buckets.get(&key(Some(name))).map(BTreeSet::len);
        key(request.names.iter().min_by_key(size))
    }
}

impl Rank {
    fn of(candidate: &Predecessor, now: Timestamp) -> Self {
        let current = candidate.record.current.as_ref();
        let end = current.map(|current| current.not_after);
        Self {
            is_valid: candidate.record.usable().is_some() && end > Some(now),
            is_last_holder: !candidate.is_passed_on(),
            has_same_settings: candidate.has_same_settings,
            end,
            name: candidate.name.clone(),
        }
    }
}

fn keys_for(declaration: &Declaration, own: &Record) -> Vec<BucketKey> {
    // Sections with the same settings, and even the same names, may receive different certificates.
    if declaration.receives() {
        return received_key(own).into_iter().collect();
    }

    let by_request = declaration.sources.iter().flat_map(|source| {
        let names = source.request.names.iter().cloned().map(Some);
        names.chain([None]).map(|name| BucketKey::Request {
            name,
            subject: source.request.subject.clone(),
        })
    });
    by_request
        .chain([BucketKey::Settings(declaration.settings)])
        .collect()
}

/// The last part of a document's key, which stays the same when its senders rename their section.
fn received_key(record: &Record) -> Option<BucketKey> {
    let document = record.owned.received_from.as_ref()?;
    let (_, request) = document.rsplit_once('/')?;
    Some(BucketKey::Received(request.to_owned()))
}

/// A first attempt that has failed may be all that a record knows of its section.
fn last_settings(record: &Record) -> Option<Fingerprint> {
    let failed_with = record.failure.as_ref().map(|failure| failure.retry.inputs);
    record.settings.or(failed_with)
}

fn candidate(
    declaration: &Declaration,
    name: &CertificateName,
    record: Arc<Record>,
    now: Timestamp,
) -> Option<Predecessor> {
    if record.owned.removal.is_some() {
        return None;
    }
    // A section that was no longer receiving may have a certificate from anywhere.
    let was_receiving = record.reception.is_some() && record.owned.renamed_to.is_none();
    if declaration.receives() && !was_receiving {
        return None;
    }

    let candidate = Predecessor {
        name: name.clone(),
        has_same_settings: last_settings(&record) == Some(declaration.settings),
        record,
    };
    let is_only_renamed = candidate.has_same_settings && !candidate.is_passed_on();
    (is_only_renamed || has_fitting_revision(declaration, &candidate, now)).then_some(candidate)
}

fn has_fitting_revision(declaration: &Declaration, retired: &Predecessor, now: Timestamp) -> bool {
    let record = &retired.record;
    let Some(current) = &record.current else {
        // A first order may be all that a record knows of its section.
        return retired.open_order(declaration).is_some();
    };

    // The operator may have put a pair of their own in the place of one that is of no use.
    let is_paused = record.owned.pause.is_some_and(|pause| pause.lasts(now));
    let is_valid = record.usable().is_some() && current.not_after > now;
    if !is_valid && (!is_paused || retired.is_passed_on()) {
        return false;
    }

    let difference = declaration.difference(&current.directory, &current.request);
    difference.is_none() || renewal::is_held(declaration, record)
}
