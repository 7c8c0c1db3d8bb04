//! What is said of one certificate, fact by fact.

use std::fmt::Display;

use crate::config::Config;
use crate::health::{Health, HealthState, TargetHealth};
use crate::model::{Sha256, Timestamp, text};
use crate::store::files::StateDir;

const BAR_WIDTH: u128 = 12;

pub(super) struct Fact {
    pub label: &'static str,
    pub value: String,
}

/// The facts that have a value, in the order in which they were added.
#[derive(Default)]
struct Facts(Vec<Fact>);

/// Everything that `status NAME` shows.
pub(super) fn all(
    health: &Health,
    state: &StateDir,
    config: Option<&Config>,
    now: Timestamp,
) -> Vec<Fact> {
    let mut facts = Facts::default();
    facts.add_identity(health, state);
    facts.add_life(health, now);
    facts.add_targets(health, state, now);

    let declared = config.and_then(|config| config.certificates.get(&health.name));
    facts.add_some("config", declared.map(|declared| declared.file.display()));

    facts.add_failures(health, now);
    facts.add_remarks(health);
    facts.0
}

/// What even the table shows, below the certificate's row.
pub(super) fn remarks(health: &Health) -> Vec<Fact> {
    let mut facts = Facts::default();
    facts.add_remarks(health);
    facts.0
}

impl Facts {
    fn add_identity(&mut self, health: &Health, state: &StateDir) {
        let details = &health.details;
        self.add_list("names", &health.names);
        if details.current_names != health.names {
            self.add_list("on disk for", &details.current_names);
        }
        self.add_some("issuer", health.issuer.as_ref());
        if details.current_issuer != health.issuer {
            self.add_some("issued by", details.current_issuer.as_ref());
        }

        let chain = state.folder(&health.name).installed_chain();
        let fingerprint = chain.map(|chain| Sha256::of(&chain.leaf().der));
        self.add_some("fingerprint", fingerprint);
        if details.shared {
            self.add("shared", "with the fleet");
        }
        self.add("revision", health.revision);
        self.add_some("key", health.key_type.map(|key| key.name()));
        self.add_some("serial", health.serial.as_ref());
    }

    fn add_life(&mut self, health: &Health, now: Timestamp) {
        self.add_time("valid from", health.not_before, now);
        self.add_time("expires", health.not_after, now);
        if health.in_use_until != health.not_after {
            self.add_time("served until", health.in_use_until, now);
        }
        self.add_time("renewal due", health.renew_at, now);
        if health.not_after.is_some() {
            self.add("life", life_bar(health, now));
        }
    }

    fn add_targets(&mut self, health: &Health, state: &StateDir, now: Timestamp) {
        match health.verified {
            Some(true) => self.add("verified", "seen at every address"),
            Some(false) => self.add("verified", "not seen at every address"),
            None => {}
        }
        if health.not_after.is_some() {
            self.add("files", state.folder(&health.name).path().display());
        }
        self.add_time("last seen", health.details.last_seen, now);
        self.add_list("outputs", &health.details.outputs);
        self.add_list("services", &health.details.services);
        for target in &health.targets {
            self.add("target", describe_target(target, now));
        }
    }

    fn add_failures(&mut self, health: &Health, now: Timestamp) {
        if health.failures > 0 {
            self.add("failures", format!("{} in a row", health.failures));
        }
        if !health.state.is_healthy() {
            self.add_time("since", health.since, now);
        }
        self.add_time("next try", health.next_attempt, now);
    }

    fn add_remarks(&mut self, health: &Health) {
        let label = match health.state {
            HealthState::Partial => "missing",
            _ => "error",
        };
        self.add_some(label, health.error.as_ref());
        self.add_some("next", health.next.as_ref());
        self.add_some("the CA says", health.explanation_url.as_ref());
        for note in &health.notes {
            self.add("note", note);
        }
    }

    fn add(&mut self, label: &'static str, value: impl Display) {
        let value = value.to_string();
        self.0.push(Fact { label, value });
    }

    fn add_some(&mut self, label: &'static str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.add(label, value);
        }
    }

    fn add_list(&mut self, label: &'static str, items: &[impl Display]) {
        if !items.is_empty() {
            self.add(label, text::some_of(items, items.len()));
        }
    }

    fn add_time(&mut self, label: &'static str, time: Option<Timestamp>, now: Timestamp) {
        if let Some(time) = time {
            self.add(label, format!("{time} ({})", text::relative(time, now)));
        }
    }
}

fn describe_target(target: &TargetHealth, now: Timestamp) -> String {
    let mut holds = match (target.fingerprint, target.not_after) {
        (Some(fingerprint), Some(end)) => format!("{fingerprint:.16}, until {end}"),
        (None, Some(end)) => format!("a certificate until {end}"),
        (Some(_), None) => "the placeholder".into(),
        (None, None) => return format!("{}: nothing known", target.name),
    };

    holds = format!("{}: {holds}; {}", target.name, target.evidence.name());
    match target.checked_at {
        Some(at) => format!("{holds} {}", text::relative(at, now)),
        None => holds,
    }
}

/// `#` is the life that is used, and `|` the renewal. Only a certificate that has ended fills the
/// bar.
pub(super) fn life_bar(health: &Health, now: Timestamp) -> String {
    let lifetime = health.lifetime().filter(|lifetime| !lifetime.is_zero());
    let (Some(start), Some(lifetime)) = (health.not_before, lifetime) else {
        return "-".into();
    };
    let cell_at =
        |time: Timestamp| time.since(start).as_millis() * BAR_WIDTH / lifetime.as_millis();
    let used = cell_at(now);
    let renewal = health.renew_at.map(cell_at);

    let mut bar = String::from("[");
    for cell in 0..BAR_WIDTH {
        if Some(cell) == renewal && used < BAR_WIDTH {
            bar.push('|');
        } else if cell < used {
            bar.push('#');
        } else {
            bar.push('-');
        }
    }
    bar.push(']');
    bar
}
