//! A CA that does not answer properly at all.

use crate::harness::*;

#[test]
fn it_hangs() {
    fails_and_recovers(|_| Reply::Hang);
}

#[test]
fn it_trickles() {
    fails_and_recovers(|_| Reply::Trickle);
}

#[test]
fn it_resets() {
    fails_and_recovers(|_| Reply::Reset);
}

#[test]
fn it_sends_an_endless_body() {
    fails_and_recovers(|_| Reply::Endless);
}

#[test]
fn it_answers_5xx() {
    let error = fails_and_recovers(|_| {
        Answer::problem(500, "serverInternal", "the database is on fire").into()
    });
    assert!(error.contains("the database is on fire"), "{error}");
}

#[test]
fn it_answers_with_an_html_error() {
    let error =
        fails_and_recovers(|_| Answer::new(502, "text/html", "<h1>Bad Gateway</h1>").into());
    assert!(
        error.contains("502") && error.contains("Bad Gateway"),
        "{error}"
    );
}

#[test]
fn it_answers_200_with_html() {
    let error = fails_and_recovers(|_| {
        Answer::new(200, "text/html", "<h1>Log in to the hotel's network</h1>").into()
    });
    assert!(error.contains("hotel"), "{error}");
}

#[test]
fn its_words_reach_the_terminal_as_plain_text() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let detail = format!("refused\x1b[2J\nforged line{}", "!".repeat(50_000));
    ca.proxy.on(Kind::NewOrder, move |_| {
        Answer::problem(400, "rejectedIdentifier", &detail)
    });

    for command in ["renew", "status"] {
        let text = host
            .run(&[command])
            .expect_code(1)
            .expect_text("refused")
            .text();
        assert!(!text.contains('\x1b') && !text.contains("\nforged") && text.len() < 20_000);
    }
}

#[test]
fn it_rejects_every_nonce() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(400, "badNonce", "that nonce is stale")
    });
    host.run(&["renew"]).expect_code(1).expect_text("nonce");

    ca.proxy.clear();
    host.renew();
}

#[test]
fn one_that_hangs_holds_up_no_other() {
    let stuck = Pebble::start();
    let ca = Pebble::with(PebbleOptions {
        http_port: Some(stuck.http_port),
        ..Default::default()
    });
    stuck.proxy.on(Kind::Any, |_| Reply::Hang);
    let host = Host::new();
    let waiting = (0..30)
        .map(|n| certificate(&format!("a{n}"), &[&format!("a{n}.test")]) + "issuer = 'stuck'\n");
    let config = stuck.issuer_section("stuck")
        + "timeout = '5m'\n"
        + &waiting.collect::<String>()
        + &(certificate("web", &["example.test"]) + "issuer = 'pebble'");
    host.configure(&ca, &config);

    let _daemon = host.daemon();
    host.wait_for_revision("web", 1);
}

/// While every request meets the fault, a renewal fails and harms nothing. Once only a single
/// request does, the renewal goes through. Returns the error that `status` showed.
fn fails_and_recovers(fault: fn(&Call) -> Reply) -> String {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let set_timeout = |timeout: &str| {
        host.configure(
            &ca,
            &(certificate("web", &["example.test"])
                + &format!("[issuer.pebble]\ntimeout = '{timeout}'")),
        );
    };
    host.renew();
    let leaf = host.leaf("web");

    set_timeout("2s");
    ca.proxy.on(Kind::Any, fault);
    host.force("web").expect_code(1).expect_text("web");
    assert_eq!(host.assert_matching_pair("web"), leaf);
    let entry = host.assert_state("web", "failing");
    assert_eq!(entry["severity"], "warning");

    set_timeout("4s");
    ca.proxy.clear();
    ca.proxy.once(Kind::Authorization, fault);
    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!(
        (ca.accounts(), ca.issued(), host.revision("web")),
        (1, 2, 2)
    );
    entry["error"].as_str().unwrap().to_owned()
}
