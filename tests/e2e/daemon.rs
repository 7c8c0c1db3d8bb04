//! `run`: renewing unattended, signals, edits, and commands beside it.

use std::collections::BTreeSet;

use crate::harness::*;

#[test]
fn nginx_serves_three_revisions_in_a_row() {
    let ca = Pebble::short_lived(30);
    let host = Host::with_web(&ca);
    let port = free_port();
    host.renew();
    let nginx = Nginx::serve(&host, port, "web");
    let config = certificate("web", &["example.test"])
        + "services = 'nginx'\n"
        + &nginx.service_section("nginx");
    host.configure(&ca, &config);
    let mut daemon = host.daemon();

    let root = ca.root();
    let mut serials = BTreeSet::new();
    daemon.wait_until("nginx has served three certificates", |_| {
        serials.insert(
            served_and_trusted(port, "example.test", &root)
                .expect("a handshake failed")
                .serial,
        );
        serials.len() == 3
    });

    host.wait_for_revision("web", 3);
    daemon.stop().expect_success();
    assert_eq!((ca.issued(), host.revision("web")), (3, 3));
}

#[test]
fn sighup_issues_what_is_new_or_changed_and_leaves_the_rest() {
    let ca = Pebble::start();
    let host = Host::new();
    let unchanged = "watch = false\n".to_owned() + &certificate("same", &["same.test"]);
    host.configure(
        &ca,
        &(unchanged.clone() + &certificate("changed", &["old.test"])),
    );
    let mut daemon = host.daemon();
    host.wait_for_revision("same", 1);
    host.wait_for_revision("changed", 1);

    host.configure(&ca, &(unchanged + &certificate("changed", &["new.test"])));
    host.write("conf.d/added.toml", certificate("added", &["added.test"]));
    daemon.signal(Signal::SIGHUP);
    host.wait_for_revision("changed", 2);
    host.wait_for_revision("added", 1);

    assert_eq!(host.leaf("changed").names, ["new.test"]);
    assert_eq!((host.revision("same"), ca.orders()), (1, 4));
    daemon.stop().expect_success();
}

#[test]
fn an_edit_is_noticed_without_a_signal() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);

    host.write("conf.d/added.toml", certificate("added", &["added.test"]));
    daemon.wait_until("the new certificate is there", |_| {
        host.revision("added") == 1
    });
}

#[test]
fn after_a_bad_edit_the_last_good_config_goes_on_renewing() {
    let ca = Pebble::short_lived(10);
    let host = Host::new();
    let good = "watch = false\n".to_owned() + &certificate("web", &["example.test"]);
    host.configure(&ca, &good);
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);

    host.configure(&ca, &(good.clone() + "key_tpye = 'rsa-2048'"));
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_log("key_tpye");
    let revision = host.revision("web");
    daemon.wait_until("it has renewed again", |_| host.revision("web") > revision);
    host.run(&["status"]).expect_code(1).expect_text("key_tpye");
    assert_eq!(host.status()["healthy"], false);

    host.configure(&ca, &good);
    daemon.signal(Signal::SIGHUP);
    wait_until("all is healthy again", || host.status()["healthy"] == true);
}

#[test]
fn sigterm_stops_it_in_mid_order_and_the_next_start_goes_on() {
    let ca = Pebble::start();
    let host = Host::new();
    // Longer than the harness waits, so only a stop that does not wait for the CA can pass.
    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "[issuer.pebble]\ntimeout = '5m'"),
    );
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();

    daemon.stop().expect_success();
    gate.open();
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);

    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
    daemon.signal(Signal::SIGINT);
    daemon.wait().expect_success();
}

#[test]
fn renew_and_status_work_beside_it() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &("watch = false\n".to_owned() + &certificate("web", &["example.test"])),
    );
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    // Reading does not wait for the order.
    host.assert_state("web", "pending");
    gate.open();

    host.renew();
    host.force("web").expect_success();
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);

    // `renew` has the config read again, and reports the daemon's failures as its own.
    ca.dns.servfail("broken.test");
    host.write(
        "conf.d/broken.toml",
        certificate("broken", &["broken.test"]),
    );
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("could not resolve");
    host.run(&["renew", "web"]).expect_success();

    assert_eq!(ca.issued(), 2);
    daemon.stop().expect_success();
}

#[test]
fn a_renewal_under_way_is_healthy() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut renew = host.spawn(&["renew", "--force", "web"]);
    gate.wait_for_arrival();

    assert_eq!(host.assert_state("web", "renewing")["revision"], 1);
    assert_eq!(host.status()["healthy"], true);
    gate.open();
    renew.wait().expect_success();
}

#[test]
fn a_second_daemon_is_refused() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);

    assert!(!host.run(&["run"]).expect_text("already").status.success());
    host.force("web").expect_success();
    daemon.stop().expect_success();
}

#[test]
fn it_waits_for_a_one_shot_and_then_takes_over() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    let mut daemon = host.spawn(&["run"]);
    host.status();
    gate.open();
    renew.wait().expect_success();

    host.write("conf.d/added.toml", certificate("added", &["added.test"]));
    daemon.wait_until("the daemon is at work", |_| host.revision("added") == 1);
    assert_eq!(ca.issued(), 2);
}

#[test]
fn it_rides_out_an_outage_of_the_ca() {
    let ca = Pebble::short_lived(12);
    let host = Host::with_web(&ca);
    host.renew();
    ca.proxy.go_down();
    let _daemon = host.daemon();

    let entry = host.wait_for_state("web", "expired");
    assert_eq!(entry["severity"], "critical");
    ca.proxy.come_back();
    host.wait_for_revision("web", 2);
}
