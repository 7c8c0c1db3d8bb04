//! Names, ports, and the test token.

use std::fs;

use super::scene::*;
use crate::harness::*;

#[test]
fn a_sound_host_passes_and_nothing_is_changed() {
    isolated(|| {
        let (ca, mut host) = (Pebble::start(), Host::new());
        let mail = certificate("mail", &["mail.test", "127.0.0.1"]) + "challenge = 'tls-alpn-01'\n";
        let service = host.recording_service("app");
        host.configure(
            &ca,
            &format!(
                "tlsalpn01.listen = '0.0.0.0:443'\n{ON_PORT_80}{service}{mail}{}services = 'app'",
                web()
            ),
        );
        host.launcher
            .env
            .push(("http_proxy".into(), "http://127.0.0.1:9".into()));
        let before = files_under(&host.path(""));

        doctor(&host, &ca)
            .expect_no_problem()
            .expect("web", "http-01", "ok", &["example.test at 127.0.0.1:80"])
            .expect("mail", "tls-alpn-01", "ok", &["mail.test at 127.0.0.1:443"])
            .expect("web", "outside", "unknown", &["firewall"])
            .expect("pebble", "clock", "ok", &[]);
        let text = host
            .run(&["doctor", "--resolver", &ca.dns.address.to_string()])
            .expect_success();

        text.expect_text("unknown  mail, web: outside:")
            .expect_text("checks passed");
        assert_eq!(files_under(&host.path("")), before);
        assert!(!host.path("state").exists());
        assert_eq!(
            (ca.proxy.count(Kind::Any), ca.proxy.count(Kind::Directory)),
            (2, 2)
        );
    });
}

#[test]
fn names_that_do_not_resolve_or_lead_elsewhere_are_found() {
    isolated(|| {
        let (ca, host) = (Pebble::start(), Host::new());
        let names = ["broken.test", "six.test", "fine.test"]
            .map(|name| certificate(name, &[name]))
            .concat();
        host.configure(&ca, &format!("{ON_PORT_80}{names}"));
        ca.dns.servfail("broken.test");
        ca.dns.use_ipv6("six.test");
        doctor(&host, &ca)
            .expect(
                "broken.test",
                "resolve",
                "error",
                &["does not resolve", "SERVFAIL"],
            )
            .expect("six.test", "ipv6", "error", &["AAAA record ::1"])
            .expect("fine.test", "http-01", "ok", &[]);

        host.configure(
            &ca,
            &format!(
                "{ON_PORT_80}{}{}",
                web(),
                certificate("listed", &["hosts-only.test"])
            ),
        );
        doctor_with(&host, &[])
            .expect("web", "resolve", "error", &["does not resolve"])
            .expect("listed", "resolve", "unknown", &["/etc/hosts"])
            .expect("listed", "http-01", "ok", &[]);
    });
}

#[test]
fn a_taken_port_names_its_holder_unless_before_frees_it() {
    isolated(|| {
        let (ca, host) = (Pebble::start(), Host::new());
        let server = nginx(&host, "server { listen 80; }");
        let stop = host.script("stop", "touch stopped");
        let polite = certificate("polite", &["polite.test"])
            + &format!("before = [{stop:?}]\nafter = ['./missing']\n");
        host.configure(&ca, &format!("{ON_PORT_80}{}{polite}", web()));

        doctor(&host, &ca)
            .expect(
                "web",
                "port",
                "error",
                &[&format!("nginx (pid {})", server.id()), "webroot"],
            )
            .expect("polite", "port", "ok", &["nginx", "`before`"])
            .expect("polite", "http-01", "unknown", &["`before`"])
            .expect("polite", "command", "error", &["`after`", "missing"]);

        assert!(!host.path("stopped").exists());
    });
}

#[test]
fn the_daemon_may_hold_the_port() {
    isolated(|| {
        let ca = Pebble::with(PebbleOptions {
            http_port: Some(80),
            ..Default::default()
        });
        for (key, words) in [
            ("redirect", "leads to a certkeeper listener"),
            ("stateless", "came back"),
        ] {
            let host = Host::new();
            host.configure(&ca, &format!("{ON_PORT_80}{key} = true\n{}", web()));
            let mut daemon = host.daemon();
            host.wait_for_state("web", "ok");

            doctor(&host, &ca)
                .expect_no_problem()
                .expect("web", "port", "ok", &["the running certkeeper"])
                .expect("web", "http-01", "ok", &[words]);

            daemon.stop().expect_success();
        }
    });
}

#[test]
fn the_token_is_followed_through_a_web_server() {
    isolated(|| {
        let (ca, host) = (Pebble::start(), Host::new());
        let (root, other) = (host.path("www"), host.path("other"));
        [&root, &other]
            .into_iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        let (chain, key) = TestCa::generate().issue(&["untrusted.test"]);
        let (chain, key) = (host.write("tls.pem", chain), host.write("tls.key", key));
        let site = |name: &str, rules: &str| {
            format!("server {{ listen 80; server_name {name}.test; {rules} }}\n")
        };
        let servers = [
            site("default", &format!("root {root:?};")),
            site("secure", "return 301 https://www.test$request_uri;"),
            site("home", "return 302 https://www.test/;"),
            site("loop", "return 302 $request_uri;"),
            site("app", "return 200 'hello\x1b[2J';"),
            site(
                "proxied",
                &format!(
                    "location / {{ proxy_pass http://127.0.0.1:{}; }}",
                    ca.http_port
                ),
            ),
            format!(
                "server {{ listen 443 ssl; ssl_certificate {chain:?}; ssl_certificate_key {key:?}; \
                 root {root:?}; }}"
            ),
        ];
        let _server = nginx(&host, &servers.concat());
        let with = |name: &str, webroot: &str| {
            certificate(name, &[&format!("{name}.test")]) + &format!("webroot = {webroot}\n")
        };
        let served = ["right", "secure", "home", "loop", "app"]
            .map(|name| with(name, "'www'"))
            .concat();
        let others = [
            with("wrong", "'other'"),
            with("gone", "'gone'"),
            with("proxied", "false"),
            with("direct", "false"),
        ];
        host.configure(&ca, &(served + &others.concat()));

        doctor(&host, &ca)
            .expect("right", "http-01", "ok", &[])
            .expect("secure", "http-01", "ok", &[])
            .expect("proxied", "http-01", "ok", &[])
            .expect(
                "home",
                "http-01",
                "error",
                &["redirects to https://www.test/", "exempt"],
            )
            .expect("loop", "http-01", "error", &["loop"])
            .expect("app", "http-01", "error", &["hello\\u{1b}"])
            .expect("wrong", "http-01", "error", &["404", "nginx", "`webroot`"])
            .expect("gone", "webroot", "error", &["does not exist"])
            .expect(
                "direct",
                "http-01",
                "error",
                &["404", &format!("to 127.0.0.1:{}", ca.http_port)],
            );

        assert_eq!(
            [root, other].map(|folder| fs::read_dir(folder).unwrap().count()),
            [0, 0]
        );
    });
}

#[test]
fn a_listener_that_nothing_forwards_to_is_in_doubt() {
    isolated(|| {
        let ca = Pebble::start();
        let answers = format!("the listener itself answers at 127.0.0.1:{}", ca.http_port);
        doctor(&Host::with_web(&ca), &ca).expect(
            "web",
            "http-01",
            "warning",
            &["nothing listens", &answers, "NAT"],
        );
    });
}
