//! `kill -9` anywhere: one issuance per revision, and a matching pair on disk at every moment.

use std::fs;

use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::harness::*;

#[cfg(debug_assertions)]
mod at_every_durable_step {
    use super::*;

    /// Steps that are tried side by side, each against a CA of its own.
    const LANES: usize = 3;

    #[test]
    fn of_a_first_issuance() {
        for_every_step(|ca, step| {
            let scene = Scene::new(ca);
            let crashed = crash_at(step, &scene.host, &["renew"]);
            scene.assert_pair_or_nothing();

            scene.host.renew();
            scene.assert_done(1);
            crashed
        });
    }

    #[test]
    fn of_a_renewal() {
        for_every_step(|ca, step| {
            let scene = Scene::new(ca);
            scene.host.renew();
            let orders = ca.orders();
            let crashed = crash_at(step, &scene.host, &["renew", "--force", "web"]);
            scene.host.assert_matching_pair("web");

            scene.host.renew();
            if ca.orders() == orders {
                // It died before it had stored the wish, or done anything about it.
                scene.assert_done(1);
                scene.host.force("web").expect_success();
            }
            scene.assert_done(2);
            crashed
        });
    }

    /// Calls `trial` with 1, 2, 3, … until it reports that the step was past the last one.
    fn for_every_step(trial: impl Fn(&Pebble, usize) -> bool + Sync) {
        let lane = |first: usize| {
            let ca = Pebble::start();
            let last = (first..500).step_by(LANES).find(|&step| !trial(&ca, step));
            assert!(
                last.is_some_and(|step| step > 10),
                "the crash hook stopped firing at step {last:?}"
            );
        };
        std::thread::scope(|scope| {
            for first in 1..=LANES {
                scope.spawn(move || lane(first));
            }
        });
    }

    fn crash_at(step: usize, host: &Host, args: &[&str]) -> bool {
        let output = Process::run(
            host.command(args)
                .env("CERTKEEPER_CRASH_AT", step.to_string()),
        );
        eprint!(
            "---- crash at step {step} in {}: {output}",
            host.path("").display()
        );
        let crashed = output.was_killed();
        if !crashed {
            output.expect_success();
        }
        crashed
    }
}

#[cfg(not(debug_assertions))]
#[test]
fn a_release_build_has_no_crash_hook() {
    let ca = Pebble::start();
    Process::run(
        Host::with_web(&ca)
            .command(&["renew"])
            .env("CERTKEEPER_CRASH_AT", "1"),
    )
    .expect_success();
}

/// The moments that no durable step marks: the CA has acted, and its answer has not arrived.
#[test]
fn before_each_answer_of_the_ca() {
    let ca = Pebble::start();
    for kind in [
        Kind::NewAccount,
        Kind::NewOrder,
        Kind::Authorization,
        Kind::Challenge,
        Kind::Finalize,
        Kind::Order,
        Kind::Certificate,
        Kind::RenewalInfo,
    ] {
        eprintln!("---- killed before the answer to {kind:?}");
        let scene = Scene::new(&ca);
        let gate = ca.proxy.hold_answers(kind);
        let mut renew = scene.host.spawn(&["renew"]);
        gate.wait_for_arrival();
        renew.kill();
        gate.open();
        scene.assert_pair_or_nothing();

        scene.host.renew();
        scene.assert_done(1);
    }
}

#[test]
fn a_daemon_killed_after_finalize_resumes_the_same_order_with_the_same_key() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    daemon.kill();
    gate.open();

    let _daemon = host.daemon();
    host.wait_for_revision("web", 1);

    let finalizations = ca.proxy.requests(Kind::Finalize);
    assert_eq!((ca.orders(), finalizations.len(), ca.issued()), (1, 1, 1));
    let der = finalizations[0].csr();
    let (_, csr) = X509CertificationRequest::from_der(&der).unwrap();
    assert_eq!(
        host.assert_issued_by("web", &ca).public_key(),
        csr.certification_request_info.subject_pki.raw
    );
}

#[test]
fn an_edit_between_crash_and_restart_wins() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    renew.kill();
    gate.open();

    host.configure(&ca, &certificate("web", &["other.test"]));
    host.renew();
    assert_eq!(host.assert_issued_by("web", &ca).names, ["other.test"]);
}

/// Release 0.1.0 gave an attempt at a local issuer an order, and kept it like one at a CA.
#[test]
fn an_attempt_that_has_an_order_at_a_local_issuer_ends_in_one_revision() {
    let host = Host::new();
    host.configure_local(&certificate("web", &["example.test"]));
    host.renew();
    let meta = host.read(host.state("certs/web/current/meta.json"));
    let meta: Value = serde_json::from_str(&meta).unwrap();
    let now = &meta["obtained_at"];
    let attempt = json!({
        "number": 1_u64 << 40,
        "revision": 2,
        "reason": "a renewal was forced",
        "opened_at": now,
        "request": meta["request"],
        "issuer": "local",
        "directory": "local:local",
        "endpoint": null,
        "early": 0,
        "order": { "url": "local:local", "account": "", "placed_at": now },
        "finalized_at": now,
    });
    let pending = host.state("certs/web/.next");
    fs::create_dir(&pending).unwrap();
    fs::write(pending.join("order.json"), attempt.to_string()).unwrap();
    fs::copy(host.file("web", "privkey.pem"), pending.join("privkey.pem")).unwrap();

    host.renew();
    host.renew();

    host.assert_matching_pair("web");
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
    assert!(!pending.exists());
}

/// A new host with one certificate and one service, and the CA's counts from before it came.
struct Scene<'a> {
    host: Host,
    ca: &'a Pebble,
    accounts: usize,
    orders: usize,
    issued: usize,
}

impl<'a> Scene<'a> {
    fn new(ca: &'a Pebble) -> Self {
        let host = Host::new();
        // A reload that a crash has orphaned may still be running beside the next one.
        let load = host.script(
            "load",
            "cp state/certs/web/cert.pem loading.$$\nmv loading.$$ loaded.pem",
        );
        let service = format!("services = 'app'\n[service.app]\ncommand = [{load:?}]");
        host.configure(ca, &(certificate("web", &["example.test"]) + &service));
        Self {
            host,
            ca,
            accounts: ca.accounts(),
            orders: ca.orders(),
            issued: ca.issued(),
        }
    }

    #[track_caller]
    fn assert_pair_or_nothing(&self) {
        let readable = |file: &&str| fs::read(self.host.file("web", file)).is_ok();
        if ["cert.pem", "chain.pem", "fullchain.pem", "privkey.pem"]
            .iter()
            .any(readable)
        {
            self.host.assert_matching_pair("web");
        }
    }

    #[track_caller]
    fn assert_done(&self, revision: usize) {
        let Self { host, ca, .. } = self;
        assert_eq!(ca.issued() - self.issued, revision, "issuances");
        assert_eq!(ca.accounts() - self.accounts, 1, "accounts");
        // One order may go unused: its URL was never stored, or it was validated while nobody
        // listened.
        assert!(
            ca.orders() - self.orders <= revision + 1,
            "{} orders",
            ca.orders() - self.orders
        );
        assert_eq!(host.assert_state("web", "ok")["revision"], revision);
        assert_eq!(
            host.assert_matching_pair("web"),
            Certificate::read(host.path("loaded.pem")),
            "the service's copy"
        );
    }
}
