//! The measurements, each with its targets.

mod edit;
mod issuance;
mod listener;
mod resting;
mod size;

use anyhow::Result;

use crate::report::Report;
use crate::scene::Scene;

type Measure = fn(&Scene, &mut Report) -> Result<()>;

/// The fleet comes last, so that no peer meets a Pebble that holds ten thousand orders.
pub const ALL: [(&str, Measure); 10] = [
    ("size", size::binary),
    ("one", issuance::one),
    ("batch", issuance::batch),
    ("latency", issuance::with_latency),
    ("renew", resting::renew),
    ("idle", resting::daemon),
    ("listener", listener::requests_per_second),
    ("fleet", issuance::fleet),
    ("scale", resting::at_scale),
    ("edit", edit::add_one),
];
