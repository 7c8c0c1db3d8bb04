use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::many;
use crate::harness::{Host, Kind, Pebble};

/// A hung mount is found before `status` stops waiting. But an inspection waits for a command that
/// changes the certificate, and the CA can hold that up for as long as the test needs.
#[test]
fn status_says_how_old_its_facts_are_when_an_inspection_is_late() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &many(2, ""));
    host.renew();
    let started_at = OffsetDateTime::now_utc().unix_timestamp();
    let _daemon = host.daemon();

    let gate = ca.proxy.hold(Kind::Revoke);
    let mut revoke = host.spawn(&["revoke", "c0"]);
    gate.wait_for_arrival();
    let held_at = OffsetDateTime::now_utc().unix_timestamp();

    let mut as_text = host.spawn(&["status"]);
    let status = host.status();
    let late = &status["certificates"][0];
    assert_eq!(late["name"], "c0");
    let inspected_at = late["stale"]["inspected_at"].as_str();
    let inspected_at = inspected_at.unwrap_or_else(|| panic!("it has no age: {late}"));
    let second = OffsetDateTime::parse(inspected_at, &Rfc3339)
        .unwrap()
        .unix_timestamp();
    assert!((started_at..=held_at).contains(&second), "{late}");
    assert_eq!(status["certificates"][1]["stale"], Value::Null);
    as_text
        .wait()
        .expect_text("the files of 1 certificate could not be checked in time")
        .expect_text(inspected_at);

    gate.open();
    revoke.wait().expect_success();
    host.wait_for_status("c0", "it is inspected again", |entry| {
        entry["stale"].is_null()
    });
}
