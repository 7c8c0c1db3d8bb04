//! A CA that is slow with orders, loses them, or hands back old ones.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use crate::harness::*;

#[test]
fn an_order_that_is_processing_for_half_an_hour_is_waited_for() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let polls = keep_processing(&ca);
    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the order was polled twice", |_| {
        polls.load(Ordering::SeqCst) >= 2
    });
    renew.kill();

    host.set_clock(30 * 60);
    polls.store(0, Ordering::SeqCst);
    let mut daemon = host.daemon();
    daemon.wait_until("the order was polled again", |_| {
        polls.load(Ordering::SeqCst) >= 1
    });
    daemon.stop();
    ca.proxy.clear();
    host.set_clock(60 * 60);
    host.renew();

    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.proxy.count(Kind::Finalize)), (1, 1));
}

#[test]
fn a_days_retry_after_on_a_poll_is_only_a_hint() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let polls = keep_processing(&ca);
    for kind in [Kind::Finalize, Kind::Order] {
        ca.proxy.on(kind, |call| {
            call.forward().with_header("Retry-After", DAY.as_secs())
        });
    }

    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the order was polled", |_| {
        polls.load(Ordering::SeqCst) >= 1
    });
    ca.proxy.clear();
    renew.wait().expect_success();
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

#[test]
fn a_404_for_an_order_just_made_is_not_believed() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.once(Kind::Authorization, |_| not_found());
    ca.proxy.once(Kind::Order, |_| not_found());
    host.renew();

    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

#[test]
fn a_404_just_after_finalize_costs_no_second_certificate() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    ca.proxy.times(2, Kind::Order, |_| not_found());
    gate.open();

    renew.wait().expect_success();
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

#[test]
fn an_expired_order_that_is_handed_back_is_replaced() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let expired_id = Arc::new(OnceLock::new());
    let id = expired_id.clone();
    ca.proxy.once(Kind::NewOrder, move |call| {
        let answer = call.forward();
        id.get_or_init(|| last_segment(answer.headers.get("Location").unwrap()));
        answer.edit_json(|order| order["expires"] = rfc3339(SystemTime::now() - DAY).into())
    });
    ca.proxy.on(Kind::Any, move |call| match expired_id.get() {
        Some(id) if call.request.path.ends_with(id) => {
            Answer::problem(404, "malformed", "Expired order").into()
        }
        _ => call.pass(),
    });

    renew_within_two_runs(&host);
    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.issued()), (2, 1));
}

#[test]
fn an_order_that_turns_invalid_while_processing_is_reported_and_replaced() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.on(Kind::Order, |call| {
        call.forward().edit_json(|order| {
            if order
                .as_object_mut()
                .unwrap()
                .remove("certificate")
                .is_some()
            {
                order["status"] = "invalid".into();
                order["error"] = Answer::problem(403, "caa", "CAA forbids it after all").json();
            }
        })
    });
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("CAA forbids it");

    ca.proxy.clear();
    host.renew();
    host.assert_issued_by("web", &ca);
}

/// Let's Encrypt answers a new order with the open one for the same names, if there is one.
#[test]
fn rsa_and_ecdsa_twins_do_not_share_an_order() {
    let ca = Pebble::start();
    let host = Host::new();
    let open_order = Arc::new(Mutex::new(None));
    let open = open_order.clone();
    ca.proxy.on(Kind::NewOrder, move |call| {
        open.lock()
            .unwrap()
            .get_or_insert_with(|| call.forward().without_header("Replay-Nonce"))
            .clone()
    });
    ca.proxy.on(Kind::Finalize, move |call| {
        let answer = call.forward();
        *open_order.lock().unwrap() = None;
        answer
    });
    let names = ["example.test", "www.example.test"];
    host.configure(
        &ca,
        &(certificate("ecdsa", &names) + &certificate("rsa", &names) + "key_type = 'rsa-2048'"),
    );
    host.renew();

    assert_ne!(
        host.assert_issued_by("ecdsa", &ca).public_key(),
        host.assert_issued_by("rsa", &ca).public_key()
    );
    assert_eq!((ca.orders(), ca.issued()), (2, 2));
}

#[test]
fn a_forgotten_order_is_replaced() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    ca.proxy.on(Kind::Finalize, |_| Reply::Hang);
    let mut renew = host.spawn(&["renew"]);
    let finalize = wait_for("it finalizes", || ca.proxy.requests(Kind::Finalize).pop());
    renew.kill();

    ca.proxy.clear();
    let id = last_segment(&finalize.path);
    ca.proxy.on(Kind::Any, move |call| {
        if call.request.path.ends_with(&id) {
            not_found()
        } else {
            call.forward()
        }
    });
    host.set_clock(30 * 60);
    renew_within_two_runs(&host);

    host.assert_issued_by("web", &ca);
    assert_eq!((ca.accounts(), ca.orders(), ca.issued()), (1, 2, 1));
}

#[test]
fn a_forgotten_account_is_made_again_once_for_all_certificates() {
    let mut ca = Pebble::start();
    let host = Host::new();
    let names = ["a.test", "b.test", "c.test"];
    host.configure(&ca, &names.map(|name| certificate(name, &[name])).concat());
    host.renew();

    ca.restart();
    host.run(&["renew", "--force", "--all"]).expect_success();

    for name in names {
        host.assert_issued_by(name, &ca);
    }
    assert_eq!((ca.accounts(), ca.issued()), (2, 6));
}

#[test]
fn an_account_forgotten_in_mid_order_is_made_again() {
    let mut ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    ca.restart();
    gate.open();
    renew.wait();

    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!(ca.issued(), 1);
}

/// step-ca has answered so.
#[test]
fn a_forgotten_account_that_shows_only_as_a_500_is_made_again() {
    let mut ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    ca.restart();
    ca.proxy.on(Kind::Any, |call| {
        let answer = call.forward();
        let signed_by_account = call.request.protected().get("kid").is_some();
        if signed_by_account && answer.text().contains("accountDoesNotExist") {
            return Answer::problem(
                500,
                "serverInternal",
                "The server experienced an internal error",
            );
        }
        answer
    });

    host.force("web");
    renew_within_two_runs(&host);
    host.assert_issued_by("web", &ca);
}

/// Makes issued orders look as if they were still `processing`, and counts the polls that saw one.
fn keep_processing(ca: &Pebble) -> Arc<AtomicUsize> {
    let polls = Arc::new(AtomicUsize::new(0));
    for kind in [Kind::Finalize, Kind::Order] {
        let polls = polls.clone();
        ca.proxy.on(kind, move |call| {
            call.forward().edit_json(|order| {
                if order
                    .as_object_mut()
                    .unwrap()
                    .remove("certificate")
                    .is_some()
                {
                    order["status"] = "processing".into();
                    polls.fetch_add((kind == Kind::Order).into(), Ordering::SeqCst);
                }
            })
        });
    }
    polls
}

/// The first run may only find out, and leave the rest to the next.
fn renew_within_two_runs(host: &Host) {
    host.run(&["renew"]);
    host.renew();
}

fn not_found() -> Answer {
    Answer::problem(404, "malformed", "No such order")
}

fn last_segment(url: &str) -> String {
    url.rsplit('/').next().unwrap().to_owned()
}
