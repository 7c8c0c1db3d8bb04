//! Whole incidents in simulated time.

use std::time::Duration;

use serde_json::json;

use super::allowance::BURST;
use super::channel::Channel;
use super::incidents::{Incidents, OnRetirement};
use super::message::{Message, Notice};
use super::patience::Watcher;
use super::sender::next_message;
use crate::config::AlertFormat;
use crate::health::{Health, HealthState, Report, Severity};
use crate::model::Timestamp;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_seconds(1_800_000_000) + Duration::from_secs(seconds)
}

fn daemon() -> Watcher {
    Watcher::Daemon { started: at(0) }
}

/// A 90-day certificate from second 0.
fn ok(name: &str) -> Health {
    let health = json!({
        "name": name, "state": "ok", "severity": "ok", "revision": 1, "names": ["example.test"],
        "not_before": at(0).to_string(),
        "not_after": at(90 * DAY).to_string(),
        "renew_at": at(89 * DAY).to_string(),
        "in_use_until": null, "since": null, "next_attempt": null,
        "failures": 0, "failures_total": 0, "on_disk": true, "delivered": true, "notes": [],
    });
    serde_json::from_value(health).unwrap()
}

fn failing(name: &str, severity: Severity, since: u64, failures: u32) -> Health {
    Health {
        state: HealthState::Failing,
        severity,
        since: Some(at(since)),
        failures,
        error: Some("down".into()),
        ..ok(name)
    }
}

fn report(certificates: Vec<Health>) -> Report {
    Report {
        healthy: false,
        severity: Severity::Warning,
        config_valid: true,
        daemon: true,
        attended: true,
        last_run: None,
        errors: Vec::new(),
        warnings: Vec::new(),
        fleet: None,
        certificates,
    }
}

fn due(incidents: &mut Incidents, report: &Report, watcher: Watcher, second: u64) -> Vec<Notice> {
    incidents.observe(report, OnRetirement::Forget, at(second));
    let news = incidents.news(
        Channel::Command,
        report,
        watcher,
        OnRetirement::Forget,
        at(second),
    );
    news.notices
}

/// What the command is sent at this second.
fn sent(
    incidents: &mut Incidents,
    watcher: Watcher,
    second: u64,
    health: Health,
) -> Option<Severity> {
    let notices = due(incidents, &report(vec![health]), watcher, second);
    incidents.mark_told(Channel::Command, &notices);
    notices.first().map(|notice| notice.severity)
}

#[test]
fn an_incident_is_told_three_times() {
    let incidents = &mut Incidents::default();
    let mut look = |second, health| sent(incidents, daemon(), second, health);
    let bad = |severity| failing("web", severity, 60 * DAY, 9);
    assert_eq!(look(60 * DAY + 11 * HOUR, bad(Severity::Warning)), None);
    assert_eq!(
        look(60 * DAY + 12 * HOUR, bad(Severity::Warning)),
        Some(Severity::Warning)
    );
    assert_eq!(look(70 * DAY, bad(Severity::Warning)), None);
    assert_eq!(
        look(76 * DAY, bad(Severity::Critical)),
        Some(Severity::Critical)
    );
    assert_eq!(
        look(
            77 * DAY,
            Health {
                state: HealthState::Renewing,
                ..ok("web")
            }
        ),
        None
    );
    assert_eq!(
        look(
            78 * DAY,
            Health {
                renew_at: Some(at(60 * DAY)),
                ..ok("web")
            }
        ),
        None
    );
    assert_eq!(look(79 * DAY, bad(Severity::Critical)), None);
    assert_eq!(look(80 * DAY, ok("web")), Some(Severity::Ok));
    assert_eq!(look(81 * DAY, ok("web")), None);
}

#[test]
fn what_expired_while_the_host_was_off_gets_its_chance() {
    let incidents = &mut Incidents::default();
    let boot = 99 * DAY;
    let mut look = |second, health| {
        sent(
            incidents,
            Watcher::Daemon { started: at(boot) },
            second,
            health,
        )
    };
    let expired = |failures| Health {
        state: HealthState::Expired,
        ..failing("web", Severity::Critical, 90 * DAY, failures)
    };
    assert_eq!(look(boot, expired(0)), None);
    assert_eq!(look(boot + 10, expired(3)), None);
    assert_eq!(look(boot + 20, expired(4)), Some(Severity::Critical));
}

#[test]
fn a_timer_alerts_by_its_third_failure_or_by_the_clock() {
    let run = |second, failures| {
        sent(
            &mut Incidents::default(),
            Watcher::OneShot,
            second,
            failing("web", Severity::Warning, 0, failures),
        )
    };
    assert_eq!(
        [run(HOUR, 2), run(2 * HOUR, 3), run(DAY, 2)],
        [None, Some(Severity::Warning), Some(Severity::Warning)]
    );
}

#[test]
fn a_clock_set_back_puts_no_alert_off() {
    let incidents = &mut Incidents::default();
    let mut watcher = Watcher::Daemon {
        started: at(50 * DAY),
    };
    let bad = || failing("web", Severity::Warning, 50 * DAY, 2);
    assert_eq!(sent(incidents, watcher, 50 * DAY, bad()), None);
    watcher.follow_clock(at(0));
    assert_eq!(sent(incidents, watcher, 0, bad()), None);
    assert_eq!(
        sent(incidents, watcher, 12 * HOUR, bad()),
        Some(Severity::Warning)
    );
}

#[test]
fn a_retired_certificate_is_dropped_without_a_word() {
    let incidents = &mut Incidents::default();
    assert!(
        sent(
            incidents,
            daemon(),
            DAY,
            failing("web", Severity::Warning, 0, 9)
        )
        .is_some()
    );
    let retired = Health {
        state: HealthState::Retired,
        severity: Severity::Warning,
        ..ok("web")
    };
    assert_eq!(sent(incidents, daemon(), 2 * DAY, retired), None);
    assert_eq!(sent(incidents, daemon(), 3 * DAY, ok("web")), None);
}

#[test]
fn ten_thousand_failures_are_one_small_message() {
    let report = report(
        (0..10_000)
            .map(|number| failing(&format!("c{number}"), Severity::Critical, 0, 9))
            .collect(),
    );
    let notices = due(&mut Incidents::default(), &report, daemon(), DAY);

    let notices = next_message(notices, BURST as usize, AlertFormat::Json);
    let message = Message::about(&notices, &report, at(DAY));

    assert_eq!(notices.len(), 10_000);
    assert_eq!(message.count, 10_000);
    assert!(serde_json::to_string(&message).unwrap().len() < 4000);
}

#[test]
fn an_error_cannot_mention_a_whole_chat() {
    let health = Health {
        error: Some("<!channel> @all".into()),
        ..failing("web", Severity::Warning, 0, 9)
    };
    let notice = Notice {
        certificate: Some(health.name.clone()),
        severity: Severity::Warning,
    };
    let text = Message::about(&[notice], &report(vec![health]), at(DAY))
        .for_chat()
        .text;
    assert!(
        text.contains("&lt;!channel&gt;") && !text.contains("@all"),
        "{text}"
    );
}
