//! The services that were reloaded a moment ago, and have not been seen serving since.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::host::sync::locked;
use crate::model::Timestamp;

/// A service that is found stopped later than this was probably stopped by somebody else.
const SUSPECT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::steps) struct RecentReloads(Mutex<HashMap<String, Timestamp>>);

impl RecentReloads {
    pub fn reloaded(&self, service: &str, now: Timestamp) {
        locked(&self.0).insert(service.into(), now);
    }

    pub(super) fn seen_serving(&self, service: &str) {
        locked(&self.0).remove(service);
    }

    pub(super) fn contains(&self, service: &str, now: Timestamp) -> bool {
        locked(&self.0).get(service).is_some_and(|at| now.since(*at) < SUSPECT_FOR)
    }
}
