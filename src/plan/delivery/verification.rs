//! Which names an address is asked for, for how long, and what its answers mean.

use std::time::Duration;

use super::pending::{PendingDelivery, is_pending, retry_state};
use super::{Check, Purpose};
use crate::config::{Protocol, VerifyTarget};
use crate::model::{Identifier, Record, TargetId, Timestamp};
use crate::pki::{Leaf, covers};

/// During a graceful reload, old and new workers both answer for a moment, so one match says
/// little.
const MATCHES_AFTER_RELOAD: u32 = 3;
/// Most servers have switched within this, so a verification is usually over at once.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// A slow server is still noticed soon after it has switched.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A mail server or a database counts a client's connections, so it is asked ever more rarely.
const LONGEST_PAUSE_FOR_COUNTING: Duration = Duration::from_secs(15);
/// The last round begins when the time is over, and must still be able to succeed.
const SHORTEST_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// A service that is found stopped this soon after a renewal, and has not served it, probably died
/// of the reload.
const RELOAD_SUSPECT_FOR: Duration = Duration::from_secs(600);

/// One handshake to make.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Its `name` is the one to ask for.
    pub address: VerifyTarget,
    /// Whether the address is known to serve that name. If not, it may answer with an unrelated
    /// certificate.
    pub is_known_name: bool,
}

/// Why a probe got no certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeErrorKind {
    /// This host cannot reach such an address, as when IPv6 is turned off.
    NoRoute,
    /// The server refused the handshake, which it may do only for this name.
    Rejected,
    Other,
}

/// Whether another certificate than the current one shows that a server is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staleness {
    Stale,
    /// It is valid for the name and not near its end, so it is fine if another certificate of this
    /// host keeps it renewed.
    UnlessRenewedHere,
    /// It may be the server's default for names that it does not have.
    OnlyIfOurRevision,
}

/// The name that the operator gave. Without one, the address's own host name, and then each name of
/// the certificate.
pub fn probes(address: &VerifyTarget, names: &[Identifier]) -> Vec<Probe> {
    if address.name.is_some() || names.is_empty() {
        return vec![Probe::for_known_name(address.clone())];
    }

    let host = address.host.parse().ok();
    let host = host.filter(|host| matches!(host, Identifier::Dns(_)) && covers(names, host));
    let is_host = |name: &Identifier| Some(name) == host.as_ref();

    // The first answer is the one to report, so the names most likely to be served go first.
    let mut others: Vec<_> = names.iter().filter(|name| !is_host(name)).collect();
    others.sort_by_key(|name| (matches!(name, Identifier::Ip(_)), name.is_wildcard()));

    let probe = |name: &Identifier| Probe {
        address: VerifyTarget {
            name: Some(name.clone()),
            ..address.clone()
        },
        is_known_name: is_host(name),
    };
    let asked = host.iter().chain(others).map(probe);
    if address.protocol.has_one_certificate() {
        return asked.take(1).collect();
    }
    asked.collect()
}

impl Probe {
    pub fn for_known_name(address: VerifyTarget) -> Self {
        Self {
            address,
            is_known_name: true,
        }
    }

    /// Whether the other probes of its round may still succeed.
    pub fn may_skip(&self, error: ProbeErrorKind) -> bool {
        match error {
            ProbeErrorKind::NoRoute => true,
            ProbeErrorKind::Rejected => !self.is_known_name,
            ProbeErrorKind::Other => false,
        }
    }

    pub fn staleness(&self, served: &Leaf, now: Timestamp) -> Staleness {
        if !self.is_meant_by(served, now) {
            return Staleness::OnlyIfOurRevision;
        }

        let lifetime = served.not_after.since(served.not_before);
        let is_left_to_expire = served.not_after.since(now) <= lifetime / 5;
        let name = self.address.name.as_ref();
        if !is_left_to_expire && name.is_some_and(|name| covers(&served.names, name)) {
            return Staleness::UnlessRenewedHere;
        }
        Staleness::Stale
    }

    /// Whether the server means `served` for this name, and not as its default for unknown ones.
    pub fn is_meant_by(&self, served: &Leaf, now: Timestamp) -> bool {
        if self.is_known_name {
            return true;
        }
        let Some(name) = &self.address.name else {
            return false;
        };
        served.names.contains(name) || (covers(&served.names, name) && served.not_after <= now)
    }
}

/// The pace of the rounds in which an address is asked.
#[derive(Clone, Copy, Debug)]
pub struct Polling {
    purpose: Purpose,
    timeout: Duration,
    spent: Duration,
    matches_needed: u32,
    matches_in_a_row: u32,
    counts_connections: bool,
}

impl Polling {
    pub fn new(record: &Record, check: &Check, timeout: Duration) -> Self {
        let follows_reload =
            check.purpose == Purpose::Verify && is_pending(record, &check.delivery);
        Self {
            purpose: check.purpose,
            timeout,
            spent: Duration::ZERO,
            matches_needed: if follows_reload {
                MATCHES_AFTER_RELOAD
            } else {
                1
            },
            matches_in_a_row: 0,
            counts_connections: false,
        }
    }

    /// At a pace that the servers of these probes put up with.
    pub fn paced_for(self, probes: &[Probe]) -> Self {
        let counts = |probe: &Probe| probe.address.spoken() != Protocol::Tls;
        Self {
            counts_connections: probes.iter().any(counts),
            ..self
        }
    }

    pub fn is_first_round(&self) -> bool {
        self.spent.is_zero()
    }

    pub fn is_last_round(&self) -> bool {
        self.time_left().is_zero()
    }

    /// Whether a server that presents another certificate may be about to switch.
    pub fn expects_switch(&self) -> bool {
        self.purpose == Purpose::Verify && !self.is_last_round()
    }

    pub fn is_confirmed(&self) -> bool {
        self.matches_in_a_row >= self.matches_needed
    }

    pub fn count_match(&mut self) {
        self.matches_in_a_row += 1;
    }

    pub fn count_miss(&mut self) {
        self.matches_in_a_row = 0;
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent += time;
    }

    pub fn handshake_timeout(&self) -> Duration {
        self.time_left().max(SHORTEST_HANDSHAKE_TIMEOUT)
    }

    /// The pause before the next round.
    pub fn pause(&self) -> Duration {
        if self.matches_in_a_row > 0 {
            return SHORTEST_PAUSE;
        }
        let pause = if self.counts_connections {
            (self.spent * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE_FOR_COUNTING)
        } else {
            (self.spent / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        pause.min(self.time_left())
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.spent)
    }
}

/// Whether it explains a silent address if this service is stopped. It does not if the service was
/// running when we reloaded it, and has not been seen serving since.
pub fn may_be_stopped(
    record: &Record,
    check: &PendingDelivery,
    service: &str,
    now: Timestamp,
) -> bool {
    let reload = record.deliveries.get(&TargetId::Service(service.into()));
    let was_running = reload.is_some_and(|reload| reload.done.is_some() && !reload.stopped);
    if !was_running || !is_pending(record, check) {
        return true;
    }

    // An upgrade can change the `inputs`, and must not turn a failure into good health.
    let has_failed = retry_state(record, &check.target)
        .is_some_and(|retry| retry.inputs == check.inputs || retry.wait.since >= record.changed_at);
    !has_failed && now.since(record.changed_at) >= RELOAD_SUSPECT_FOR
}

#[cfg(test)]
mod tests;
