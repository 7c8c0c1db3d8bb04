//! A certificate follows its names: a new section takes over what a retired one had, with no order.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use crate::model::{CertificateName, Identifier, Issued, Record, Timestamp};
use crate::plan::Declaration;

/// The retired certificate that a new section takes over.
pub struct Predecessor {
    pub name: CertificateName,
    pub record: Arc<Record>,
}

/// The retired certificates, filed by name, so that a search does not read them all. All of a
/// host's sections may be renamed at once.
#[derive(Default)]
pub struct RetiredIndex {
    /// Those that are not filed yet, or whose revision may still change.
    unsettled: Vec<CertificateName>,
    buckets: HashMap<BucketKey, Bucket>,
}

/// A certificate that fits a declaration has its subject, and none but its names. So it is enough
/// to file it under one of its names.
#[derive(PartialEq, Eq, Hash)]
struct BucketKey {
    /// `None` for a client's certificate, which needs no name.
    name: Option<Identifier>,
    subject: Option<String>,
}

/// By the certificates' ends.
type Bucket = BTreeSet<(Timestamp, CertificateName)>;

/// Whether a section with this record would take over a retired certificate. One with an order
/// under way finishes that.
pub fn needs_predecessor(declaration: &Declaration, record: &Record) -> bool {
    let attempt = record.attempt.as_ref();
    let has_order = attempt.is_some_and(|attempt| attempt.order.is_some());
    record.current.is_none() && !has_order && !declaration.is_external && !declaration.receives()
}

impl RetiredIndex {
    /// It reads no record until the first search.
    pub fn new(retired: Vec<CertificateName>) -> Self {
        Self {
            unsettled: retired,
            buckets: HashMap::new(),
        }
    }

    /// Of the retired certificates that are valid and as declared, the one that ends last.
    pub fn find(
        &mut self,
        declaration: &Declaration,
        record_of: impl Fn(&CertificateName) -> Arc<Record>,
        now: Timestamp,
    ) -> Option<Predecessor> {
        self.file_unsettled(&record_of);

        let best_in = |bucket: &Bucket| {
            bucket.iter().rev().find_map(|(end, name)| {
                let record = record_of(name);
                fits(declaration, &record, now).then(|| (*end, name.clone(), record))
            })
        };
        keys_for(declaration)
            .filter_map(|key| best_in(self.buckets.get(&key)?))
            .max_by_key(|(end, name, _)| (*end, name.clone()))
            .map(|(_, name, record)| Predecessor { name, record })
    }

    fn file_unsettled(&mut self, record_of: impl Fn(&CertificateName) -> Arc<Record>) {
        for name in mem::take(&mut self.unsettled) {
            let record = record_of(&name);
            if let Some(current) = &record.current {
                self.file(&name, current);
            }

            // A missing revision may yet be rebuilt from the files, and an attempt may yet succeed.
            if record.current.is_none() || record.attempt.is_some() {
                self.unsettled.push(name);
            }
        }
    }

    /// It goes into the smallest bucket, since all certificates may share a name such as
    /// `localhost`.
    fn file(&mut self, name: &CertificateName, current: &Issued) {
        let key = |name: Option<&Identifier>| BucketKey {
            name: name.cloned(),
            subject: current.request.subject.clone(),
        };
        let size = |name: &&Identifier| self.buckets.get(&key(Some(name))).map(BTreeSet::len);
        let rarest = current.request.names.iter().min_by_key(size);

        let bucket = self.buckets.entry(key(rarest)).or_default();
        bucket.insert((current.not_after, name.clone()));
    }
}

fn keys_for(declaration: &Declaration) -> impl Iterator<Item = BucketKey> {
    declaration.sources.iter().flat_map(|source| {
        let names = source.request.names.iter().cloned().map(Some);
        names.chain([None]).map(|name| BucketKey {
            name,
            subject: source.request.subject.clone(),
        })
    })
}

fn fits(declaration: &Declaration, retired: &Record, now: Timestamp) -> bool {
    let Some(current) = retired.usable() else {
        return false;
    };
    if current.not_after <= now || retired.is_revoked() || retired.owned.removal.is_some() {
        return false;
    }

    let difference = declaration.difference(&current.directory, &current.request);
    difference.is_none()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{Limits, ReissueReason, Removal, Revision, Revocations};
    use crate::plan::certificate_set::CertificateSet;
    use crate::plan::forecast::{Before, forecast};
    use crate::plan::reconcile::samples::{DAY, config, declared, installed, now};

    type Records = BTreeMap<CertificateName, Arc<Record>>;

    fn name(text: &str) -> CertificateName {
        text.parse().unwrap()
    }

    fn current(record: &mut Record) -> &mut Issued {
        record.current.as_mut().unwrap()
    }

    fn find(declaration: &Declaration, records: &Records) -> Option<CertificateName> {
        let mut index = RetiredIndex::new(records.keys().cloned().collect());
        let found = index.find(declaration, |name| records[name].clone(), now());
        found.map(|predecessor| predecessor.name)
    }

    #[test]
    fn only_a_certificate_that_is_valid_and_as_declared_is_taken_over() {
        type Change = fn(&mut Record);
        let cases: [(&str, Change); 7] = [
            ("fits", |_| ()),
            ("expired", |record| current(record).not_after = now()),
            ("other names", |record| {
                current(record)
                    .request
                    .names
                    .push("b.test".parse().unwrap());
            }),
            ("other issuer", |record| current(record).directory.push('x')),
            ("key lost", |record| {
                record.reissue_reason = Some(ReissueReason::KeyLost);
            }),
            ("revoked", |record| {
                record.owned.revoked.insert(Revision(1), now());
            }),
            ("being removed", |record| {
                record.owned.removal = Some(Removal { force: false });
            }),
        ];

        let declaration = declared("").declaration;
        for (case, change) in cases {
            let mut record = installed(&declaration, 1);
            change(&mut record);
            let records = Records::from([(name("old"), Arc::new(record))]);
            let is_found = find(&declaration, &records).is_some();
            assert_eq!(is_found, case == "fits", "{case}");
        }
    }

    #[test]
    fn the_one_that_ends_last_is_taken_even_if_it_lacks_an_optional_name() {
        let mut declaration = declared("").declaration;
        let mut partial = installed(&declaration, 1);
        current(&mut partial).not_after = now() + 40 * DAY;

        let optional: Identifier = "optional.test".parse().unwrap();
        declaration.optional.insert(optional.clone());
        declaration.sources[0].request.names.insert(0, optional);
        let records = Records::from([
            (name("partial"), Arc::new(partial)),
            (name("whole"), Arc::new(installed(&declaration, 1))),
        ]);

        assert_eq!(find(&declaration, &records), Some(name("partial")));
    }

    #[test]
    fn a_record_that_is_rebuilt_after_the_first_search_is_found() {
        let declaration = declared("").declaration;
        let rebuilt = Arc::new(installed(&declaration, 1));
        let mut index = RetiredIndex::new(vec![name("old")]);

        let mut find = |record: Arc<Record>| index.find(&declaration, |_| record.clone(), now());
        assert!(find(Arc::default()).is_none());
        assert!(find(rebuilt).is_some());
    }

    #[test]
    fn renaming_every_section_reads_each_record_a_few_times() {
        const SECTIONS: usize = 4000;
        let section = |number| {
            format!("[certificate.new-{number}]\nnames = ['all.test', 'n{number}.test']\n")
        };
        let config = config(&(0..SECTIONS).map(section).collect::<String>());
        let mut records = Records::new();
        for (new, certificate) in &config.certificates {
            let record = installed(&Declaration::of(certificate, &config), 1);
            records.insert(name(&new.as_str().replace("new", "old")), Arc::new(record));
        }
        let set = CertificateSet::new(Arc::new(config), records.clone(), None);

        let reads = Cell::new(0);
        let record_of = |name: &CertificateName| {
            reads.set(reads.get() + 1);
            records[name].clone()
        };
        for new in set.config.certificates.keys() {
            let found = set.predecessor(&set.managed[new], &Record::default(), record_of, now());
            let expected = new.as_str().replace("new", "old");
            assert_eq!(found.unwrap().name.as_str(), expected);
        }
        assert!(reads.get() <= 4 * SECTIONS, "{} reads", reads.get());

        let before = Before {
            records: &records,
            config_statuses: &BTreeMap::new(),
            limits: &Limits::new(),
            revocations: &Revocations::default(),
        };
        let forecast = forecast(&set, &before, now());
        assert_eq!(forecast.adopt.len(), SECTIONS);
        assert!(forecast.order.is_empty());
    }
}
