//! Every host of a fleet hears of a revocation, whatever else it has put off.

use super::{WEB, is_revoked, refuse_orders, service_outside_its_window};
use crate::fleet::etcd::{Etcd, Release};
use crate::fleet::scene::{Balancing, Member, balancer, wait_for_all};
use crate::harness::*;

fn two_hosts() -> (Pebble, Etcd, [Member; 2], Process) {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, &format!("preflight = false\n{WEB}"));
    let haproxy = balancer(&ca, &members, Balancing::Retrying);
    (ca, etcd, members, haproxy)
}

#[test]
fn a_paused_host_tells_and_hears() {
    let (ca, _etcd, members, _haproxy) = two_hosts();
    let [paused, other] = &members;
    let _daemons = members.each_ref().map(Member::join);

    for (count, revoker) in [(1, paused), (2, other)] {
        wait_for_all(&ca, &members, count);
        paused.run(&["pause", "web"]).expect_success();

        revoker
            .run(&["revoke", "web"])
            .expect_text("revoked revision");

        wait_for_all(&ca, [other], count + 1);
        paused.wait_for_state("web", "revoked");
        paused.run(&["resume", "web"]);
    }
    wait_for_all(&ca, &members, 3);
}

#[test]
fn hosts_without_a_daemon_tell_and_hear_under_a_pause() {
    let (ca, _etcd, members, _haproxy) = two_hosts();
    for member in &members {
        member.renew();
        member.run(&["pause", "web"]).expect_success();
    }

    members[0].run(&["revoke", "web"]).expect_code(1);

    members[1].run(&["renew"]).expect_code(1);
    members[1].assert_state("web", "revoked");
    assert_eq!(ca.issued(), 1);
}

#[test]
fn another_hosts_service_does_not_wait_for_its_window() {
    let (ca, _etcd, mut members, _haproxy) = two_hosts();
    let service = service_outside_its_window(&mut members[1].host);
    members[1].configure(&ca, &format!("{WEB}services = 'db'\n{service}"));
    let _daemons = members.each_ref().map(Member::join);
    wait_for_all(&ca, &members, 1);

    members[0]
        .run(&["revoke", "web", "--reason", "key-compromise"])
        .expect_success();

    wait_for_all(&ca, &members, 2);
    assert_eq!(members[1].reloads("db").len(), 2);
}

#[test]
fn a_host_that_lags_revokes_the_fleets_certificate_too() {
    let (ca, _etcd, members, _haproxy) = two_hosts();
    let [lagging, other] = &members;
    let _daemons = members.each_ref().map(Member::join);
    let first = wait_for_all(&ca, &members, 1);
    lagging.run(&["pause", "web"]).expect_success();
    other.force("web");
    let second = wait_for_all(&ca, [other], 2);

    lagging
        .run(&["revoke", "web"])
        .expect_text("revoked the fleet's certificate");

    assert!(is_revoked(&ca, &first) && is_revoked(&ca, &second));
    wait_for_all(&ca, [other], 3);
    other.run(&["rollback", "web"]).expect_code(1);
}

#[test]
fn a_host_that_only_receives_hears_while_there_is_no_replacement() {
    let (ca, _etcd, members, _haproxy) = two_hosts();
    let [sender, receiver] = &members;
    receiver.configure(&ca, "[certificate.web]\nreceive = true\n");
    let _daemons = members.each_ref().map(Member::join);
    wait_for_all(&ca, &members, 1);
    refuse_orders(&ca);

    sender.run(&["revoke", "web"]).expect_code(1);

    receiver.wait_for_state("web", "revoked");
}

#[test]
fn a_key_that_was_barred_before_joining_is_barred_for_a_hosts_own_certificate() {
    let (ca, _etcd, members, _haproxy) = two_hosts();
    let [a, b] = &members;
    a.configure_alone(&ca, WEB);
    a.renew();
    b.write("own.key", a.read("state/certs/web/privkey.pem"));
    a.run(&["revoke", "web"]).expect_success();
    let own = "[issuer.local]\nkind = 'local'\n\
               [certificate.own]\nnames = 'own.test'\nissuer = 'local'\nkey_file = 'own.key'\n";
    b.configure(&ca, own);
    b.renew();
    let _daemon = b.join();
    b.assert_state("own", "ok");

    a.configure(&ca, WEB);
    a.renew();

    b.wait_for_state("own", "revoked");
}
