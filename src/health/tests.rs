use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::{Delivery, Fingerprint, RetryState, TargetId};
use crate::plan::ConfigStatus;
use crate::plan::tests::{DAY, HOUR, Scene};

const DAEMON: Option<Keeper> = Some(Keeper {
    pid: 1,
    daemon: true,
});
const NOBODY: Option<Keeper> = None;

/// A certificate for 90 days, which all of its targets have.
fn delivered(settings: &str) -> Scene {
    let mut scene = Scene::new(90 * DAY, settings);
    for pending in delivery::pending(scene.declaration(), &scene.record) {
        let delivery = Delivery {
            done: Some(pending.content),
            in_use_until: Some(scene.start + 90 * DAY),
            ..Delivery::default()
        };
        scene.record.deliveries.insert(pending.target, delivery);
    }
    scene
}

fn report(scene: &Scene, after: Duration, keeper: Option<Keeper>) -> Report {
    let entry = CertificateFacts {
        config_status: scene.config_status.clone(),
        record: Arc::new(scene.record.clone()),
    };
    let mut view = View::default();
    view.certificates.insert(scene.name.clone(), entry);
    view.conditions.keeper = keeper;
    view.report(scene.start + after)
}

/// The host is healthy exactly if its one certificate is.
#[track_caller]
fn assert_verdict(report: &Report, state: HealthState, severity: Severity) {
    assert_eq!(report.certificates[0].state, state);
    assert_eq!(report.certificates[0].severity, severity);
    assert_eq!(report.healthy, severity == Severity::Ok);
}

#[test]
fn the_clock_alone_turns_it_bad() {
    let scene = delivered("");
    for keeper in [NOBODY, DAEMON] {
        for (after, state, severity) in [
            (60 * DAY + HOUR, HealthState::Ok, Severity::Ok),
            (62 * DAY, HealthState::Failing, Severity::Warning),
            (76 * DAY, HealthState::Failing, Severity::Critical),
            (90 * DAY, HealthState::Expired, Severity::Critical),
        ] {
            assert_verdict(&report(&scene, after, keeper), state, severity);
        }
    }
}

#[test]
fn critical_before_moves_the_threshold() {
    let mut scene = delivered("critical_before = '30d'");
    scene.fail(60 * DAY);

    let report = report(&scene, 60 * DAY, DAEMON);
    assert_verdict(&report, HealthState::Failing, Severity::Critical);
}

#[test]
fn a_delivery_is_under_way_only_while_an_engine_runs_and_for_a_while() {
    let mut scene = delivered("services = 'nginx'");
    let nginx = TargetId::Service("nginx".into());
    scene.record.deliveries.get_mut(&nginx).unwrap().done = None;
    for (after, keeper, state, severity) in [
        (Duration::ZERO, DAEMON, HealthState::Renewing, Severity::Ok),
        (HOUR, DAEMON, HealthState::Undelivered, Severity::Warning),
        (
            Duration::ZERO,
            NOBODY,
            HealthState::Undelivered,
            Severity::Warning,
        ),
    ] {
        assert_verdict(&report(&scene, after, keeper), state, severity);
    }
}

#[test]
fn severity_follows_the_certificate_that_is_served() {
    let mut scene = delivered("services = 'nginx'");
    let inputs = Fingerprint::default();
    let retry = RetryState::after(None, "the test failed", inputs, scene.start, |_| HOUR);
    let delivery = Delivery {
        in_use_until: Some(scene.start + DAY),
        retry: Some(Box::new(retry)),
        ..Delivery::default()
    };
    let nginx = TargetId::Service("nginx".into());
    scene.record.deliveries.insert(nginx, delivery);

    let report = report(&scene, HOUR, DAEMON);
    assert_verdict(&report, HealthState::Undelivered, Severity::Critical);
}

#[test]
fn a_host_with_nothing_declared_is_not_healthy() {
    let mut scene = delivered("");
    scene.config_status = ConfigStatus::Retired;

    let report = report(&scene, 100 * DAY, DAEMON);
    assert_verdict(&report, HealthState::Retired, Severity::Warning);
    assert_eq!(report.summary(), "no certificate is declared, 1 retired");
}

#[test]
fn a_verdict_from_an_earlier_inspection_says_how_old_that_is() {
    let scene = delivered("");
    let mut report = report(&scene, 5 * HOUR, DAEMON);
    let json = serde_json::to_value(&report).unwrap();
    assert!(json["certificates"][0]["stale"].is_null());

    let inspected_at = BTreeMap::from([(scene.name.clone(), Some(scene.start))]);
    report.mark_stale(&inspected_at, scene.start + 5 * HOUR);

    let json = serde_json::to_value(&report).unwrap();
    let stale = &json["certificates"][0]["stale"];
    assert_eq!(stale["inspected_at"], scene.start.to_string());
    assert!(report.certificates[0].notes[0].contains("last checked 5 hours ago"));
    assert!(report.warnings[0].contains("1 certificate could not be checked in time"));
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), report);
}
