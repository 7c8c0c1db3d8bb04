//! A reload waits for its service's window.

use std::time::{SystemTime, UNIX_EPOCH};

use super::scene::*;
use crate::harness::*;

/// By this zone, the window of [`host_with_window`] is open already.
const OPEN_ZONE: &str = "AWST-8";

/// The window opens in five to six hours, by a zone that is two hours ahead of UTC.
fn host_with_window(validity: &str) -> Host {
    let mut host = Host::new();
    host.launcher.env.push(("TZ".into(), "EET-2".into()));
    let hour = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        / 3600
        + 2
        + 6;
    let window = format!("window = '{}:00-{}:00'\n", hour % 24, (hour + 2) % 24);
    let service = host.recording_service("db") + &window;
    host.configure_local(&format!(
        "[issuer.local]\nvalidity = '{validity}'\n{}{service}",
        web("services = 'db'\n")
    ));
    host.renew();
    host.force("web");
    host
}

#[test]
fn it_waits_unless_a_person_asks() {
    let mut host = host_with_window("30d");
    assert!(
        host.assert_state("web", "renewing")["next"]
            .as_str()
            .unwrap()
            .contains("window")
    );
    assert_eq!(host.reloads("db").len(), 1);
    host.set_clock(6 * 3600);
    host.renew();
    assert_eq!(host.reloads("db").len(), 2);

    host.set_clock(12 * 3600);
    host.force("web");
    host.run(&["deploy", "web"]).expect_success();
    host.run(&["revoke", "web"]).expect_success();
    assert_eq!(host.reloads("db").len(), 4);
}

#[test]
fn it_does_not_wait_when_the_served_certificate_would_end_first() {
    assert_eq!(host_with_window("4h").reloads("db").len(), 2);
}

#[test]
fn status_judges_by_the_zone_of_the_timer() {
    let mut host = host_with_window("30d");
    let next = host.assert_state("web", "renewing")["next"].clone();

    host.launcher.env.push(("TZ".into(), OPEN_ZONE.into()));
    assert_eq!(host.assert_state("web", "renewing")["next"], next);
}

#[test]
fn status_json_carries_the_zone_of_the_daemon() {
    let mut host = host_with_window("30d");
    let _daemon = host.daemon();
    let next = host.assert_state("web", "renewing")["next"].clone();

    // Without the socket, `status` has only the file to go by.
    delete(&host, host.state("control.sock"));
    host.launcher.env.push(("TZ".into(), OPEN_ZONE.into()));
    assert_eq!(host.assert_state("web", "renewing")["next"], next);
}
