//! External account binding (RFC 8555, section 7.3.4), whose secret may be good for one use.

use std::fs;
use std::sync::OnceLock;

use super::{crashes_at, web};
use crate::harness::*;

const SECRET: &str = "YSBzZWNyZXQgdGhhdCB0aGUgQ0EgaGFuZGVkIG91dCB0byB1cw";
const BINDING: &str = "[issuer.pebble]\neab = { key_id = 'host-17', hmac_key_file = 'eab' }\n";

#[test]
fn is_needed_only_until_the_account_exists() {
    let ca = demanding_ca();
    let host = bound_host(&ca);
    assert!(!host.renew().text().contains(SECRET));
    host.assert_issued_by("web", &ca);

    fs::remove_file(host.path("eab")).unwrap();
    host.force("web").expect_success();
    host.configure(&ca, &web());
    host.force("web").expect_success();
    assert_eq!((ca.accounts(), ca.issued()), (1, 3));
}

#[test]
fn a_missing_or_wrong_one_is_reported_and_can_be_put_right() {
    let ca = demanding_ca();
    let host = Host::with_web(&ca);
    host.run(&["renew"]).expect_code(1).expect_text("eab");

    let wrong = "bm90IHRoZSBzZWNyZXQgdGhhdCB0aGUgQ0EgaGFuZGVkIG91dA";
    host.write("eab", wrong);
    host.configure(&ca, &(web() + BINDING));
    let output = host
        .run(&["renew"])
        .expect_code(1)
        .expect_text("external account");
    assert!(!(output.text() + &host.assert_state("web", "failing").to_string()).contains(wrong));
    assert_eq!(ca.accounts(), 0);

    host.write("eab", SECRET);
    host.renew();
    host.assert_issued_by("web", &ca);
}

#[test]
fn survives_kill_9_between_the_cas_acceptance_and_its_answer() {
    let ca = demanding_ca();
    let host = bound_host(&ca);
    ca.proxy.on(Kind::NewAccount, |call| match call.forward() {
        answer if answer.status == 201 => Reply::Hang,
        answer => answer.into(),
    });
    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the CA has made the account", |_| ca.accounts() == 1);
    renew.kill();

    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!(ca.accounts(), 1);
}

#[test]
fn survives_a_crash_at_any_step_up_to_the_order() {
    let ca = demanding_ca();
    for step in 1.. {
        ca.proxy.clear();
        let host = bound_host(&ca);
        let orders = ca.orders();
        assert!(crashes_at(&host, step, &["renew"]));
        let had_ordered = ca.orders() > orders;
        host.renew();
        assert_eq!(ca.accounts(), step as usize);
        if had_ordered {
            break;
        }
    }
}

#[test]
fn a_secret_on_a_hung_mount_stalls_only_its_own_issuer() {
    isolated(|| {
        let ca = demanding_ca();
        let host = Host::new();
        fs::create_dir(host.path("nfs")).unwrap();
        host.write("nfs/eab", SECRET);
        let declared =
            [("a", "pebble"), ("b", "pebble"), ("other", "local")].map(|(name, issuer)| {
                certificate(name, &[&format!("{name}.test")]) + &format!("issuer = '{issuer}'\n")
            });
        let issuers = BINDING.replace("'eab'", "'nfs/eab'") + "[issuer.local]\nkind = 'local'\n";
        host.configure(&ca, &(declared.concat() + &issuers));

        // The secret is read once the directory has come.
        let directory = ca.proxy.hold(Kind::Directory);
        let mut daemon = host.daemon();
        host.wait_for_state("other", "ok");
        wait_until("the directory is asked for", || directory.arrivals() > 0);
        let mount = HungMount::over(&host.path("nfs"));
        directory.open();

        for name in ["a", "b"] {
            host.wait_for_status(name, "it names the cause", |entry| {
                entry.to_string().contains("does not answer")
            });
        }
        host.force("other").expect_success();
        assert_eq!(host.assert_state("other", "ok")["revision"], 2);

        mount.remove();
        host.run(&["renew", "a", "b"]).expect_success();
        assert_eq!((ca.accounts(), ca.issued()), (1, 2));
        daemon.stop().expect_success();
    });
}

fn demanding_ca() -> Pebble {
    Pebble::with(PebbleOptions {
        eab: Some(("host-17", SECRET)),
        ..Default::default()
    })
}

/// From now on the CA takes the binding from one account key only.
fn bound_host(ca: &Pebble) -> Host {
    let host = Host::new();
    host.write("eab", format!("{SECRET}\n"));
    host.configure(ca, &(web() + BINDING));
    let first_key = OnceLock::new();
    ca.proxy.on(Kind::NewAccount, move |call| {
        let key = call.request.protected()["jwk"].clone();
        if call.request.payload()["externalAccountBinding"].is_object()
            && *first_key.get_or_init(|| key.clone()) != key
        {
            return Answer::problem(403, "unauthorized", "this binding has been used").into();
        }
        call.pass()
    });
    host
}
