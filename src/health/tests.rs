use std::time::Duration;

use super::*;
use crate::model::{Delivery, RetryState};
use crate::plan::delivery;
use crate::plan::tests::{DAY, HOUR, Scene};

const DAEMON: Option<Keeper> = Some(Keeper {
    pid: 1,
    daemon: true,
});

fn delivered(settings: &str) -> Scene {
    let mut scene = Scene::new(90 * DAY, settings);
    for pending in delivery::owed(&scene.declaration().clone(), &scene.record) {
        scene.record.deliveries.insert(
            pending.target,
            Delivery {
                done: Some(pending.content),
                ..Delivery::default()
            },
        );
    }
    scene
}

fn judge(scene: &Scene, after: Duration, keeper: Option<Keeper>) -> (State, Severity, bool) {
    let entry = Entry {
        config_status: scene.config_status.clone(),
        record: Arc::new(scene.record.clone()),
    };
    let conditions = Conditions {
        keeper,
        ..Conditions::default()
    };
    let report = View {
        certificates: [(scene.name.clone(), entry)].into(),
        conditions,
        ..View::default()
    }
    .report(scene.start + after);
    (
        report.certificates[0].state,
        report.certificates[0].severity,
        report.healthy,
    )
}

#[test]
fn the_clock_alone_turns_it_bad() {
    let scene = delivered("");
    for keeper in [None, DAEMON] {
        assert_eq!(
            judge(&scene, 60 * DAY + HOUR, keeper),
            (State::Ok, Severity::Ok, true)
        );
        assert_eq!(
            judge(&scene, 62 * DAY, keeper),
            (State::Failing, Severity::Warning, false)
        );
        assert_eq!(
            judge(&scene, 76 * DAY, keeper),
            (State::Failing, Severity::Critical, false)
        );
        assert_eq!(
            judge(&scene, 90 * DAY, keeper),
            (State::Expired, Severity::Critical, false)
        );
    }
}

#[test]
fn critical_before_moves_the_threshold() {
    let mut scene = delivered("critical_before = '30d'");
    scene.fail(60 * DAY);
    assert_eq!(
        judge(&scene, 60 * DAY, DAEMON),
        (State::Failing, Severity::Critical, false)
    );
}

#[test]
fn a_delivery_is_under_way_only_while_an_engine_runs_and_for_a_while() {
    let scene = Scene::new(90 * DAY, "services = 'nginx'");
    assert_eq!(
        judge(&scene, Duration::ZERO, DAEMON),
        (State::Renewing, Severity::Ok, true)
    );
    assert_eq!(
        judge(&scene, HOUR, DAEMON),
        (State::Undelivered, Severity::Warning, false)
    );
    assert_eq!(
        judge(&scene, Duration::ZERO, None),
        (State::Undelivered, Severity::Warning, false)
    );
}

#[test]
fn severity_follows_the_certificate_that_is_served() {
    let mut scene = delivered("services = 'nginx'");
    let trouble = RetryState::after(
        None,
        "the test failed",
        Default::default(),
        scene.start,
        |_| HOUR,
    );
    let nginx = Delivery {
        in_use_until: Some(scene.start + DAY),
        retry: Some(Box::new(trouble)),
        ..Delivery::default()
    };
    scene
        .record
        .deliveries
        .insert(crate::model::TargetId::Service("nginx".into()), nginx);
    assert_eq!(
        judge(&scene, HOUR, DAEMON),
        (State::Undelivered, Severity::Critical, false)
    );
}

#[test]
fn a_host_with_nothing_declared_is_not_healthy() {
    let mut scene = delivered("");
    scene.config_status = ConfigStatus::Retired;
    assert_eq!(
        judge(&scene, 100 * DAY, DAEMON),
        (State::Retired, Severity::Warning, false)
    );
}
