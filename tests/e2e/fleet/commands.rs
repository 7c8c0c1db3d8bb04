//! Which commands act for the fleet, and which are a host's own.

use super::etcd::{Etcd, Release};
use super::scene::*;
use crate::harness::*;

#[test]
fn a_revocation_reaches_every_host_and_bars_the_key() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, &format!("{WEB}reuse_key = true"));
    let (_haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Retrying),
        members.each_ref().map(Member::join),
    );
    let first = wait_for_all(&ca, &members, 1);
    members[1].force("web").expect_success();
    let second = wait_for_all(&ca, &members, 2);
    assert_eq!(second.public_key(), first.public_key());

    members[0]
        .run(&["revoke", "web", "--reason", "key-compromise"])
        .expect_success();

    assert_ne!(
        wait_for_all(&ca, &members, 3).public_key(),
        first.public_key()
    );
    assert_eq!(ca.certificate_status(&second)["Status"], "Revoked");
    members[1]
        .run(&["rollback", "web"])
        .expect_code(1)
        .expect_text("compromised");
}

#[test]
fn a_rollback_and_a_pause_hold_off_the_fetch_on_one_host_and_show_as_lag() {
    let (ca, etcd, metrics) = (
        Pebble::start(),
        Etcd::start(Release::System, 1),
        free_port(),
    );
    let members: [_; 2] = Member::several(&ca, &etcd, WEB);
    let [a, b] = &members;
    a.configure(
        &ca,
        &format!("metrics.listen = '127.0.0.1:{metrics}'\n{WEB}"),
    );
    let (_haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Retrying),
        members.each_ref().map(Member::join),
    );
    let first = wait_for_all(&ca, &members, 1);
    a.force("web").expect_success();
    wait_for_all(&ca, &members, 2);
    let wait_for_lag = |reason: &str| {
        wait_until(reason, || {
            a.overview()["hosts"][1]["lagging"][0]["reason"] == reason
        })
    };

    b.run(&["rollback", "web"]).expect_success();
    a.force("web").expect_success();
    wait_for_lag("it is rolled back");
    b.renew();
    assert_eq!(b.leaf("web"), first);
    a.run(&["fleet"])
        .expect_code(1)
        .expect_text("web: it is rolled back");
    wait_until("the metrics know", || {
        let page = http::get(loopback(metrics), "/metrics").unwrap().text();
        [
            "connected 1",
            "hosts 2",
            "hosts_running 2",
            "hosts_lagging 1",
        ]
        .iter()
        .all(|it| page.contains(&format!("certkeeper_fleet_{it}\n")))
    });
    b.force("web").expect_success();
    wait_for_all(&ca, &members, 4);

    b.run(&["pause", "web"]).expect_success();
    a.force("web").expect_success();
    wait_for_lag("it is paused");
    b.run(&["resume", "web"]).expect_success();
    wait_for_all(&ca, &members, 5);
}

#[test]
fn a_forced_renewal_is_cancelled_from_any_host() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, &format!("preflight = false\n{WEB}"));
    let (_haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Retrying),
        members.each_ref().map(Member::join),
    );
    wait_for_all(&ca, &members, 1);
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(403, "rejectedIdentifier", "not today")
    });
    members[0].force("web").expect_code(1);
    members[1].wait_for_state("web", "failing");

    members[1]
        .run(&["renew", "--cancel", "web"])
        .expect_success();

    wait_for_all(&ca, &members, 1);
}

#[test]
fn the_account_changes_for_all_hosts() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, WEB);
    let ([a, b], _haproxy) = (&members, balancer(&ca, &members, Balancing::Retrying));
    members.iter().for_each(|member| drop(member.renew()));
    let account = |member: &Member| {
        member
            .run(&["account", "show", "pebble", "--json"])
            .expect_success()
            .json()
    };
    let before = account(b);

    a.run(&["account", "rotate-key", "pebble"]).expect_success();
    b.force("web").expect_success();
    let after = account(b);
    assert!(
        after["url"] == before["url"] && after["thumbprint"] != before["thumbprint"],
        "{after}"
    );

    b.run(&["account", "deactivate", "pebble"]).expect_success();
    a.renew();
    a.force("web").expect_success();
    assert_eq!(
        (account(a)["url"].clone(), ca.accounts()),
        (account(b)["url"].clone(), 2)
    );
}

#[test]
fn a_dry_run_is_answered_by_every_host() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 3] = Member::several(
        &ca,
        &etcd,
        &format!(
            "{WEB}[issuer.pebble]\nstaging_directory = {:?}",
            ca.directory()
        ),
    );
    let (haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Retrying),
        members.each_ref().map(Member::join),
    );
    let leaf = wait_for_all(&ca, &members, 1);
    drop(haproxy);
    let _haproxy = balancer(&ca, &members, Balancing::Blind);

    members[1].run(&["renew", "--dry-run"]).expect_success();

    assert!(members.iter().all(|member| member.leaf("web") == leaf));
}
