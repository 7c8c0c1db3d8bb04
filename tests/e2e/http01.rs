//! HTTP-01: the built-in listener, a port that is taken, and webroots.

use std::fs;
use std::net::{Ipv6Addr, TcpListener};
use std::sync::mpsc;

use crate::harness::*;

#[test]
fn the_port_is_bound_only_while_a_challenge_is_pending() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    let mut daemon = host.daemon();
    host.status();
    assert!(!is_listening(ca.http_port));

    let gate = ca.proxy.hold(Kind::Challenge);
    host.configure(&ca, &certificate("web", &["example.test"]));
    daemon.signal(Signal::SIGHUP);
    gate.wait_for_arrival();
    assert!(is_listening(ca.http_port));
    gate.open();

    host.wait_for_revision("web", 1);
    daemon.wait_until("the port is free again", |_| !is_listening(ca.http_port));
    daemon.stop().expect_success();
}

#[test]
fn the_listener_answers_its_token_and_nothing_else() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let (sender, authorizations) = mpsc::channel();
    ca.proxy.once(Kind::Authorization, move |call| {
        let answer = call.forward();
        sender.send(answer.json()).unwrap();
        answer
    });
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();

    let authorization = authorizations.try_recv().unwrap();
    let mut challenges = authorization["challenges"].as_array().unwrap().iter();
    let token = challenges
        .find(|challenge| challenge["type"] == "http-01")
        .unwrap()["token"]
        .as_str()
        .unwrap();
    let get = |path: &str| http::get(loopback(ca.http_port), path).unwrap();
    let answer = get(&format!("/.well-known/acme-challenge/{token}"));
    assert_eq!(answer.status, 200);
    assert!(answer.text().starts_with(&format!("{token}.")));
    for path in [
        "/",
        "/.well-known/acme-challenge/",
        "/.well-known/acme-challenge/unknown",
        &format!("/{token}"),
    ] {
        assert_eq!(get(path).status, 404, "{path}");
    }

    gate.open();
    renew.wait().expect_success();
}

#[test]
fn both_address_families_validate() {
    let (ca, host) = (Pebble::start(), Host::new());
    ca.dns.use_ipv6("six.test");
    host.configure(
        &ca,
        &(listen_on_both(&ca) + &certificate("web", &["four.test", "six.test"])),
    );
    host.renew();
    host.assert_issued_by("web", &ca);

    // It was IPv6 that proved the name: with IPv4 alone, such a name fails.
    ca.dns.use_ipv6("six-again.test");
    host.configure(&ca, &certificate("web", &["six-again.test"]));
    host.run(&["renew"]).expect_code(1).expect_text("[::1]");
}

#[test]
fn a_taken_port_names_its_holder_and_the_ways_out_and_costs_no_order() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let mut nginx = nginx_on_the_port(&host, &ca);

    let output = host
        .run(&["renew"])
        .expect_code(1)
        .expect_text(&loopback(ca.http_port).to_string());
    output
        .expect_text("nginx")
        .expect_text("webroot")
        .expect_text("listen")
        .expect_text("before");
    host.assert_state("web", "failing");
    assert_eq!(ca.orders(), 0);

    nginx.process.stop();
    host.renew();
}

#[test]
fn a_port_taken_in_one_family_is_taken() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(
        &ca,
        &(listen_on_both(&ca) + &certificate("web", &["example.test"])),
    );
    let _holder = TcpListener::bind((Ipv6Addr::LOCALHOST, ca.http_port)).unwrap();

    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&format!("[::1]:{}", ca.http_port));
    assert_eq!(ca.orders(), 0);
}

#[test]
fn before_and_after_run_once_for_a_batch_and_ahead_of_the_reload() {
    let (ca, host) = (Pebble::start(), Host::new());
    let _nginx = nginx_on_the_port(&host, &ca);
    let reload = host.script("reload", "echo reload >> events");
    let certificates = ["a", "b", "c"]
        .map(|name| certificate(name, &[&format!("{name}.test")]) + "services = 'app'\n");
    host.configure(
        &ca,
        &(hooks(&host)
            + &certificates.concat()
            + &format!("[service.app]\ncommand = [{reload:?}]")),
    );
    host.renew();

    assert_eq!(
        host.lines("events"),
        ["before", "after, with 3 installed", "reload"]
    );
}

#[test]
fn before_and_after_do_not_run_when_the_port_is_free() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(
        &ca,
        &(hooks(&host) + &certificate("web", &["example.test"])),
    );
    host.renew();

    assert!(host.lines("events").is_empty());
}

#[test]
fn after_follows_a_failed_validation() {
    let (ca, host) = (Pebble::start(), Host::new());
    let _nginx = nginx_on_the_port(&host, &ca);
    ca.dns.servfail("example.test");
    host.configure(
        &ca,
        &(hooks(&host) + &certificate("web", &["example.test"])),
    );
    host.run(&["renew"]).expect_code(1);

    assert_eq!(host.lines("events"), ["before", "after, with 0 installed"]);
}

#[test]
fn after_follows_a_crash_even_while_the_ca_is_down() {
    let (ca, host) = (Pebble::start(), Host::new());
    let _nginx = nginx_on_the_port(&host, &ca);
    host.configure(
        &ca,
        &(hooks(&host) + &certificate("web", &["example.test"])),
    );
    let gate = ca.proxy.hold(Kind::Authorization);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    renew.kill();
    assert_eq!(host.lines("events"), ["before"]);

    ca.proxy.go_down();
    host.run(&["renew"]).expect_code(1);
    assert_eq!(host.lines("events"), ["before", "after, with 0 installed"]);
}

#[test]
fn after_follows_sigterm() {
    let (ca, host) = (Pebble::start(), Host::new());
    let _nginx = nginx_on_the_port(&host, &ca);
    host.configure(
        &ca,
        &(hooks(&host) + &certificate("web", &["example.test"])),
    );
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();

    daemon.stop().expect_success();
    assert_eq!(host.lines("events"), ["before", "after, with 0 installed"]);
}

#[test]
fn a_webroot_is_served_by_nginx_and_left_as_it_was() {
    let (ca, mut host) = (Pebble::start(), Host::new());
    let index = host.write("www/index.html", "hello");
    let _nginx = nginx_on_the_port(&host, &ca);
    // nginx's workers must be able to read the answers all the same.
    host.set_umask(0o077);
    ca.dns.servfail("broken.test");
    let config = "[http01]\nwebroot = 'www'\n".to_owned()
        + &certificate("web", &["example.test", "www.example.test"])
        + &certificate("broken", &["broken.test"]);
    host.configure(&ca, &config);

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("broken.test");

    host.assert_issued_by("web", &ca);
    assert_eq!(files_under(&host.path("www")), [index]);
}

#[test]
fn a_webroot_answer_is_withdrawn_after_a_crash() {
    let (ca, host) = (Pebble::start(), Host::new());
    fs::create_dir(host.path("www")).unwrap();
    let _nginx = nginx_on_the_port(&host, &ca);
    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "webroot = 'www'"),
    );
    let gate = ca.proxy.hold_answers(Kind::Challenge);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    renew.kill();
    gate.open();
    assert_eq!(files_under(&host.path("www")).len(), 1);

    host.renew();
    assert!(files_under(&host.path("www")).is_empty());
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

/// Holds the HTTP-01 port, and serves the host's `www` folder there.
fn nginx_on_the_port(host: &Host, ca: &Pebble) -> Nginx {
    let server = format!(
        "server {{ listen {}; root {:?}; }}",
        loopback(ca.http_port),
        host.path("www")
    );
    Nginx::start(host, ca.http_port, &server)
}

/// An `[http01]` section whose `before` stops that nginx. Both hooks write to `events`.
fn hooks(host: &Host) -> String {
    let stop = "echo before >> events\n\
                kill \"$(cat nginx/nginx.pid)\"\n\
                while [ -e nginx/nginx.pid ]; do sleep 0.05; done";
    let note = "echo \"after, with $(ls state/certs/*/current/cert.pem 2>/dev/null | wc -l) installed\" >> events";
    format!(
        "[http01]\nbefore = [{:?}]\nafter = [{:?}]\n",
        host.script("before", stop),
        host.script("after", note)
    )
}

fn listen_on_both(ca: &Pebble) -> String {
    format!(
        "[http01]\nlisten = ['127.0.0.1:{0}', '[::1]:{0}']\n",
        ca.http_port
    )
}
