//! What can be asked for in an order: a profile, addresses, a chain, the same key, another issuer.

mod preferred_profile;

use super::{beside, web};
use crate::harness::*;

#[test]
fn the_issuers_profile_is_the_default_and_a_change_of_profile_replaces() {
    let ca = Pebble::with(PebbleOptions {
        profiles: vec![("short", 6 * DAY), ("medium", 45 * DAY)],
        ..Default::default()
    });
    let host = Host::new();
    let days = || {
        let leaf = host.assert_issued_by("web", &ca);
        (leaf.not_after.duration_since(leaf.not_before).unwrap() + HOUR).as_secs() / DAY.as_secs()
    };
    host.configure(&ca, &(web() + "[issuer.pebble]\nprofile = 'short'"));
    host.renew();
    assert_eq!(days(), 6);

    host.configure(
        &ca,
        &(web() + "profile = 'medium'\n[issuer.pebble]\nprofile = 'short'"),
    );
    host.renew();
    host.renew();
    assert_eq!((days(), ca.issued()), (45, 2));
}

#[test]
fn a_profile_that_the_ca_lacks_is_named() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &(web() + "profile = 'eternal'"));

    host.run(&["renew"]).expect_code(1).expect_text("eternal");
    assert_eq!(ca.issued(), 0);
}

#[test]
fn addresses_of_both_families_are_certified() {
    let ca = Pebble::start();
    let host = Host::new();
    let listen = format!(
        "[http01]\nlisten = ['127.0.0.1:{0}', '[::1]:{0}']\n",
        ca.http_port
    );
    host.configure(
        &ca,
        &(listen + &certificate("web", &["127.0.0.1", "0:0:0:0:0:0:0:1"])),
    );
    host.renew();
    host.renew();

    let leaf = host.assert_issued_by("web", &ca);
    assert_eq!(leaf.names, ["127.0.0.1", "::1"]);
    assert_eq!(ca.issued(), 1);
}

#[test]
fn check_knows_what_the_profiles_of_lets_encrypt_take() {
    // `check` is offline, and the namespace has no way out.
    isolated(|| {
        let host = Host::new();
        let check = |names: &[String], profile: &str| {
            let issuer = "state_dir = 'state'\n[issuer.letsencrypt]\naccept_terms = true\n";
            host.write(
                "config.toml",
                format!("{issuer}[certificate.web]\nnames = {names:?}\n{profile}"),
            );
            host.run(&["check"])
        };
        let names = |count| {
            (0..count)
                .map(|n| format!("host{n}.example.org"))
                .collect::<Vec<_>>()
        };
        let address = ["192.0.2.1".to_owned()];

        check(&address, "").expect_code(2).expect_text("shortlived");
        check(&address, "profile = 'shortlived'").expect_success();
        check(&names(100), "").expect_success();
        check(&names(101), "").expect_code(2).expect_text("100");
        check(&names(25), "profile = 'tlsserver'").expect_success();
        check(&names(26), "profile = 'tlsserver'")
            .expect_code(2)
            .expect_text("25");
    });
}

#[test]
fn preferred_chain_picks_by_the_top_of_the_chain_and_else_takes_the_default() {
    let ca = Pebble::with(PebbleOptions {
        alternate_roots: 2,
        ..Default::default()
    });
    let host = Host::new();
    let prefer = |name: &str, top: &str| {
        certificate(name, &[&format!("{name}.test")]) + &format!("preferred_chain = '{top}'\n")
    };
    let root_name = |number| {
        Certificate::from_pem(&ca.alternate_root(number))
            .subject
            .replace("CN=", "")
    };
    let inherited = format!("[issuer.pebble]\npreferred_chain = '{}'\n", root_name(1)) + &web();
    host.configure(
        &ca,
        &(inherited + &prefer("own", &root_name(2)) + &prefer("unknown", "No Such Root")),
    );
    host.renew();

    for (name, root) in [("web", 1), ("own", 2), ("unknown", 0)] {
        host.assert_matching_pair(name);
        Certificate::assert_chain(&host.file(name, "fullchain.pem"), &ca.alternate_root(root));
    }
    assert_eq!(ca.issued(), 3);
}

#[test]
fn a_preferred_name_lower_in_a_chain_does_not_count() {
    let ca = Pebble::with(PebbleOptions {
        alternate_roots: 1,
        ..Default::default()
    });
    let host = Host::new();
    let wanted = Certificate::from_pem(&ca.alternate_root(1))
        .subject
        .replace("CN=", "");
    // The default chain becomes the wanted one with a further certificate on top, as a
    // cross-signed root gives.
    let (cross_signed, _) = TestCa::generate().issue(&["cross.test"]);
    let wanted_root = ca.alternate_root(1);
    ca.proxy.once(Kind::Certificate, move |call| {
        let answer = call.forward();
        let longer = answer.text() + &wanted_root + &cross_signed;
        answer.with_body(longer)
    });
    host.configure(&ca, &(web() + &format!("preferred_chain = '{wanted}'")));
    host.renew();

    let chain = Certificate::all_from_pem(&host.read(host.file("web", "chain.pem")));
    assert_eq!(chain.last().unwrap().issuer, format!("CN={wanted}"));
}

#[test]
fn reuse_key_keeps_the_key_until_its_type_changes() {
    let ca = Pebble::start();
    let host = Host::new();
    let renewed_key = |keys: &str| {
        host.configure(&ca, &(web() + keys));
        host.force("web").expect_success();
        host.assert_issued_by("web", &ca).public_key()
    };
    let first = renewed_key("");
    let second = renewed_key("");
    assert_ne!(second, first);
    assert_eq!(renewed_key("reuse_key = true"), second);
    assert!(renewed_key("reuse_key = true\nkey_type = 'ecdsa-p384'").len() > second.len());
    assert_eq!(ca.issued(), 4);
}

#[test]
fn a_change_of_issuer_replaces_the_certificate_and_a_new_name_for_it_does_not() {
    let staging = Pebble::start();
    let production = beside(&staging, PebbleOptions::default());
    let host = Host::with_web(&staging);
    host.renew();

    host.configure(&production, &web());
    host.assert_state("web", "pending");
    host.renew();
    host.assert_issued_by("web", &production);
    let order = production
        .proxy
        .requests(Kind::NewOrder)
        .remove(0)
        .payload();
    assert!(
        order["replaces"].is_null(),
        "another CA's certificate cannot be replaced: {order}"
    );

    host.configure(
        &staging,
        &(web() + "issuer = 'renamed'\n" + &production.issuer_section("renamed")),
    );
    host.renew();
    assert_eq!(
        (host.revision("web"), staging.issued(), production.issued()),
        (2, 1, 1)
    );
}
