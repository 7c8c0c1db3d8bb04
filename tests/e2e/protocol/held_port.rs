//! HTTP-01 with the port held: `redirect` and `stateless`.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::KeyPair;

use super::web;
use crate::harness::*;

const CHALLENGES: &str = "/.well-known/acme-challenge/";

#[test]
fn redirect_sends_all_but_the_challenges_to_https_until_it_is_turned_off() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &(web() + "[http01]\nredirect = true"));
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);
    host.assert_issued_by("web", &ca);

    for (method, status) in [("GET", 301), ("HEAD", 301), ("POST", 308)] {
        let answer = Request::new(method, "/shop?page=2", "example.test:80")
            .send_to(loopback(ca.http_port))
            .unwrap();
        assert_eq!(
            (answer.status, answer.headers.get("Location")),
            (status, Some("https://example.test/shop?page=2"))
        );
    }
    let answer = Request::new("GET", "/", "not a host")
        .send_to(loopback(ca.http_port))
        .unwrap();
    assert_eq!((answer.status, answer.headers.get("Location")), (404, None));

    host.configure(&ca, &web());
    daemon.signal(Signal::SIGHUP);
    daemon.wait_until("the port is free", |_| !is_listening(ca.http_port));
}

#[test]
fn stateless_answers_well_formed_tokens_only() {
    let (ca, key) = (
        Pebble::start(),
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    let node = Node::start(&ca, &key);

    let answer = node.ask("Any-token_0");
    assert_eq!(
        (answer.status, answer.text().trim()),
        (200, &*format!("Any-token_0.{}", thumbprint(&key)))
    );
    for token in ["", "a.b", "a/b", "a%20b", "%3Cb%3E", "a=", &"a".repeat(256)] {
        let answer = node.ask(token);
        assert_eq!(answer.status, 404, "{token}");
        assert!(
            token.is_empty() || !answer.text().contains(token),
            "{token} was echoed"
        );
    }
}

#[test]
fn stateless_follows_a_rotated_account_key() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &(web() + "[http01]\nstateless = true"));
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);
    let ask = || {
        http::get(loopback(ca.http_port), &format!("{CHALLENGES}token"))
            .unwrap()
            .text()
    };
    let before = ask();
    assert!(before.starts_with("token."), "{before}");

    host.run(&["account", "rotate-key", "pebble"])
        .expect_success();
    daemon.wait_until("the answer is for the new key", |_| {
        ask() != before && ask().starts_with("token.")
    });
}

#[test]
fn two_hosts_behind_haproxy_validate_though_each_request_lands_on_the_other() {
    let (ca, key) = (
        Pebble::start(),
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    let mut nodes = [Node::start(&ca, &key), Node::start(&ca, &key)];

    for (own, other) in [(0, 1), (1, 0)] {
        let mut haproxy = balancer(&nodes[own].host, ca.http_port, &[nodes[other].port]);
        nodes[own].declare(&ca, &format!("node{own}.test"), 1);
        haproxy.wait_for_log(&format!("port{} 200", nodes[other].port));
    }

    // Pebble asks three times for each validation, so these reach both hosts.
    let _haproxy = balancer(
        &nodes[0].host,
        ca.http_port,
        &nodes.each_ref().map(|node| node.port),
    );
    for node in &mut nodes {
        node.declare(&ca, "example.test", 2);
    }
    assert_eq!(
        (ca.accounts(), ca.issued(), ca.failed_validations()),
        (1, 4, 0)
    );
}

/// A daemon that answers for a shared account, on a port of its own.
struct Node {
    daemon: Process,
    host: Host,
    port: u16,
}

impl Node {
    fn start(ca: &Pebble, key: &KeyPair) -> Self {
        let (host, port) = (Host::new(), free_port());
        host.write("account.pem", key.serialize_pem());
        host.configure(ca, &Self::config(port));
        let mut daemon = host.daemon();
        let answers = || {
            http::get(loopback(port), &format!("{CHALLENGES}token"))
                .is_ok_and(|answer| answer.status == 200)
        };
        daemon.wait_until("it answers for the account", |_| answers());
        Self { daemon, host, port }
    }

    fn declare(&mut self, ca: &Pebble, name: &str, revision: u64) {
        self.host.configure(
            ca,
            &(Self::config(self.port) + &certificate("web", &[name])),
        );
        self.daemon.signal(Signal::SIGHUP);
        self.host.wait_for_revision("web", revision);
        assert_eq!(self.host.assert_issued_by("web", ca).names, [name]);
    }

    fn ask(&self, token: &str) -> Answer {
        http::get(loopback(self.port), &format!("{CHALLENGES}{token}")).unwrap()
    }

    fn config(port: u16) -> String {
        format!(
            "[http01]\nlisten = '{}'\nstateless = true\n[issuer.pebble]\naccount_key_file = 'account.pem'\n",
            loopback(port)
        )
    }
}

/// Logs the server and the status of each request.
fn balancer(host: &Host, port: u16, backends: &[u16]) -> Process {
    let servers: String = backends
        .iter()
        .map(|&port| format!("  server port{port} {}\n", loopback(port)))
        .collect();
    let config = format!(
        "global\n  maxconn 50\n  nbthread 1\n  log stdout format raw local0\n\
         listen http\n  mode http\n  bind {}\n  balance roundrobin\n  log global\n  log-format '%s %ST'\n  \
         timeout connect 60s\n  timeout client 60s\n  timeout server 60s\n{servers}",
        loopback(port)
    );
    let mut haproxy = Process::spawn(
        command("haproxy")
            .args(["-db", "-f"])
            .arg(host.write("haproxy.cfg", config)),
    );
    haproxy.wait_for_port(port);
    haproxy
}

/// RFC 7638.
fn thumbprint(key: &KeyPair) -> String {
    let (x, y) = key.public_key_raw()[1..].split_at(32);
    let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
    let jwk = format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#);
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, jwk.as_bytes()))
}
