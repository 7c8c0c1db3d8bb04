//! Sections leave the config in the middle of an order that uses the listener, a webroot and DNS at once.

use std::collections::BTreeSet;
use std::fs;

use super::scene::*;
use crate::harness::*;

/// Each is a file in `conf.d/`. The DNS section goes with the last to be taken out.
const ALL: &[&str] = &["certificate", "issuer", "service"];

#[test]
fn with_the_daemon_running_and_the_ca_up() {
    in_every_order_and_at_every_point(Circumstances {
        daemon_runs: true,
        ca_is_up: true,
    });
}

#[test]
fn with_the_daemon_running_and_the_ca_down() {
    in_every_order_and_at_every_point(Circumstances {
        daemon_runs: true,
        ca_is_up: false,
    });
}

#[test]
fn with_the_daemon_stopped_and_the_ca_up() {
    in_every_order_and_at_every_point(Circumstances {
        daemon_runs: false,
        ca_is_up: true,
    });
}

#[test]
fn with_the_daemon_stopped_and_the_ca_down() {
    in_every_order_and_at_every_point(Circumstances {
        daemon_runs: false,
        ca_is_up: false,
    });
}

#[test]
fn a_renewal_that_is_cut_short_leaves_the_current_revision_and_can_be_put_back() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let _daemon = host.daemon();
    host.wait_for_revision("web", 1);
    let renamed = certificate("web", &["other.test"]);
    ca.proxy.on(Kind::Challenge, |_| Reply::Hang);
    let challenges = ca.proxy.count(Kind::Challenge);
    host.configure(&ca, &renamed);
    wait_until("the order is under way", || {
        ca.proxy.count(Kind::Challenge) > challenges
    });

    host.configure(&ca, "");
    host.wait_for_state("web", "retired");
    wait_until("the listener is closed", || !is_listening(ca.http_port));
    assert_eq!(host.assert_issued_by("web", &ca).names, [NAME]);

    ca.proxy.clear();
    host.configure(&ca, &renamed);
    host.wait_for_revision("web", 2);
    assert_eq!(
        (host.leaf("web").names, ca.issued()),
        (vec!["other.test".to_owned()], 2)
    );
}

#[derive(Clone, Copy)]
struct Circumstances {
    daemon_runs: bool,
    ca_is_up: bool,
}

fn in_every_order_and_at_every_point(circumstances: Circumstances) {
    let ca = Pebble::start();
    for [first, second, third] in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        trial(
            &ca,
            circumstances,
            Kind::Challenge,
            &[&[ALL[first]], &[ALL[second]], &[ALL[third], "dns"]],
        );
    }
    for point in [
        Kind::NewOrder,
        Kind::Authorization,
        Kind::Challenge,
        Kind::Finalize,
        Kind::Certificate,
    ] {
        trial(&ca, circumstances, point, &[&[ALL, &["dns"]].concat()]);
    }
}

/// Stalls an order at its first request of the kind `point`, then takes out the files of each edit.
fn trial(
    ca: &Pebble,
    Circumstances {
        daemon_runs,
        ca_is_up,
    }: Circumstances,
    point: Kind,
    edits: &[&[&str]],
) {
    eprintln!("==== at {point:?}, taking out {edits:?}");
    // Pebble validates at one port, which a web server for the webroot could not share with the listener.
    let is_validated = matches!(point, Kind::Finalize | Kind::Certificate);
    let host = host_with_sections(
        ca,
        if is_validated {
            ""
        } else {
            "webroots = { 'shop.test' = '../www' }"
        },
    );
    ca.proxy.clear();
    ca.proxy.come_back();
    // No challenge may get through, so that every authorization stays pending.
    ca.proxy.times(
        if point == Kind::Challenge {
            usize::MAX
        } else {
            1
        },
        point,
        |_| Reply::Hang,
    );
    let (arrivals, deactivated_before) = (ca.proxy.count(point), deactivated(ca));
    let mut daemon = host.daemon();
    daemon.wait_until("the order has come that far", |_| {
        ca.proxy.count(point) > arrivals
    });
    if point == Kind::Challenge {
        let is_published =
            || is_listening(ca.http_port) && webroot_is_used(&host) && dns_records(&host) == 1;
        daemon.wait_until("all three answers are published", |_| is_published());
    }
    let orders = ca.orders();
    if !daemon_runs {
        daemon.kill();
    }
    if !ca_is_up {
        ca.proxy.go_down();
    }

    for files in edits {
        for file in *files {
            delete(&host, format!("conf.d/{file}.toml"));
        }
        // With the daemon, this also shows that no command waits for what is gone.
        let code = host.run(&["renew"]).status.code();
        assert!(matches!(code, Some(0 | 1)));
        let is_withdrawn =
            || !is_listening(ca.http_port) && !webroot_is_used(&host) && dns_records(&host) == 0;
        if daemon_runs {
            daemon.wait_until("every answer is withdrawn", |_| is_withdrawn());
        }
        assert!(is_withdrawn(), "an answer is still published");
    }

    if ca_is_up && matches!(point, Kind::Authorization | Kind::Challenge) {
        if daemon_runs {
            daemon.wait_until("the authorizations are deactivated", |_| {
                deactivated(ca) == deactivated_before + 3
            });
        }
        assert_eq!(
            deactivated(ca) - deactivated_before,
            3,
            "deactivated authorizations"
        );
    }
    host.run(&["prune"]).expect_success();
    assert_gone(&host, "web");
    assert_eq!(leftovers(&host), Vec::<serde_json::Value>::new());
    assert_eq!((ca.orders(), host.reloads("app").len()), (orders, 0));
    assert_eq!(daemon.is_running(), daemon_runs);
}

fn host_with_sections(ca: &Pebble, webroots: &str) -> Host {
    let host = Host::new();
    fs::create_dir(host.path("www")).unwrap();
    host.write(
        "config.toml",
        format!(
            "state_dir = 'state'\n[http01]\nlisten = '{}'\n",
            loopback(ca.http_port)
        ),
    );
    let ways = format!("challenge = 'http-01'\ndns = 'hook'\n{webroots}");
    let names = certificate("web", &[NAME, "shop.test", "*.wild.test"]);
    host.write(
        "conf.d/certificate.toml",
        format!("{names}issuer = 'pebble'\nservices = 'app'\n{ways}"),
    );
    // Longer than the tests' patience: a request that hangs has to be given up, not waited out.
    host.write(
        "conf.d/issuer.toml",
        ca.issuer_section("pebble") + "timeout = '10m'\n",
    );
    host.write("conf.d/service.toml", host.recording_service("app"));
    host.write("conf.d/dns.toml", dns_section(&host, ca));
    host
}

fn webroot_is_used(host: &Host) -> bool {
    exists(host, "www/.well-known")
}

/// How many authorizations the CA was asked to deactivate (RFC 8555, section 7.5.2).
fn deactivated(ca: &Pebble) -> usize {
    let requests = ca.proxy.requests(Kind::Authorization);
    let deactivations = requests
        .iter()
        .filter(|request| request.payload()["status"] == "deactivated");
    deactivations
        .map(|request| &request.path)
        .collect::<BTreeSet<_>>()
        .len()
}
