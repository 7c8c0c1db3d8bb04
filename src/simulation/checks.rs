//! What the engine reports, checked against what the world really holds.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::operator::{NAMES, ask, output_in};
use super::world::World;
use crate::command::Request;
use crate::engine::{Handle, REFRESH_LIMIT};
use crate::health::{Health, HealthState, Report};
use crate::pki::Chain;

/// `status` answers within this, whatever hangs.
const STATUS_LIMIT: Duration = Duration::from_secs(3);
/// A renewal may fall due while the engine is watched for idleness, so it gets several tries.
const IDLE_TRIES: usize = 4;

pub(super) struct Checks {
    world: World,
    folder: PathBuf,
}

/// What an idle engine does none of.
#[derive(PartialEq)]
struct WorkDone {
    store_writes: u64,
    reloads: u64,
}

impl Checks {
    pub fn new(world: World, folder: &Path) -> Self {
        Self {
            world,
            folder: folder.to_owned(),
        }
    }

    /// `status` answers in time, agrees with the monitors, and calls nothing `ok` that is not.
    pub async fn assert_status_is_true(&self, handle: &Handle) {
        let request = Request::Status {
            names: Vec::new(),
            config_errors: Vec::new(),
        };
        let began = Instant::now();
        let report = ask(handle, request).await.unwrap().report.unwrap();
        let waited = began.elapsed();

        assert!(waited < STATUS_LIMIT, "`status` took {waited:?}");
        assert_monitors_agree(handle, &report, waited);

        // A store that is too slow to take what was found leaves `status` with the last
        // inspection's facts.
        let is_fresh = waited < REFRESH_LIMIT;
        for health in &report.certificates {
            if is_fresh && health.state == HealthState::Ok {
                self.assert_in_use(health);
            }

            let name = health.name.as_str();
            assert!(
                !(health.state.is_healthy() && self.is_served_expired(name)),
                "the served certificate {name} has expired, and it is called healthy: {health:?}"
            );
        }
    }

    pub fn is_served_expired(&self, name: &str) -> bool {
        let facts = self.world.facts();
        let served = facts.services.served.get(name);
        served.is_some_and(|leaf| leaf.not_after <= facts.now())
    }

    /// Whether all is `ok`, and no order has left anything behind.
    pub fn has_converged(&self, handle: &Handle) -> bool {
        let is_all_ok = NAMES.iter().all(|name| is_ok(handle, name)) && handle.report().healthy;

        let services = &self.world.facts().services;
        is_all_ok && services.zone.is_empty() && !services.is_firewall_open
    }

    /// Looking at everything again changes nothing.
    pub async fn assert_idle(&self, handle: &Handle) {
        for _ in 0..IDLE_TRIES {
            let before = self.work_done();
            handle.reload();
            sleep(Duration::from_secs(30)).await;
            if self.work_done() == before {
                return;
            }
        }
        panic!("an idle pass writes to the store, or reloads");
    }

    fn work_done(&self) -> WorkDone {
        let facts = self.world.facts();
        WorkDone {
            store_writes: facts.database.writes,
            reloads: facts.services.reloads,
        }
    }

    /// Every target has the certificate that `health` describes.
    fn assert_in_use(&self, health: &Health) {
        let name = health.name.as_str();
        let output = fs::read(output_in(&self.folder, name))
            .ok()
            .map(|pem| Chain::from_pem(&pem).unwrap());

        let facts = self.world.facts();
        let targets = [
            ("the server", facts.services.served.get(name)),
            ("the hook", facts.services.hooked.get(name)),
            ("the output", output.as_ref().map(Chain::leaf)),
        ];
        for (target, leaf) in targets {
            let is_current = leaf.is_some_and(|leaf| {
                Some(&leaf.serial) == health.serial.as_ref() && leaf.names == health.names
            });
            assert!(
                is_current,
                "{name} is ok, but {target} has another certificate, or none"
            );
        }
    }
}

/// Whether the monitors are told that this certificate is `ok`.
pub(super) fn is_ok(handle: &Handle, name: &str) -> bool {
    let report = handle.report();
    report
        .certificates
        .iter()
        .any(|health| health.name.as_str() == name && health.state == HealthState::Ok)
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
