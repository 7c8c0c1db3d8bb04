//! The invariants, checked after every step against what the world really holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use certkeeper::health::{Conditions, Entry, Keeper, Report, State, View};
use certkeeper::model::{Fingerprint, Revision};
use certkeeper::pki::{Chain, Key};
use certkeeper::steps::{Effects, audit};

use crate::host::{Declared, Host};
use crate::world::value;

/// What earlier checks saw of one certificate.
#[derive(Default)]
pub struct Seen {
    counter: Revision,
    /// What each revision number was used for.
    revisions: BTreeMap<Revision, Fingerprint>,
    current: Option<PathBuf>,
}

impl Host {
    pub fn check(&mut self) {
        let report = self.report();
        let mut facts = self.world.facts();
        let mut entered = BTreeSet::new();
        for (Declared { managed, seen, .. }, health) in self.certificates.iter_mut().zip(&report.certificates) {
            let (name, record, folder) =
                (&managed.name, self.cx.store.record(&managed.name), self.cx.state.folder(&managed.name));

            assert!(
                record.counter >= seen.counter,
                "the counter of {name} fell from {} to {}",
                seen.counter,
                record.counter
            );
            seen.counter = record.counter;
            if let Some(attempt) = &record.attempt {
                assert_eq!(
                    attempt.revision,
                    record.counter.next(),
                    "{name} has an attempt that is not for the next revision"
                );
            }
            if let Some(current) = &record.current {
                let first = *seen.revisions.entry(current.revision).or_insert(current.fingerprint);
                assert_eq!(first, current.fingerprint, "revision {} of {name} was used twice", current.revision);
                assert!(!facts.ca.wrong.contains(&current.fingerprint), "{name} took a wrong certificate");
                if facts.ca.unclaimed.get(name.as_str()) == Some(&current.fingerprint) {
                    facts.ca.unclaimed.remove(name.as_str());
                }
            }
            assert_eq!(record.damage, None, "{name} has lost a key");

            let current = fs::read_link(folder.path().join("current")).ok();
            if current != seen.current {
                let read = |file: &str| fs::read(folder.path().join(file)).unwrap();
                let (chain, key) =
                    (Chain::from_pem(&read("fullchain.pem")).unwrap(), Key::from_pem(&read("privkey.pem")).unwrap());
                assert!(chain.leaf().matches(&key), "the current files of {name} are no pair");
                seen.current = current;
            }

            let served = facts.served.get(name.as_str());
            if health.state == State::Ok {
                let served = served.unwrap_or_else(|| panic!("{name} is ok, but is not served"));
                assert_eq!(
                    Some(&served.serial),
                    health.serial.as_ref(),
                    "{name} is ok, but another certificate is served"
                );
                assert!(
                    served.not_after > facts.now && served.names == health.names,
                    "{name} is ok, but is expired or not as declared"
                );
            }
            entered.extend(record.ledger.published.iter().map(|published| value(&published.placement).to_owned()));
        }
        assert!(facts.zone.is_subset(&entered), "a TXT record has no owner: {:?}", facts.zone);
    }

    pub async fn assert_converged(&mut self) {
        self.settle().await;
        let report = self.report();
        assert!(report.certificates.iter().all(|health| health.state == State::Ok), "{report:#?}");
        assert!(self.world.facts().zone.is_empty(), "TXT records were left behind");

        let all: Vec<_> = self.certificates.iter().map(|declared| declared.managed.clone()).collect();
        audit::reconcile(&self.cx, all.clone()).await;
        let writes = self.world.facts().writes;
        audit::reconcile(&self.cx, all).await;
        self.settle().await;
        assert_eq!(self.world.facts().writes, writes, "an idle pass wrote to the store");
    }

    fn report(&self) -> Report {
        let entry = |Declared { managed, .. }: &Declared| {
            (
                managed.name.clone(),
                Entry { standing: managed.standing.clone(), record: self.cx.store.record(&managed.name) },
            )
        };
        let conditions = Conditions { keeper: Some(Keeper { pid: 1, daemon: true }), ..Conditions::default() };
        let view = View {
            certificates: self.certificates.iter().map(entry).collect(),
            limits: self.cx.store.limits(),
            conditions,
        };
        view.report(self.world.now())
    }
}
