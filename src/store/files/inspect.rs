//! Reading what a certificate's folder really holds. `plan::reconcile::folder` says what that means
//! for its record.

use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::layout::{CURRENT, Folder, KEY, LINKED, META};
use super::obstacles::read_if_present;
use super::{StoredRevision, invalid, modes, revision};
use crate::model::{Fingerprint, Problem, Record, Revision};
use crate::os::file::{Access, FileError};
use crate::pki;
use crate::plan::Source;
use crate::plan::reconcile::folder::{Flaw, FolderFacts, expected_revision, guess_issued};

/// All that a server reads. The folder's own time moves whenever a link, a revision or the ledger
/// changes.
const STAMPED: [&str; 6] = [
    "current/cert.pem",
    "current/chain.pem",
    "current/fullchain.pem",
    "current/privkey.pem",
    "current/meta.json",
    ".",
];

/// Who inspects a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Owner {
        /// Exactly what the keys should have. With `None`, any group may read them.
        key_access: Option<Access>,
    },
    /// One who sees neither keys, nor the ledger, nor an order.
    AnyUser,
}

impl Folder {
    /// `source` is what a revision that has lost its `meta.json` is assumed to be from.
    pub fn inspect(
        &self,
        record: &Record,
        reader: Reader,
        source: Option<&Source>,
    ) -> Result<FolderFacts, FileError> {
        // The stamp comes first, so that a change during the inspection makes it out of date.
        let mut facts = FolderFacts {
            stamp: self.lasting_stamp(),
            highest: self.highest_revision()?,
            ..FolderFacts::default()
        };
        let is_owner = reader != Reader::AnyUser;
        if is_owner {
            facts.ledger = Some(self.ledger()?.unwrap_or_default());
        }

        let owned = facts.ledger.as_ref().unwrap_or(&record.owned);
        let current = expected_revision(facts.highest.max(record.counter), owned);
        facts.current = current;
        facts.flaw = Some(Flaw::NoFiles);

        let stored = if is_owner {
            self.load(current)?
        } else {
            self.load_public(current)?
        };
        if let Some(stored) = stored.filter(|stored| !has_lost_issuers(stored, record)) {
            facts.has_key =
                stored.is_whole() || (!is_owner && self.seems_to_have_key(current, record)?);
            if facts.has_key {
                facts.flaw = self.find_flaw(current, &stored, record, reader)?;
            }

            let leaf = stored.chain.leaf();
            facts.has_compromised_key = self.is_barred_and_unlisted(leaf)?;
            if current != Revision::PLACEHOLDER {
                let guess = || guess_issued(leaf, current, source);
                facts.issued = Some(stored.issued.unwrap_or_else(guess));
            }
        }

        if is_owner {
            facts.attempt = self.pending_attempt()?;
            facts.has_attempt_folder = self.next().exists();
        }
        Ok(facts)
    }

    /// Stands for the state of the folder, by a few `stat` calls. `None` if a file is missing.
    pub fn stamp(&self) -> Option<Fingerprint> {
        // Opened once, since walking its path costs more than the rest of a `stat`.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let folder = rustix::fs::open(self.path(), flags, Mode::empty()).ok()?;

        let mut bytes = Vec::with_capacity(STAMPED.len() * size_of::<[u64; 5]>());
        for name in STAMPED {
            let found = rustix::fs::statat(&folder, name, AtFlags::empty()).ok()?;
            // The fields' types differ between architectures.
            let numbers: [i128; 5] = [
                found.st_ino.into(),
                found.st_size.into(),
                found.st_mode.into(),
                found.st_ctime.into(),
                found.st_ctime_nsec.into(),
            ];
            for number in numbers {
                bytes.extend_from_slice(&(number as u64).to_le_bytes());
            }
        }
        Some(Fingerprint::of(bytes))
    }

    /// The stamp to keep for a folder that is whole. There is none during an attempt, whose files
    /// change without moving the folder's time.
    pub fn lasting_stamp(&self) -> Option<Fingerprint> {
        let stamp = self.stamp()?;
        if self.next().exists() {
            return None;
        }
        Some(stamp)
    }

    /// For a user who may not read the key. A key is written before the rest of its revision, and
    /// never again, so one that is newer cannot be vouched for until the owner has looked at it.
    fn seems_to_have_key(&self, revision: Revision, record: &Record) -> Result<bool, FileError> {
        let folder = self.revision(revision);
        let key = folder.join(KEY);
        if !fs::metadata(&key).is_ok_and(|found| found.is_file() && found.len() > 0) {
            return Ok(false);
        }
        if record.stamp.is_none() || record.stamp == self.stamp() {
            return Ok(true);
        }

        let written_at = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
        let rest_written_at = written_at(&folder.join(META)).max(written_at(self.path()));
        if written_at(&key) > rest_written_at {
            let problem = Problem::new("it has changed, and this user may not read it")
                .with_fix("run `certkeeper renew` as the owner of the state");
            return Err(invalid("check", &key, problem));
        }
        Ok(true)
    }

    /// The first thing that `install` would repair.
    fn find_flaw(
        &self,
        revision: Revision,
        stored: &StoredRevision,
        record: &Record,
        reader: Reader,
    ) -> Result<Option<Flaw>, FileError> {
        let folder = self.revision(revision);
        for file in revision::chain_files(&folder, &stored.chain) {
            if read_if_present(&file.path)? != Some(file.bytes) {
                return Ok(Some(Flaw::Altered(file.path)));
            }
        }
        if revision != Revision::PLACEHOLDER && !self.is_described(revision, stored, record)? {
            return Ok(Some(Flaw::Altered(folder.join(META))));
        }
        if let Some(name) = self.find_wrong_link(revision, stored) {
            return Ok(Some(Flaw::Altered(self.path().join(name))));
        }

        let key = folder.join(KEY);
        if let Reader::Owner {
            key_access: Some(access),
        } = reader
            && fs::metadata(&key).is_ok_and(|found| !modes::has_access(&found, access))
        {
            return Ok(Some(Flaw::WrongKeyAccess(key)));
        }

        let too_open = self.wrong_modes()?.into_iter().next();
        Ok(too_open.map(|wrong| Flaw::TooOpen {
            path: wrong.path,
            mode: wrong.found,
        }))
    }

    /// Whether `meta.json` is intact, and agrees with the record if that knows this certificate.
    fn is_described(
        &self,
        revision: Revision,
        stored: &StoredRevision,
        record: &Record,
    ) -> Result<bool, FileError> {
        let fingerprint = stored.chain.leaf().fingerprint;
        let recorded = record
            .current
            .as_ref()
            .filter(|current| current.revision == revision && current.fingerprint == fingerprint);

        match recorded.or(stored.issued.as_ref()) {
            Some(issued) => self.has_intact_meta(issued, &stored.chain),
            None => Ok(false),
        }
    }

    fn find_wrong_link(&self, revision: Revision, stored: &StoredRevision) -> Option<&'static str> {
        if self.linked() != Some(revision) {
            return Some(CURRENT);
        }

        let is_wrong = |name: &&str| {
            fs::read_link(self.path().join(name)).ok() != Some(Path::new(CURRENT).join(name))
        };
        LINKED
            .into_iter()
            .filter(|name| *name != KEY || !stored.is_keyless())
            .find(is_wrong)
    }
}

/// Whether copies that agree with each other hold less than the record knows the chain to have.
/// While `meta.json` describes the revision, the files win.
fn has_lost_issuers(stored: &StoredRevision, record: &Record) -> bool {
    let (None, Some(current), Some(known)) = (&stored.issued, &record.current, &record.chain)
    else {
        return false;
    };
    current.fingerprint == stored.chain.leaf().fingerprint
        && known.intermediates != pki::intermediates_digest(stored.chain.issuers())
}
