//! The release before and this one, on one state and in one fleet.

mod fleet_fixture;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::json;

use crate::ansible::play;
use crate::etcd::{Etcd, Release};
use crate::harness::*;
use crate::package::{PACKAGES, Packages};
use crate::scene::*;
use crate::system::System;

#[test]
fn the_daemon_and_renew_go_on_from_its_state_and_nginx_serves_the_next_revision() {
    let ca = Pebble::start();
    let port = free_port();
    let mut host = Host::new();
    host.launcher.binary = Some(previous_binary());
    host.configure(&ca, WEB);
    host.renew();

    let nginx = Nginx::serve(&host, port, "web");
    let delivery = format!(
        "services = 'nginx'\nverify = '127.0.0.1:{port}'\ndeploy_hook = 'echo ran >> hooks'\n\
         output = [{{ path = 'web.pem', format = 'combined' }}]\n{}",
        nginx.service_section("nginx")
    );
    host.configure(&ca, &format!("{WEB}{delivery}"));
    host.force("web").expect_success();
    let work_done = |host: &Host| {
        let output = fs::metadata(host.path("web.pem")).unwrap();
        let written = (output.ino(), output.ctime(), output.ctime_nsec());
        (ca.orders(), nginx.reloads(), host.lines("hooks"), written)
    };
    let before = work_done(&host);

    host.launcher.binary = None;
    let mut daemon = host.daemon();
    host.renew();
    host.assert_state("web", "ok");
    daemon.stop().expect_success();
    host.renew();
    assert_eq!(work_done(&host), before);

    let served = || served_and_trusted(port, "example.test", &ca.root()).unwrap();
    host.force("web").expect_success();
    assert_eq!(served(), host.leaf("web"));

    let _daemon = host.daemon();
    host.force("web").expect_success();
    assert_eq!(served(), host.leaf("web"));
    assert_eq!((host.revision("web"), ca.issued()), (4, 4));
}

#[test]
fn it_refuses_an_upgraded_state_and_leaves_it_untouched() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    host.renew();
    let contents = |host: &Host| -> Vec<_> {
        let files = files_under(&host.state(""));
        files.iter().map(|file| fs::read(file).ok()).collect()
    };
    let before = contents(&host);

    host.launcher.binary = Some(previous_binary());
    for command in [&["renew", "--force", "web"][..], &["run"], &["status"]] {
        let refused = host.run(command).expect_text("format 2");
        assert!(!refused.status.success(), "{refused}");
    }

    assert!(contents(&host) == before, "the state has changed");
    assert_eq!(ca.orders(), 1);
}

#[test]
fn a_command_and_a_daemon_of_different_releases_do_nothing_and_say_why() {
    // The release before reads the state's format first, and stops there.
    for (daemon, command, message) in [
        (Some(previous_binary()), None, "restart the daemon"),
        (
            None,
            Some(previous_binary()),
            "written by a newer certkeeper",
        ),
    ] {
        let ca = Pebble::start();
        let mut host = Host::with_web(&ca);
        host.launcher.binary = daemon;
        let _daemon = host.daemon();
        host.wait_for_state("web", "ok");

        host.launcher.binary = command;
        for command in [
            &["revoke", "web"][..],
            &["renew", "--force", "web"],
            &["wait", "--current", "web"],
        ] {
            host.run(command).expect_code(1).expect_text(message);
        }

        assert_eq!(ca.orders(), 1);
        assert_eq!(ca.certificate_status(&host.leaf("web"))["Status"], "Valid");
    }
}

#[test]
fn a_fleet_is_upgraded_one_host_at_a_time_with_no_order() {
    let ca = Pebble::start();
    let etcd = Etcd::start(Release::Newer, 1);
    let mut members: [_; 3] = Member::several(&ca, &etcd, WEB);
    for member in &mut members {
        member.host.launcher.binary = Some(previous_binary());
    }
    let _haproxy = balancer(&ca, &members, Balancing::Blind);
    // Until all three run, the balancer would send the CA to one that does not.
    let new_order = ca.proxy.hold(Kind::NewOrder);
    let mut daemons = members.each_ref().map(Member::join);
    drop(new_order);
    let mut issued = 1;
    wait_for_all(&ca, &members, issued);

    for index in 0..members.len() {
        daemons[index].stop().expect_success();
        members[index].host.launcher.binary = None;
        daemons[index] = members[index].join();
        members[index].renew();
        wait_for_all(&ca, &members, issued);
        assert_eq!(ca.orders(), issued);

        // Whichever release orders, the other answers its challenges and takes its certificate.
        for member in &members {
            member.force("web").expect_success();
            issued += 1;
            wait_for_all(&ca, &members, issued);
        }
    }

    assert_eq!((ca.orders(), ca.accounts()), (issued, 1));
    wait_until("no host lags", || {
        members[0].run(&["fleet"]).status.success()
    });
}

#[test]
fn each_release_hears_of_the_others_revocations() {
    let ca = Pebble::start();
    let etcd = Etcd::start(Release::Newer, 1);
    let mut members: [_; 2] = Member::several(&ca, &etcd, &format!("{WEB}reuse_key = true"));
    members[0].host.launcher.binary = Some(previous_binary());
    let _haproxy = balancer(&ca, &members, Balancing::Retrying);
    let _daemons = members.each_ref().map(Member::join);
    let mut issued = 1;

    for [revoker, other] in [[&members[0], &members[1]], [&members[1], &members[0]]] {
        let leaked = wait_for_all(&ca, &members, issued).public_key();
        ca.proxy.on(Kind::NewOrder, |_| {
            Answer::problem(403, "rejectedIdentifier", "not today")
        });
        revoker
            .run(&["revoke", "web", "--reason", "key-compromise"])
            .expect_code(1);
        wait_until("the other host has heard", || {
            let history = other.spawn(&["history", "web"]).wait().text();
            history.contains(&format!("revoked revision {issued} (as another host"))
        });

        ca.proxy.clear();
        other.renew();
        issued += 1;
        assert_ne!(wait_for_all(&ca, &members, issued).public_key(), leaked);
        other.run(&["rollback", "web"]).expect_code(1);
    }
}

#[test]
fn the_role_replaces_the_package_of_the_release_before() {
    let system = System::new();
    let previous = Packages::of(&previous_binary(), "previous-packages");
    let mut variables = json!({
        "certkeeper_package": previous.deb,
        "certkeeper_config": "issuer.local.kind = 'local'\ncertificate.web.names = 'example.test'\n",
    });
    play(&system, &variables).expect_success();
    let key = || fs::read(system.path("/var/lib/certkeeper/certs/web/privkey.pem")).unwrap();
    let before = key();

    variables["certkeeper_package"] = PACKAGES.deb.as_str().into();
    play(&system, &variables).expect_success();

    system
        .run("certkeeper --version")
        .expect_text(env!("CARGO_PKG_VERSION"));
    system.run("certkeeper renew").expect_success();
    assert_eq!(key(), before);
}

/// The binary of the release before, which `tests/release/run` builds.
fn previous_binary() -> PathBuf {
    env::var_os("CERTKEEPER_PREVIOUS")
        .expect("run these tests with `tests/release/run upgrade`")
        .into()
}
