//! ARI (RFC 9773): windows that move, windows that make no sense, and `replaces`.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_window_moved_into_the_past_gives_one_renewal_with_replaces() {
    renews_once_when_the_window_moves(&Pebble::start());
}

#[test]
fn the_same_with_bad_nonces_and_reused_authorizations() {
    let options = PebbleOptions {
        nonce_rejection_percent: 50,
        authorization_reuse_percent: 100,
        ..Default::default()
    };
    renews_once_when_the_window_moves(&Pebble::with(options));
}

#[test]
fn the_daemon_notices_a_moved_window_by_itself() {
    let ca = Pebble::start();
    ca.invite_ari_polls();
    let host = Host::with_web(&ca);
    let _daemon = host.daemon();
    host.wait_for_revision("web", 1);

    let now = SystemTime::now();
    ca.set_renewal_window(&host.leaf("web"), now - 2 * HOUR, now - HOUR);
    host.wait_for_revision("web", 2);
    assert_eq!(ca.issued(), 2);
}

#[test]
fn the_moment_is_chosen_once_inside_the_window_and_status_shows_the_explanation() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let start = SystemTime::now() + 10 * DAY;
    let url = "https://ca.test/incident/42";
    let mut info = window(start, start + 2 * DAY);
    info["explanationURL"] = url.into();
    ca.proxy.on(Kind::RenewalInfo, move |call| {
        call.forward().with_body(info.to_string())
    });
    ca.invite_ari_polls();

    host.renew();
    let chosen = host.assert_state("web", "ok")["renew_at"].clone();
    assert!(
        (start - MINUTE..=start + 2 * DAY).contains(&parse_time(&chosen)),
        "{chosen}"
    );
    host.run(&["status", "web"]).expect_text(url);
    host.run(&["status", "--json"]).expect_text(url);

    let asked = ca.proxy.count(Kind::RenewalInfo);
    wait_until("the window is fetched again", || {
        host.renew();
        ca.proxy.count(Kind::RenewalInfo) > asked
    });
    assert_eq!(host.status_of("web")["renew_at"], chosen);
}

#[test]
fn an_inverted_window_counts_as_none() {
    let now = SystemTime::now();
    keeps_a_sane_schedule(move |answer| {
        answer.with_body(window(now - HOUR, now - 2 * HOUR).to_string())
    });
}

#[test]
fn a_window_after_the_expiry_puts_nothing_off() {
    let start = SystemTime::now() + 9000 * DAY;
    keeps_a_sane_schedule(move |answer| answer.with_body(window(start, start + DAY).to_string()));
}

#[test]
fn a_window_decades_wide_counts_as_none() {
    let now = SystemTime::now();
    keeps_a_sane_schedule(move |answer| {
        answer.with_body(window(now - 9000 * DAY, now + 9000 * DAY).to_string())
    });
}

#[test]
fn an_answer_without_a_window_counts_as_none() {
    keeps_a_sane_schedule(|answer| answer.with_body(r#"{"suggestedWindow": {"start": "soon"}}"#));
}

#[test]
fn an_answer_without_retry_after_is_no_error() {
    keeps_a_sane_schedule(|answer| answer.without_header("Retry-After"));
}

#[test]
fn a_missing_window_is_no_error() {
    keeps_a_sane_schedule(|_| Answer::problem(404, "malformed", "no such certificate"));
}

#[test]
fn a_broken_endpoint_is_no_error() {
    keeps_a_sane_schedule(|_| Answer::new(500, "text/html", "<h1>Oops</h1>"));
}

#[test]
fn a_ca_without_ari_is_sent_no_replaces() {
    let ca = Pebble::start();
    ca.proxy.on(Kind::Directory, |call| {
        call.forward()
            .edit_json(|directory| remove(directory, "renewalInfo"))
    });
    let host = Host::with_web(&ca);
    host.renew();
    host.force("web").expect_success();

    assert_eq!(replaces_sent(&ca), [Value::Null, Value::Null]);
    assert_eq!(ca.proxy.count(Kind::RenewalInfo), 0);
}

#[test]
fn a_ca_that_does_not_echo_replaces_gets_no_second_order() {
    let ca = Pebble::start();
    ca.proxy.on(Kind::NewOrder, |call| {
        call.forward().edit_json(|order| remove(order, "replaces"))
    });
    let host = Host::with_web(&ca);
    host.renew();
    host.force("web").expect_success();

    assert_eq!((ca.orders(), host.revision("web")), (2, 2));
}

#[test]
fn replaces_refused_as_already_replaced() {
    orders_again_without_replaces(Answer::problem(
        409,
        "alreadyReplaced",
        "it already has a replacement order",
    ));
}

#[test]
fn replaces_refused_as_another_accounts() {
    orders_again_without_replaces(Answer::problem(
        403,
        "unauthorized",
        "this account did not request it",
    ));
}

#[test]
fn replaces_refused_with_a_server_error() {
    orders_again_without_replaces(Answer::problem(
        500,
        "serverInternal",
        "no order for the given certificate",
    ));
}

fn renews_once_when_the_window_moves(ca: &Pebble) {
    ca.invite_ari_polls();
    let host = Host::with_web(ca);
    host.renew();
    let first = host.leaf("web");
    let now = SystemTime::now();

    ca.set_renewal_window(&first, now - 2 * HOUR, now - HOUR);
    wait_until("`renew` has seen the new window", || {
        host.renew();
        host.revision("web") > 1
    });
    host.renew();

    host.assert_issued_by("web", ca);
    assert_eq!((ca.issued(), host.revision("web")), (2, 2));
    assert_eq!(replaces_sent(ca).last().unwrap(), &json!(first.ari_id()));
}

/// With this done to every ARI answer, a 90-day certificate is still due between day 55 and three
/// quarters of its life, and can be renewed.
fn keeps_a_sane_schedule(spoil: impl Fn(Answer) -> Answer + Send + Sync + 'static) {
    let ca = Pebble::start();
    ca.proxy
        .on(Kind::RenewalInfo, move |call| spoil(call.forward()));
    let host = Host::with_web(&ca);
    host.renew();
    host.renew();

    assert!(ca.proxy.count(Kind::RenewalInfo) > 0);
    assert_eq!(ca.issued(), 1);
    let entry = host.assert_state("web", "ok");
    let issued_at = host.leaf("web").not_before;
    assert!(
        (issued_at + 55 * DAY..issued_at + 68 * DAY).contains(&parse_time(&entry["renew_at"])),
        "{entry}"
    );
    host.force("web").expect_success();
}

fn orders_again_without_replaces(refusal: Answer) {
    let ca = Pebble::start();
    ca.proxy.on(Kind::NewOrder, move |call| {
        match call.request.payload().get("replaces") {
            Some(_) => refusal.clone(),
            None => call.forward(),
        }
    });
    let host = Host::with_web(&ca);
    host.renew();
    let first = host.leaf("web");
    host.force("web").expect_success();

    let sent = replaces_sent(&ca);
    assert_eq!(
        (&sent[1], sent.last().unwrap()),
        (&json!(first.ari_id()), &Value::Null)
    );
    assert_eq!(
        (ca.accounts(), ca.issued(), host.revision("web")),
        (1, 2, 2)
    );
}

fn window(start: SystemTime, end: SystemTime) -> Value {
    json!({ "suggestedWindow": { "start": rfc3339(start), "end": rfc3339(end) } })
}

fn replaces_sent(ca: &Pebble) -> Vec<Value> {
    ca.proxy
        .requests(Kind::NewOrder)
        .iter()
        .map(|order| order.payload()["replaces"].clone())
        .collect()
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key);
}
