//! A host that only receives serves what it is meant to, and knows when nobody renews that.

use super::renames::{rename, runs};
use crate::fleet::etcd::{Etcd, Release};
use crate::fleet::scene::{Member, dns_section};
use crate::harness::*;

const RECEIVE: &str = "[certificate.web]\nreceive = true\n";

fn share(member: &Member, ca: &Pebble, names: &[&str]) {
    let web = certificate("web", names);
    let dns = dns_section(ca, member);
    member.configure(ca, &format!("preflight = false\n{web}dns = 'zone'\n{dns}"));
}

fn warns_of_clash(member: &Member) -> bool {
    member.status()["warnings"].to_string().contains("clashes")
}

#[test]
fn it_keeps_to_its_names_when_another_host_shares_the_same_section() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge, stranger] = &Member::several(&ca, &etcd, RECEIVE);
    share(sender, &ca, &["shop.test"]);
    sender.renew();
    let mut daemon = edge.join();
    edge.wait_for_state("web", "ok");

    share(stranger, &ca, &["blog.test", "shop.test"]);
    stranger.renew();
    wait_until("the edge warns", || warns_of_clash(edge));
    daemon.stop();

    // The sender's certificate is another one by now, and the stranger's is still the newest.
    sender.force("web").expect_success();
    stranger.force("web").expect_success();
    std::fs::remove_dir_all(edge.state("store")).unwrap();
    edge.renew().expect_text("blog.test");
    assert_eq!(edge.leaf("web").serial, sender.leaf("web").serial);
    assert_eq!(edge.revision("web"), 2);
    assert!(warns_of_clash(edge));

    edge.configure(&ca, &format!("{RECEIVE}names = ['blog.test']\n"));
    edge.renew();
    assert_eq!(edge.leaf("web").serial, stranger.leaf("web").serial);
    assert!(!warns_of_clash(edge));
}

#[test]
fn it_follows_an_added_name_but_another_ca_only_when_told() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge] = &Member::several(&ca, &etcd, RECEIVE);
    let names = ["blog.test", "shop.test"];
    for names in [&names[1..], &names] {
        share(sender, &ca, names);
        sender.renew();
        edge.renew();
        assert_eq!(edge.leaf("web").serial, sender.leaf("web").serial);
    }

    let other_ca = Pebble::start();
    share(sender, &other_ca, &names);
    sender.renew();
    edge.run(&["renew"]).expect_code(1).expect_text("`issuer`");
    edge.assert_state("web", "at-risk");
    edge.assert_issued_by("web", &ca);

    edge.configure(&other_ca, &format!("{RECEIVE}issuer = 'pebble'\n"));
    edge.renew();
    edge.assert_issued_by("web", &other_ca);
    edge.assert_state("web", "ok");
}

#[test]
fn it_is_at_risk_while_the_only_sender_has_left() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge] = &Member::several(&ca, &etcd, RECEIVE);
    share(sender, &ca, &["shop.test"]);
    let _sender = sender.join();
    let mut daemon = edge.join();
    edge.wait_for_state("web", "ok");

    sender.configure_alone(&ca, &certificate("web", &["shop.test"]));
    sender.run(&["reload"]).expect_success();
    edge.wait_for_state("web", "at-risk");
    daemon.stop();
    edge.run(&["status"])
        .expect_code(1)
        .expect_text("no host of the fleet can order it");
    edge.run(&["doctor"])
        .expect_text("no host of the fleet shares it");

    share(sender, &ca, &["shop.test"]);
    sender.run(&["reload"]).expect_success();
    let _daemon = edge.join();
    edge.wait_for_state("web", "ok");
    assert_eq!(ca.issued(), 1);
}

#[test]
fn a_sender_that_has_stopped_counts_for_two_days() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, mut edge] = Member::several(&ca, &etcd, RECEIVE);
    share(&sender, &ca, &["shop.test"]);
    sender.renew();
    edge.host.set_clock(86_400);
    edge.renew();

    // Until it has looked again, the edge cannot know that the sender has not run.
    edge.host.set_clock(3 * 86_400);
    edge.assert_state("web", "ok");
    edge.run(&["renew"])
        .expect_code(1)
        .expect_text("has been seen since");
    edge.assert_state("web", "at-risk");
}

#[test]
fn a_pause_does_not_hide_that_the_sender_has_left() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge] = &Member::several(&ca, &etcd, RECEIVE);
    share(sender, &ca, &["shop.test"]);
    sender.renew();
    let _daemon = edge.join();
    edge.wait_for_state("web", "ok");
    edge.run(&["pause", "web"]).expect_success();

    sender.configure(&ca, RECEIVE);
    sender.run(&["renew"]).expect_code(1);
    edge.wait_for_state("web", "at-risk");
}

#[test]
fn it_keeps_its_facts_when_the_fleet_renames_the_section() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge] = &Member::several(&ca, &etcd, RECEIVE);
    let targets = "services = 'app'\ndeploy_hook = 'echo ran >> hook.log'\n\
                   output = { path = 'site.pem', format = 'combined', on_retire = 'delete' }\n";
    let service = edge.recording_service("app");
    edge.configure(&ca, &format!("{RECEIVE}{targets}{service}"));
    share(sender, &ca, &["shop.test"]);
    sender.renew();
    edge.renew();
    let first = edge.leaf("web");

    // The edge is renamed first, and has to wait for the sender.
    rename(edge, "web", "second");
    edge.run(&["renew"]);
    rename(sender, "web", "second");
    sender.renew();
    edge.renew();
    edge.assert_state("second", "ok");
    assert_eq!(edge.leaf("second"), first);
    assert_eq!(runs(edge), (1, 1));

    sender.force("second").expect_success();
    edge.renew();
    edge.run(&["rollback", "second"]).expect_success();
    edge.run(&["pause", "second"]).expect_success();
    let before = runs(edge);

    rename(sender, "second", "third");
    sender.renew();
    rename(edge, "second", "third");
    edge.run(&["renew"]);
    edge.assert_state("third", "paused");
    edge.run(&["resume", "third"]).expect_success();
    edge.renew();
    assert_eq!((edge.leaf("third"), runs(edge)), (first, before));
    edge.run(&["history", "third"]).expect_text("revision 2");
    assert_eq!(ca.issued(), 2);
}

#[test]
fn a_section_that_is_renamed_to_another_certificate_takes_nothing_over() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [sender, edge, blogger] = &Member::several(&ca, &etcd, RECEIVE);
    share(blogger, &ca, &["blog.test"]);
    rename(blogger, "web", "blog");
    blogger.renew();
    share(sender, &ca, &["shop.test"]);
    sender.renew();
    edge.renew();
    edge.run(&["pause", "web"]).expect_success();

    rename(edge, "web", "blog");
    edge.renew();

    edge.assert_state("blog", "ok");
    assert_eq!(edge.leaf("blog").serial, blogger.leaf("blog").serial);
}
