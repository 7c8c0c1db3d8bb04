//! Has the release before write every kind of value to etcd. With `WRITE_FIXTURES=FOLDER`, they
//! become the fixture in that folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::json;

use super::previous_binary;
use crate::etcd::{Etcd, Release};
use crate::harness::*;
use crate::scene::*;

const PREFIX: &str = "/certkeeper/default/";
const KINDS: [&str; 12] = [
    "account",
    "answer",
    "certificate",
    "claim",
    "declared",
    "format",
    "host",
    "limit",
    "live",
    "lock",
    "secret",
    "served",
];

#[test]
fn the_release_before_writes_every_kind_of_value() {
    // So long that the fixture does not expire.
    let ca = Pebble::with(PebbleOptions {
        lifetime: 15_000 * DAY,
        ..Default::default()
    });
    let etcd = Etcd::start(Release::Newer, 1);
    let mut members: [_; 2] = Member::several(&ca, &etcd, WEB);
    for member in &mut members {
        member.host.launcher.binary = Some(previous_binary());
    }
    let _haproxy = balancer(&ca, &members, Balancing::Retrying);
    let mut daemons = members.each_ref().map(Member::join);

    renew_revoke_and_lag(&ca, &members);
    order_by_dns_and_fail(&ca, &members[0]);
    for daemon in &mut daemons {
        daemon.stop().expect_success();
    }

    let history = etcd.history(PREFIX);
    let kinds: BTreeSet<_> = history.iter().map(|(key, _)| kind_of(key)).collect();
    assert_eq!(kinds, KINDS.into());

    if let Some(folder) = env::var_os("WRITE_FIXTURES").map(PathBuf::from) {
        let encode = |(key, value): &(String, Vec<u8>)| (key.clone(), BASE64.encode(value));
        let last: BTreeMap<_, _> = etcd.under(PREFIX).iter().map(encode).collect();
        let fixture = json!({
            "secret": SECRET,
            "directory": ca.directory(),
            "serial": members[0].leaf("web").serial,
            "history": history.iter().map(encode).collect::<Vec<_>>(),
            "last": last,
        });
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("etcd.json"), format!("{fixture:#}\n")).unwrap();
    }
}

fn renew_revoke_and_lag(ca: &Pebble, members: &[Member; 2]) {
    let [a, b] = members;
    wait_for_all(ca, members, 1);
    a.run(&["revoke", "web", "--reason", "key-compromise"])
        .expect_success();
    wait_for_all(ca, members, 2);
    a.run(&["account", "rotate-key", "pebble"]).expect_success();

    b.run(&["pause", "web"]).expect_success();
    a.run(&["revoke", "web"]).expect_success();
    wait_until("b lags", || {
        a.overview()["hosts"][1]["lagging"][0].is_object()
    });
}

/// A name is left out, a validation fails, and the CA refuses an order for a while.
fn order_by_dns_and_fail(ca: &Pebble, member: &Member) {
    let dns = dns_section(ca, member);
    let mut config =
        format!("{WEB}{dns}zone = 'test'\n[issuer.pebble]\ncontact = 'ops@example.test'\n");
    let mut declare = |section: String| {
        config += &section;
        member.configure(ca, &config);
        member.run(&["renew"]);
    };

    declare(certificate("wild", &["*.example.test"]) + "dns = 'zone'\nprofile = 'default'\n");
    member.assert_issued_by("wild", ca);

    // Its answer reaches etcd whether or not the balancer sends the CA to this host.
    declare(certificate("tls", &["tls.test"]) + "challenge = 'tls-alpn-01'\n");

    ca.dns.servfail("_acme-challenge.gone.test");
    declare(certificate("some", &["here.test", "gone.test"]) + "dns = 'zone'\noptional = true\n");
    member.run(&["renew", "some"]);
    assert_eq!(member.revision("some"), 1);

    declare(certificate("bad", &["gone.test"]) + "dns = 'zone'\n");
    member.run(&["renew", "--ignore-budget", "bad"]);
    member.assert_state("bad", "failing");

    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(429, "rateLimited", "too many").with_header("Retry-After", 7200)
    });
    member.force("wild").expect_code(1);
}

fn kind_of(key: &str) -> &str {
    key[PREFIX.len()..].split('/').next().unwrap()
}
