//! Intervals that scale with the lifetime of a host's certificates.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::health::{Health, HealthState, Report};

/// All but the retired.
pub fn declared(report: &Report) -> impl Iterator<Item = &Health> {
    report
        .certificates
        .iter()
        .filter(|health| health.state != HealthState::Retired)
}

/// A share of the shortest lifetime, within bounds. With no certificate yet, it is the upper one.
pub fn share_of_lifetime(
    report: &Report,
    divisor: u32,
    bounds: RangeInclusive<Duration>,
) -> Duration {
    match declared(report).filter_map(Health::lifetime).min() {
        Some(shortest) => (shortest / divisor).clamp(*bounds.start(), *bounds.end()),
        None => *bounds.end(),
    }
}

/// How soon to look again when nothing happens, since health also changes with the clock alone.
pub fn poll_interval(report: &Report) -> Duration {
    share_of_lifetime(
        report,
        60,
        Duration::from_millis(500)..=Duration::from_secs(300),
    )
}
