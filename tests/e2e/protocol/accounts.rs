//! `account`, and the contact.

use serde_json::{Value, json};

use super::{crashes_at, ordering_account, web};
use crate::harness::*;

const ROTATE: [&str; 3] = ["account", "rotate-key", "pebble"];

#[test]
fn show_gives_the_url_and_contact_and_no_key() {
    let (ca, host) = registered();
    let output = host.run(&["account", "show", "pebble"]).expect_success();

    assert!(
        output.stdout.contains(&ordering_account(&ca))
            && output.stdout.contains("ops@example.test"),
        "{output}"
    );
    assert!(!output.text().contains("PRIVATE KEY"));
    assert!(
        !host
            .run(&["account", "show", "pebbel"])
            .expect_text("pebbel")
            .status
            .success()
    );
}

#[test]
fn show_makes_no_account() {
    let ca = Pebble::start();
    Host::with_web(&ca)
        .run(&["account", "show", "pebble"])
        .expect_text("no account");

    assert_eq!(ca.accounts(), 0);
}

#[test]
fn rotate_key_keeps_the_account_with_or_without_a_daemon() {
    let (ca, host) = registered();
    host.run(&ROTATE).expect_success();
    assert_account_works(&ca, &host);

    let mut daemon = host.daemon();
    assert_account_works(&ca, &host);
    host.run(&ROTATE).expect_success();
    assert_account_works(&ca, &host);
    daemon.stop().expect_success();
    assert_account_works(&ca, &host);
    assert_eq!(ca.proxy.count(Kind::KeyChange), 2);
}

#[test]
fn rotate_key_survives_a_lost_answer() {
    let (ca, host) = registered();
    ca.proxy.once(Kind::KeyChange, Call::lose_answer);
    host.run(&ROTATE).expect_success();

    assert_account_works(&ca, &host);
}

#[test]
fn rotate_key_survives_kill_9_once_the_ca_has_changed_the_key() {
    let (ca, host) = registered();
    let gate = ca.proxy.hold_answers(Kind::KeyChange);
    let mut rotate = host.spawn(&ROTATE);
    gate.wait_for_arrival();
    rotate.kill();
    gate.open();

    assert_account_works(&ca, &host);
}

#[test]
fn rotate_key_survives_a_crash_at_any_step() {
    let (ca, host) = registered();
    let mut step = 1;
    while crashes_at(&host, step, &ROTATE) {
        assert_account_works(&ca, &host);
        step += 1;
    }
    assert!(
        step > 2,
        "the new key is saved, and then takes the old one's place"
    );
    assert_account_works(&ca, &host);
}

#[test]
fn a_backup_from_before_rotate_key_gets_a_new_account() {
    let (ca, host) = registered();
    host.run(&["backup", "old.tar"]).expect_success();
    host.run(&ROTATE).expect_success();
    std::fs::remove_dir_all(host.state("")).unwrap();
    host.run(&["restore", "old.tar"]).expect_success();

    host.force("web").expect_success();

    assert_eq!((ca.accounts(), ca.issued()), (2, 2));
}

#[test]
fn an_order_goes_on_with_the_new_key_after_rotate_key() {
    for (stage, status) in [
        (Kind::Challenge, 401),
        (Kind::Finalize, 401),
        (Kind::Certificate, 401),
        (Kind::Order, 400),
    ] {
        let (ca, host) = registered();
        // Pebble calls a signature by the old key malformed. Other CAs answer 401.
        ca.proxy.on(Kind::Any, move |call| match call.forward() {
            answer if answer.status == 400 && status == 401 && answer.text().contains("JWS") => {
                Answer::problem(401, "unauthorized", "wrong key")
            }
            answer => answer,
        });
        let mut daemon = host.daemon();
        let gate = ca.proxy.hold(stage);
        host.write("conf.d/new.toml", certificate("new", &["new.test"]));
        daemon.signal(Signal::SIGHUP);
        gate.wait_for_arrival();

        host.run(&ROTATE).expect_success();
        gate.open();

        let entry = host.wait_for_revision("new", 1);
        assert_eq!(entry["failures_total"], 0, "{stage:?}");
        assert_eq!(
            (ca.accounts(), ca.orders(), ca.issued()),
            (1, 2, 2),
            "{stage:?}"
        );
    }
}

#[test]
fn a_refused_rotation_keeps_the_old_key() {
    let (ca, host) = registered();
    ca.proxy.on(Kind::KeyChange, |_| {
        Answer::problem(403, "unauthorized", "keys are for life")
    });
    host.run(&ROTATE)
        .expect_code(1)
        .expect_text("keys are for life");

    assert_account_works(&ca, &host);
}

#[test]
fn after_deactivate_the_certificate_stays_and_the_next_order_makes_a_new_account() {
    let (ca, host) = registered();
    let old = ordering_account(&ca);
    host.run(&["account", "deactivate", "pebble"])
        .expect_success();
    assert_eq!(sent(&ca, "status"), ["deactivated"]);
    host.renew();
    host.assert_state("web", "ok");
    assert_eq!((ca.accounts(), ca.issued()), (1, 1));

    host.force("web").expect_success();
    assert_ne!(ordering_account(&ca), old);
    assert_eq!((ca.accounts(), ca.issued()), (2, 2));
}

#[test]
fn a_changed_contact_is_sent_once_with_nothing_due() {
    let (ca, host) = registered();
    let registration = ca.proxy.requests(Kind::NewAccount).pop().unwrap().payload();
    assert_eq!(registration["contact"], json!(["mailto:ops@example.test"]));

    host.configure(&ca, &with_contact("'new@example.test'"));
    host.renew();
    host.renew();
    assert_eq!(sent(&ca, "contact"), [json!(["mailto:new@example.test"])]);

    host.configure(&ca, &web());
    host.renew();
    assert_eq!(sent(&ca, "contact")[1..], [json!([])]);
    assert_eq!((ca.accounts(), ca.orders()), (1, 1));
}

#[test]
fn a_changed_contact_is_sent_on_a_reload() {
    let (ca, host) = registered();
    let mut daemon = host.daemon();
    host.status();
    host.configure(&ca, &with_contact("['a@example.test', 'b@example.test']"));
    daemon.signal(Signal::SIGHUP);

    let both = json!(["mailto:a@example.test", "mailto:b@example.test"]);
    daemon.wait_until("the CA has the new contact", |_| {
        sent(&ca, "contact").contains(&both)
    });
    assert_eq!(ca.orders(), 1);
}

#[test]
fn a_refused_contact_does_not_stop_a_renewal() {
    let (ca, host) = registered();
    ca.proxy.on(Kind::Account, |call| {
        match call.request.payload().get("contact") {
            Some(_) => Answer::problem(400, "invalidContact", "no mail goes there"),
            None => call.forward(),
        }
    });
    host.configure(&ca, &with_contact("'new@example.test'"));
    host.force("web").expect_text("no mail goes there");

    assert_eq!(host.revision("web"), 2);
}

fn registered() -> (Pebble, Host) {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &with_contact("'ops@example.test'"));
    host.renew();
    (ca, host)
}

fn with_contact(contact: &str) -> String {
    web() + &format!("[issuer.pebble]\ncontact = {contact}\n")
}

/// The values that updates of the account have given for a field.
fn sent(ca: &Pebble, field: &str) -> Vec<Value> {
    ca.proxy
        .requests(Kind::Account)
        .iter()
        .filter_map(|update| update.payload().get(field).cloned())
        .collect()
}

#[track_caller]
fn assert_account_works(ca: &Pebble, host: &Host) {
    let issued = ca.issued();
    host.force("web").expect_success();
    assert_eq!((ca.accounts(), ca.issued()), (1, issued + 1));
}
