//! The measurements, each with its targets.

mod commands;
mod issuance;
mod listener;
mod resting;

use anyhow::Result;

use crate::report::Report;
use crate::scene::Scene;

type Measure = fn(&Scene, &mut Report) -> Result<()>;

/// The fleet comes last, so that no peer meets a Pebble that holds ten thousand orders.
pub const ALL: [(&str, Measure); 9] = [
    ("latency", issuance::with_latency),
    ("one", issuance::one),
    ("batch", issuance::batch),
    ("renew", resting::renew),
    ("idle", resting::daemon),
    ("listener", listener::requests_per_second),
    ("outputs", commands::outputs),
    ("fleet", issuance::fleet),
    ("scale", commands::at_scale),
];
