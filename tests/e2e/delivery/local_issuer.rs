//! The built-in CA: what it issues, and the life of its root.

use x509_parser::prelude::ParsedExtension;

use super::scene::*;
use crate::harness::*;

const ROLLING: &str = "[issuer.local]\nvalidity = '30d'\nroot_validity = '90d'\n";

#[test]
fn usages_subject_and_addresses_are_as_declared() {
    let host = Host::new();
    let node = certificate("node", &["node1.test", "192.0.2.11", "2001:db8::11"]);
    declare_web(
        &host,
        &format!(
            "{}{node}usages = ['server', 'client']\n\
             subject = 'CN=node1,OU=nodes,O=Example'\nkey_type = 'rsa-2048'\n\
             [certificate.admin]\nusages = 'client'\nsubject = 'CN=admin,O=Example'\n\
             [certificate.backup]\nusages = 'client'\n",
            output("ca.pem", "ca")
        ),
    );
    host.renew();

    assert_eq!(host.read("ca.pem"), trust_bundle(&host));
    for (name, is_server, is_client) in [
        ("web", true, false),
        ("node", true, true),
        ("admin", false, true),
    ] {
        host.assert_matching_pair(name);
        let verifies = |purpose: &str| {
            let mut verify = command("openssl");
            verify.args([
                "verify",
                "-x509_strict",
                "-no-CApath",
                "-no-CAstore",
                "-purpose",
                purpose,
                "-CAfile",
            ]);
            Process::run(
                verify
                    .arg(host.path("ca.pem"))
                    .arg(host.file(name, "cert.pem")),
            )
            .status
            .success()
        };
        assert_eq!(
            (verifies("sslserver"), verifies("sslclient")),
            (is_server, is_client),
            "{name}"
        );
        assert!(
            host.read(host.file(name, "privkey.pem"))
                .starts_with("-----BEGIN PRIVATE KEY-----"),
            "not PKCS#8"
        );
    }
    assert_eq!(
        host.leaf("node").names,
        ["192.0.2.11", "2001:db8::11", "node1.test"]
    );
    assert_eq!(host.leaf("admin").names, [""; 0]);
    // As Java prints them, and compares them with its settings.
    for (name, subject) in [
        ("node", "CN=node1,OU=nodes,O=Example"),
        ("admin", "CN=admin,O=Example"),
        ("backup", "CN=backup"),
    ] {
        let mut show = command("openssl");
        show.args(["x509", "-noout", "-subject", "-nameopt", "RFC2253", "-in"])
            .arg(host.file(name, "cert.pem"));
        assert_eq!(
            Process::run(&mut show).stdout.trim(),
            format!("subject={subject}")
        );
    }
}

#[test]
fn only_a_change_of_subject_or_usages_issues_anew() {
    let host = issued_web("usages = ['server', 'client']");
    for (keys, revision) in [
        ("usages = ['client', 'server']", 1),
        ("usages = 'server'", 2),
        ("subject = 'CN=other'", 3),
    ] {
        declare_web(&host, keys);
        host.renew();
        assert_eq!(host.revision("web"), revision, "{keys}");
    }
}

#[test]
fn through_two_rollovers_every_valid_leaf_is_trusted_by_what_was_delivered_before_it() {
    let service = "[service.app]\ncommand = 'cp ca.pem loaded-ca.pem'\n";
    let mut host = issued_web(&format!(
        "services = 'app'\n{}{service}{ROLLING}",
        output("ca.pem", "ca")
    ));
    let first = host.leaf("web");
    let mut leaves = vec![first.clone()];

    for day in (4..=148).step_by(4) {
        let loaded_before = host.read("loaded-ca.pem");
        host.set_clock(i64::from(day) * DAYS);
        host.renew();

        let leaf = host.leaf("web");
        let bundle = trust_bundle(&host);
        let root = root_of(&leaf, &loaded_before)
            .unwrap_or_else(|| panic!("day {day}: signed by an undelivered root"));
        assert!(
            leaf.not_after <= root.not_after,
            "day {day}: the leaf outlives its root"
        );
        assert_eq!(
            (&leaf.subject, &leaf.issuer),
            (&first.subject, &first.issuer)
        );
        assert_eq!(host.read("loaded-ca.pem"), bundle, "day {day}");
        leaves.push(leaf);
        for valid in leaves
            .iter()
            .filter(|leaf| leaf.not_after > std::time::SystemTime::now() + day * DAY)
        {
            assert!(
                root_of(valid, &bundle).is_some(),
                "day {day}: a root left while a leaf needed it"
            );
        }
    }

    assert!(
        root_of(&first, &trust_bundle(&host)).is_none(),
        "the first root never left"
    );
    assert!(
        host.revision("web") <= 10,
        "{} revisions in five lifetimes",
        host.revision("web")
    );
}

#[test]
fn the_new_root_signs_nothing_while_a_service_has_not_loaded_it() {
    let outputs = output("ca.pem", "ca");
    let mut host = issued_web(&format!(
        "services = 'app'\n{outputs}{}{ROLLING}",
        loading_service("app")
    ));
    let old_bundle = trust_bundle(&host);
    host.write("app.broken", "");

    for day in [25, 45, 65] {
        host.set_clock(day * DAYS);
        host.force("web").expect_code(1);
        let root = root_of(&host.leaf("web"), &old_bundle)
            .unwrap_or_else(|| panic!("day {day}: the new root signed"));
        assert!(host.leaf("web").not_after <= root.not_after);
    }
    assert_eq!(Certificate::all_from_pem(&host.read("ca.pem")).len(), 2);

    delete(&host, "app.broken");
    host.renew();
    host.force("web").expect_success();
    assert!(
        root_of(&host.leaf("web"), &old_bundle).is_none(),
        "the old root still signs"
    );
}

#[test]
fn a_host_that_was_off_past_the_end_of_its_root_recovers() {
    let mut host = issued_web(&(output("ca.pem", "ca") + ROLLING));
    host.set_clock(400 * DAYS);
    host.renew();
    assert!(root_of(&host.leaf("web"), &host.read("ca.pem")).is_some());
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
}

#[test]
fn nodes_that_share_a_given_root_trust_each_other() {
    let keeper = Host::new();
    let issuer = given_root(&keeper, 3650);
    let nodes = [(); 2].map(|()| issued_web(&(output("ca.pem", "ca") + &issuer)));

    for (node, peer) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
        Certificate::assert_chain(&node.file("web", "fullchain.pem"), &peer.read("ca.pem"));
        assert_eq!(
            Certificate::all_from_pem(&node.read("ca.pem")),
            [Certificate::read(keeper.path("root.pem"))]
        );
        assert!(
            !node
                .run(&["status"])
                .expect_success()
                .text()
                .contains("root"),
            "a warning ten years early"
        );
    }
    assert_ne!(nodes[0].leaf("web").serial, nodes[1].leaf("web").serial);
}

#[test]
fn a_given_root_does_not_roll_over_and_status_warns_before_it_expires() {
    let mut host = Host::new();
    declare_web(&host, &(output("ca.pem", "ca") + &given_root(&host, 365)));
    host.renew();
    let root = Certificate::read(host.path("root.pem"));

    host.set_clock(350 * DAYS);
    host.run(&["renew"]);
    host.run(&["renew"]);
    assert_eq!(
        (host.revision("web"), host.leaf("web").not_after),
        (2, root.not_after)
    );
    assert_eq!(Certificate::all_from_pem(&host.read("ca.pem")), [root]);
    host.run(&["status"])
        .expect_text("root")
        .expect_text("expire");

    host.set_clock(366 * DAYS);
    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "expired"), &["root"]);
}

#[test]
fn a_given_root_with_the_wrong_key_is_reported() {
    let host = Host::new();
    declare_web(&host, &given_root(&host, 365));
    host.write("root.key", TestCa::generate().issue(&[NAME]).1);
    host.run(&["renew"]).expect_code(1).expect_text("match");
    assert_eq!(host.revision("web"), 0);
}

/// Has OpenSSL make a root in the host's folder, and returns the issuer's section.
fn given_root(host: &Host, days: u32) -> String {
    let cert = host.path("root.pem");
    let key = host.path("root.key");
    let mut openssl = command("openssl");
    openssl.args([
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-noenc",
    ]);
    openssl.args([
        "-subj",
        "/O=Example/CN=Cluster CA",
        "-days",
        &days.to_string(),
    ]);
    Process::run(openssl.arg("-out").arg(&cert).arg("-keyout").arg(&key)).expect_success();
    format!("[issuer.local]\nroot_cert_file = {cert:?}\nroot_key_file = {key:?}\n")
}

/// The root in `bundle` whose key signed `leaf`.
fn root_of(leaf: &Certificate, bundle: &str) -> Option<Certificate> {
    let has_key_id = |extension: &ParsedExtension| {
        matches!(extension, ParsedExtension::AuthorityKeyIdentifier(_))
    };
    // Roots of one issuer share their name, so verifiers need the key's id to choose.
    assert!(leaf.inspect(|leaf| {
        leaf.extensions()
            .iter()
            .any(|extension| has_key_id(extension.parsed_extension()))
    }));
    Certificate::all_from_pem(bundle).into_iter().find(|root| {
        root.inspect(|root| {
            leaf.inspect(|leaf| leaf.verify_signature(Some(root.public_key())).is_ok())
        })
    })
}
