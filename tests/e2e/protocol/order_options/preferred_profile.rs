//! `preferred_profile` is ordered while the CA offers it, and is never a reason to order.

use std::time::Duration;

use crate::fleet::etcd::{Etcd, Release};
use crate::harness::*;
use crate::protocol::web;

const PREFER_SHORT: &str = "preferred_profile = 'short'\n";

fn start_ca() -> Pebble {
    Pebble::with(PebbleOptions {
        profiles: vec![("short", 6 * DAY), ("medium", 45 * DAY)],
        ..Default::default()
    })
}

/// Takes the profile out of the CA's directory, until the proxy's rules are cleared.
fn stop_offering_short(ca: &Pebble) {
    ca.proxy.on(Kind::Directory, |call| {
        call.forward().edit_json(|directory| {
            let profiles = directory["meta"]["profiles"].as_object_mut().unwrap();
            profiles.remove("short");
        })
    });
}

/// The profile of each order so far, or `-` for one that has none.
fn ordered_profiles(ca: &Pebble) -> Vec<String> {
    let profile = |order: Request| {
        order.payload()["profile"]
            .as_str()
            .unwrap_or("-")
            .to_owned()
    };
    ca.proxy
        .requests(Kind::NewOrder)
        .into_iter()
        .map(profile)
        .collect()
}

fn lifetime(leaf: &Certificate) -> Duration {
    leaf.not_after.duration_since(leaf.not_before).unwrap()
}

#[test]
fn it_is_ordered_while_offered_and_no_change_causes_an_order() {
    let ca = start_ca();
    let host = Host::with_web(&ca);
    host.renew();

    host.configure(&ca, &(web() + PREFER_SHORT));
    host.renew();
    assert_eq!(ordered_profiles(&ca), ["-"], "after adding the key");

    host.force("web").expect_success();
    assert!(lifetime(&host.assert_issued_by("web", &ca)) <= 6 * DAY);
    stop_offering_short(&ca);
    host.renew();
    assert_eq!(
        ordered_profiles(&ca),
        ["-", "short"],
        "after its withdrawal"
    );

    host.force("web").expect_success();
    ca.proxy.clear();
    host.renew();
    assert_eq!(
        ordered_profiles(&ca),
        ["-", "short", "-"],
        "after its return"
    );

    host.assert_state("web", "ok");
    assert_eq!(ca.issued(), 3);
}

#[test]
fn the_issuers_profile_is_ordered_while_it_is_not_offered() {
    let ca = start_ca();
    let host = Host::new();
    host.configure(
        &ca,
        &(web() + PREFER_SHORT + "[issuer.pebble]\nprofile = 'medium'"),
    );
    host.renew();

    stop_offering_short(&ca);
    host.renew();
    host.force("web").expect_success();

    assert_eq!(ordered_profiles(&ca), ["short", "medium"]);
}

#[test]
fn a_running_daemon_notices_that_it_is_withdrawn() {
    let ca = start_ca();
    let host = Host::new();
    host.configure(&ca, &(web() + PREFER_SHORT));
    let _daemon = host.daemon();
    host.wait_for_revision("web", 1);

    // The daemon may go by a directory that it has read within the last second.
    stop_offering_short(&ca);
    wait_until("an order leaves the profile out", || {
        host.force("web").expect_success();
        ordered_profiles(&ca).last().unwrap() == "-"
    });

    assert_eq!(ca.orders(), ca.issued());
}

#[test]
fn an_order_is_resumed_after_a_crash_though_the_offer_has_changed() {
    let ca = start_ca();
    let host = Host::new();
    host.configure(&ca, &(web() + PREFER_SHORT));
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    renew.kill();
    gate.open();

    stop_offering_short(&ca);
    host.renew();
    host.renew();

    host.assert_state("web", "ok");
    assert_eq!(ordered_profiles(&ca), ["short"]);
    assert_eq!(ca.issued(), 1);
}

#[test]
fn hosts_of_a_fleet_share_one_certificate_whether_they_prefer_it_or_not() {
    let ca = start_ca();
    let etcd = Etcd::start(Release::System, 1);
    let member = |name: &str, keys: &str| {
        let host = Host::new();
        host.write(
            "fleet.secret",
            "the fleet's secret, of more than 32 characters",
        );
        let fleet = format!(
            "[fleet]\netcd = {:?}\nsecret_file = 'fleet.secret'\nhost = '{name}'\n",
            etcd.urls()
        );
        host.configure(&ca, &(fleet + &web() + keys));
        host
    };
    let hosts = [
        member("a", PREFER_SHORT),
        member("b", ""),
        member("c", PREFER_SHORT),
    ];

    hosts[0].renew();
    stop_offering_short(&ca);
    for host in &hosts {
        host.renew();
        assert_eq!(host.assert_matching_pair("web"), hosts[0].leaf("web"));
    }

    assert_eq!(ordered_profiles(&ca), ["short"]);
}
