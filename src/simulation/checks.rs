//! The promises, checked against what the world really holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::operator::{NAMES, ask, output, state_in};
use super::services::value;
use super::world::World;
use crate::command::Request;
use crate::engine::{Handle, REFRESH_LIMIT};
use crate::health::{Health, Report, State};
use crate::model::{CertificateName, Fingerprint, Revision};
use crate::os::sync::locked;
use crate::pki::{Chain, Key};

#[derive(Clone)]
pub(super) struct Checks {
    world: World,
    folder: PathBuf,
    seen: Arc<Mutex<[Seen; NAMES.len()]>>,
}

/// What earlier checks saw of one certificate.
#[derive(Default)]
struct Seen {
    /// In this life of the process. An old store may begin the next with a lower one, until the files are read.
    counter: Revision,
    /// What each revision number was used for.
    revisions: BTreeMap<Revision, Fingerprint>,
    current: Option<PathBuf>,
    first_key: Option<String>,
}

impl Checks {
    pub fn new(world: World, folder: &Path) -> Self {
        Self {
            world,
            folder: folder.to_owned(),
            seen: Arc::default(),
        }
    }

    /// Checks the records and the files after every change of the store, until the result is dropped.
    pub fn watch(&self, handle: &Handle) -> JoinSet<()> {
        locked(&self.seen)
            .iter_mut()
            .for_each(|seen| seen.counter = Revision::PLACEHOLDER);
        let (checks, handle, mut task) = (self.clone(), handle.clone(), JoinSet::new());
        task.spawn(async move {
            let mut changes = handle.shared().cx.store.changes();
            loop {
                checks.check_state(&handle);
                let _ = changes.changed().await;
            }
        });
        task
    }

    pub fn assert_no_violation(&self) {
        let violation = self.world.facts().violation.clone();
        assert_eq!(violation, None);
    }

    /// `status` answers in three seconds, agrees with the monitors, and calls nothing `ok` that is not.
    pub async fn status(&self, handle: &Handle) {
        let began = Instant::now();
        let outcome = ask(
            handle,
            Request::Status {
                names: Vec::new(),
                config_errors: Vec::new(),
            },
        )
        .await;
        let report = outcome.unwrap().report.unwrap();
        assert!(
            began.elapsed() < Duration::from_secs(3),
            "`status` took {:?}",
            began.elapsed()
        );
        assert_monitors_agree(handle, &report, began.elapsed());
        // A store that is too slow to take what was found leaves it with the last inspection's facts.
        if began.elapsed() < REFRESH_LIMIT {
            report
                .certificates
                .iter()
                .filter(|health| health.state == State::Ok)
                .for_each(|it| self.assert_in_use(it));
        }
        for health in report
            .certificates
            .iter()
            .filter(|health| health.state.is_healthy())
        {
            self.assert_served(
                health.name.as_str(),
                &format!("it is called healthy: {health:?}"),
            );
        }
    }

    pub fn is(&self, handle: &Handle, name: &str, state: State) -> bool {
        handle
            .report()
            .certificates
            .iter()
            .any(|health| health.name.as_str() == name && health.state == state)
    }

    /// Nothing that has expired is being served.
    pub fn assert_served(&self, name: &str, because: &str) {
        let facts = self.world.facts();
        let is_valid = facts
            .services
            .served
            .get(name)
            .is_none_or(|served| served.not_after > facts.now());
        assert!(
            is_valid,
            "the served certificate {name} has expired, and {because}"
        );
    }

    pub fn has_converged(&self, handle: &Handle) -> bool {
        let are_ok =
            NAMES.iter().all(|name| self.is(handle, name, State::Ok)) && handle.report().healthy;
        are_ok
            && self.world.facts().services.zone.is_empty()
            && !self.world.facts().services.is_firewall_open
    }

    /// Looking at everything again changes nothing.
    pub async fn assert_idle(&self, handle: &Handle) {
        let work = || {
            let facts = self.world.facts();
            (facts.database.writes, facts.services.reloads)
        };
        // A renewal may fall due in one try.
        for _ in 0..4 {
            let before = work();
            handle.reload();
            sleep(Duration::from_secs(30)).await;
            if work() == before {
                return;
            }
        }
        panic!("an idle pass writes to the store, or reloads");
    }

    fn assert_in_use(
        &self,
        Health {
            name,
            serial,
            names,
            ..
        }: &Health,
    ) {
        let written = fs::read(output(&self.folder, name.as_str()))
            .ok()
            .map(|pem| Chain::from_pem(&pem).unwrap());
        let facts = self.world.facts();
        let users = [
            ("the server", facts.services.served.get(name.as_str())),
            ("the hook", facts.services.hooked.get(name.as_str())),
            ("the output", written.as_ref().map(Chain::leaf)),
        ];
        for (user, leaf) in users {
            let is_current = leaf
                .is_some_and(|leaf| Some(&leaf.serial) == serial.as_ref() && leaf.names == *names);
            assert!(
                is_current,
                "{name} is ok, but {user} has another certificate, or none"
            );
        }
    }

    fn check_state(&self, handle: &Handle) {
        let (store, mut entered) = (&handle.shared().cx.store, BTreeSet::new());
        for (name, seen) in NAMES.into_iter().zip(&mut *locked(&self.seen)) {
            let record = store.record(&name.parse::<CertificateName>().unwrap());
            let mut facts = self.world.facts();
            facts.require(record.counter >= seen.counter, || {
                format!("the counter of {name} fell")
            });
            seen.counter = record.counter;
            // An old store can hold the attempt for a revision that was since rolled back. The next step gives it up.
            let is_rolled_back = record
                .current
                .as_ref()
                .is_some_and(|current| current.revision < record.counter);
            let is_for_next = record.attempt.as_ref().is_none_or(|attempt| {
                attempt.revision == record.counter.next()
                    || is_rolled_back && attempt.revision <= record.counter
            });
            facts.require(is_for_next, || {
                format!("{name} has an attempt that is not for the next revision")
            });
            facts.require(record.reissue_reason.is_none(), || {
                format!("{name} has lost a key")
            });
            if let Some(current) = &record.current {
                let (revision, fingerprint) = (current.revision, current.fingerprint);
                let first = *seen.revisions.entry(revision).or_insert(fingerprint);
                facts.require(first == fingerprint, || {
                    format!("revision {revision} of {name} was used twice")
                });
                let is_wrong = facts.ca.wrong.contains(&fingerprint);
                facts.require(!is_wrong, || format!("{name} took a wrong certificate"));
                facts.ca.claim(name, fingerprint);
            }
            entered.extend(
                record
                    .owned
                    .published
                    .iter()
                    .map(|published| value(&published.response).to_owned()),
            );

            let folder = state_in(&self.folder).join("certs").join(name);
            let current = fs::read_link(folder.join("current")).ok();
            if current != seen.current {
                facts.require(is_pair(&folder), || {
                    format!("the current files of {name} are no pair")
                });
                let is_step_back =
                    current.as_deref() == Some(Path::new("0")) && seen.current.is_some();
                facts.require(!is_step_back, || {
                    format!("a placeholder has replaced {name}")
                });
                let chain = fs::read(folder.join("cert.pem"))
                    .ok()
                    .and_then(|pem| Chain::from_pem(&pem).ok());
                if let Some(chain) =
                    chain.filter(|chain| name == "c" && !crate::pki::is_placeholder(chain.leaf()))
                {
                    let key = chain.leaf().tlsa_digest();
                    let is_announced = *seen.first_key.get_or_insert(key.clone()) == key
                        || facts.services.announced.contains(&key);
                    facts.require(is_announced, || {
                        format!("{name} has a key that the zone never announced")
                    });
                }
                seen.current = current;
            }
        }
        // After a restart with a lost store, only `ledger.json` knows them.
        let mut facts = self.world.facts();
        let unknown: Vec<_> = facts.services.zone.difference(&entered).cloned().collect();
        for value in unknown {
            let ledger = |name| {
                fs::read_to_string(
                    state_in(&self.folder)
                        .join("certs")
                        .join(name)
                        .join("ledger.json"),
                )
            };
            let is_entered = NAMES
                .into_iter()
                .any(|name| ledger(name).is_ok_and(|text| text.contains(&value)));
            facts.require(is_entered, || {
                format!("the TXT record {value} has no owner")
            });
        }
    }
}

/// Only `status` says that its facts are old, and only if it has waited for newer ones in vain.
fn assert_monitors_agree(handle: &Handle, status: &Report, waited: Duration) {
    let mut expected = handle.report();
    if waited >= REFRESH_LIMIT {
        let stale = status
            .certificates
            .iter()
            .filter_map(|health| Some((health.name.clone(), health.details.stale?.inspected_at)));
        expected.mark_stale(&stale.collect(), handle.shared().cx.now());
    }
    assert_eq!(*status, expected, "`status` and the monitors disagree");
}

fn is_pair(folder: &Path) -> bool {
    let chain = fs::read(folder.join("fullchain.pem"))
        .ok()
        .and_then(|pem| Chain::from_pem(&pem).ok());
    let key = fs::read(folder.join("privkey.pem"))
        .ok()
        .and_then(|pem| Key::from_pem_v2(&pem).ok());
    chain
        .zip(key)
        .is_some_and(|(chain, key)| chain.leaf().matches(&key))
}
