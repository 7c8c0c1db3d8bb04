//! The measurements, each with its targets.

mod commands;
mod fleet;
mod issuance;
mod listener;
mod resting;

use anyhow::Result;

use crate::report::Report;
use crate::scene::Scene;

type Measure = fn(&Scene, &mut Report) -> Result<()>;

/// The large ones come last, so that no peer meets a Pebble that holds ten thousand orders.
pub const ALL: [(&str, Measure); 10] = [
    ("latency", issuance::with_latency),
    ("one", issuance::one),
    ("batch", issuance::batch),
    ("renew", resting::renew),
    ("idle", resting::daemon),
    ("listener", listener::requests_per_second),
    ("outputs", commands::outputs),
    ("fleet", fleet::sharing),
    ("many", issuance::many),
    ("scale", commands::at_scale),
];
