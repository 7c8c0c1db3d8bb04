//! `renew` against a CA that behaves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::json;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::harness::*;

/// Runs each scenario against a calm Pebble, and against one that rejects half of all nonces and
/// reuses authorizations.
macro_rules! with_both_moods {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::harness::{Pebble, PebbleOptions};

            #[test]
            fn calm() {
                super::$scenario(&Pebble::start());
            }

            #[test]
            fn bad_nonces_and_reused_authorizations() {
                let options = PebbleOptions {
                    nonce_rejection_percent: 50,
                    authorization_reuse_percent: 100,
                    ..Default::default()
                };
                super::$scenario(&Pebble::with(options));
            }
        }
    )*};
}

with_both_moods!(
    one_name,
    several_names,
    fifty_certificates_at_once,
    a_second_renew_does_nothing,
    adding_a_name_gives_one_revision,
    cosmetic_edits_give_none,
    a_name_that_cannot_validate_stops_no_other,
);

fn one_name(ca: &Pebble) {
    let host = Host::with_web(ca);
    host.renew();

    let leaf = host.assert_issued_by("web", ca);
    assert_eq!(leaf.names, ["example.test"]);
    assert_eq!(
        (
            ca.accounts(),
            ca.orders(),
            ca.issued(),
            host.revision("web")
        ),
        (1, 1, 1, 1)
    );
}

fn several_names(ca: &Pebble) {
    let host = Host::new();
    let names = [
        "a.example.test",
        "b.example.test",
        "example.test",
        "other.test",
    ];
    host.configure(ca, &certificate("web", &names));
    host.renew();

    assert_eq!(host.assert_issued_by("web", ca).names, names);
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

fn fifty_certificates_at_once(ca: &Pebble) {
    let host = Host::new();
    let names: Vec<_> = (0..50).map(|n| format!("site{n}.test")).collect();
    host.configure(
        ca,
        &names
            .iter()
            .map(|name| certificate(name, &[name]))
            .collect::<String>(),
    );
    host.renew();

    for name in &names {
        assert_eq!(host.assert_issued_by(name, ca).names, [name.as_str()]);
    }
    assert_eq!((ca.accounts(), ca.orders(), ca.issued()), (1, 50, 50));
    assert_eq!(host.status()["healthy"], true);
}

fn a_second_renew_does_nothing(ca: &Pebble) {
    let host = Host::new();
    let config = certificate("web", &["example.test"])
        + "services = 'app'\n"
        + &host.recording_service("app");
    host.configure(ca, &config);
    host.renew();
    assert_eq!(host.reloads("app"), ["web"]);
    let files = certificate_files(&host);
    let requests = ca.proxy.count(Kind::Any);

    host.renew();
    let quiet = host.run(&["renew", "--quiet"]).expect_success();

    assert_eq!(quiet.text(), "");
    assert_eq!(ca.proxy.count(Kind::Any), requests);
    assert_eq!(certificate_files(&host), files);
    assert_eq!(host.reloads("app"), ["web"]);
}

fn adding_a_name_gives_one_revision(ca: &Pebble) {
    let host = Host::with_web(ca);
    host.renew();
    let first = host.leaf("web");

    host.configure(
        ca,
        &certificate("web", &["example.test", "www.example.test"]),
    );
    host.assert_state("web", "pending");
    host.renew();
    host.renew();

    let second = host.assert_issued_by("web", ca);
    assert_eq!(second.names, ["example.test", "www.example.test"]);
    assert_ne!(second.public_key(), first.public_key());
    assert_eq!(
        (ca.accounts(), ca.orders(), host.revision("web")),
        (1, 2, 2)
    );
}

fn cosmetic_edits_give_none(ca: &Pebble) {
    let host = Host::new();
    host.configure(ca, &certificate("web", &["example.test", "bücher.test"]));
    host.renew();
    assert_eq!(
        host.leaf("web").names,
        ["example.test", "xn--bcher-kva.test"]
    );

    for spelling in [
        &["bücher.test", "example.test"][..],
        &["XN--BCHER-KVA.test", " Example.Test. "],
        &["example.test", "BÜCHER.test", "example.test"],
    ] {
        host.configure(ca, &certificate("web", spelling));
        host.renew();
        assert_eq!((ca.orders(), host.revision("web")), (1, 1), "{spelling:?}");
    }
}

fn a_name_that_cannot_validate_stops_no_other(ca: &Pebble) {
    let host = Host::new();
    ca.dns.servfail("broken.test");
    let config = certificate("a", &["a.test"])
        + &certificate("m", &["fine.test", "broken.test"])
        + &certificate("z", &["z.test"]);
    host.configure(ca, &config);

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("broken.test")
        .expect_text("could not resolve");

    host.assert_issued_by("a", ca);
    host.assert_issued_by("z", ca);
    let entry = host.assert_state("m", "failing");
    assert_eq!(
        (&entry["revision"], &entry["severity"]),
        (&json!(0), &json!("critical"))
    );
    let error = entry["error"].as_str().unwrap();
    assert!(
        error.contains("broken.test") && error.contains("could not resolve"),
        "{error}"
    );
    host.run(&["status"])
        .expect_code(1)
        .expect_text("could not resolve");
    assert_eq!(ca.issued(), 2);

    ca.dns.repair("broken.test");
    host.renew();
    host.assert_issued_by("m", ca);
}

#[test]
fn every_key_type() {
    let ca = Pebble::start();
    let host = Host::new();
    let types = [
        ("ecdsa-p256", "NIST CURVE: P-256"),
        ("ecdsa-p384", "NIST CURVE: P-384"),
        ("rsa-2048", "(2048 bit)"),
        ("rsa-3072", "(3072 bit)"),
        ("rsa-4096", "(4096 bit)"),
    ];
    let section = |kind: &str| {
        certificate(kind, &[&format!("{kind}.test")]) + &format!("key_type = '{kind}'\n")
    };
    host.configure(&ca, &types.map(|(kind, _)| section(kind)).concat());
    host.renew();

    for (kind, description) in types {
        host.assert_issued_by(kind, &ca);
        let mut show = command("openssl");
        show.args(["pkey", "-noout", "-text_pub", "-in"])
            .arg(host.file(kind, "privkey.pem"));
        Process::run(&mut show)
            .expect_success()
            .expect_text(description);
    }
}

#[test]
fn changing_the_key_type_gives_one_revision() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();

    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "key_type = 'ecdsa-p384'"),
    );
    host.renew();
    host.renew();

    let bits = host
        .assert_issued_by("web", &ca)
        .inspect(|leaf| leaf.public_key().parsed().unwrap().key_size());
    assert_eq!((bits, ca.issued(), host.revision("web")), (384, 2, 2));
}

#[test]
fn the_common_name_is_the_first_name_that_fits() {
    let ca = Pebble::start();
    let host = Host::new();
    let long = format!("{0}.{0}.test", "a".repeat(60));

    for (names, expected) in [
        (&[long.as_str()][..], None),
        (&[&long, "short.test"], Some("short.test")),
    ] {
        host.configure(&ca, &certificate("web", names));
        host.renew();

        assert_eq!(host.assert_issued_by("web", &ca).names, names);
        let der = ca.proxy.requests(Kind::Finalize).last().unwrap().csr();
        let (_, csr) = X509CertificationRequest::from_der(&der).unwrap();
        let common_name = csr
            .certification_request_info
            .subject
            .iter_common_name()
            .next();
        assert_eq!(common_name.map(|name| name.as_str().unwrap()), expected);
    }
}

#[test]
fn an_authorization_that_is_already_valid_is_not_proved_again() {
    let ca = Pebble::with(PebbleOptions {
        authorization_reuse_percent: 100,
        ..Default::default()
    });
    let host = Host::with_web(&ca);
    host.renew();
    host.force("web").expect_success();

    assert_eq!((ca.issued(), ca.proxy.count(Kind::Challenge)), (2, 1));
}

#[test]
fn renew_with_a_name_leaves_the_others_alone() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &(certificate("a", &["a.test"]) + &certificate("b", &["b.test"])),
    );

    host.run(&["renew", "a"]).expect_success();
    assert_eq!((host.revision("a"), host.revision("b")), (1, 0));
    host.run(&["renew", "--force"]).expect_code(2);
    host.run(&["renew", "--force", "--all"]).expect_success();
    assert_eq!(
        (host.revision("a"), host.revision("b"), ca.issued()),
        (2, 1, 3)
    );
}

#[test]
fn status_reports_the_certificate_on_disk_without_asking_the_ca() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let before = host.assert_state("web", "pending");
    assert_eq!(
        (&before["revision"], &before["serial"]),
        (&json!(0), &json!(null))
    );
    assert_eq!(ca.proxy.count(Kind::Any), 0);

    host.renew();
    let leaf = host.leaf("web");
    let requests = ca.proxy.count(Kind::Any);
    let entry = host.assert_state("web", "ok");
    host.run(&["status"])
        .expect_success()
        .expect_text("web")
        .expect_text("ok");

    let expected = json!({
        "severity": "ok", "revision": 1, "names": ["example.test"], "issuer": "pebble",
        "failures": 0, "error": null,
        "not_before": rfc3339(leaf.not_before), "not_after": rfc3339(leaf.not_after),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(entry.get(key), Some(value), "{key}");
    }
    assert_eq!(
        entry["serial"].as_str().unwrap().trim_start_matches('0'),
        leaf.serial
    );
    assert!(
        (leaf.not_before + 55 * DAY..leaf.not_before + 65 * DAY)
            .contains(&parse_time(&entry["renew_at"]))
    );
    assert_eq!(ca.proxy.count(Kind::Any), requests);
}

#[test]
fn keys_are_private_whatever_the_umask() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    host.set_umask(0);
    let assert_keys_are_private = || {
        let holds_a_key = |path: &PathBuf| {
            fs::read_to_string(path).is_ok_and(|text| text.contains("PRIVATE KEY"))
        };
        let keys: Vec<_> = files_under(&host.state(""))
            .into_iter()
            .filter(holds_a_key)
            .collect();
        assert!(
            keys.iter()
                .any(|key| key.starts_with(host.state("certs/web"))),
            "{keys:?}"
        );
        for key in keys {
            assert_eq!(
                fs::metadata(&key).unwrap().mode() & 0o777,
                0o600,
                "{}",
                key.display()
            );
        }
    };

    // The new key is on disk before the CSR is sent.
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    assert_keys_are_private();
    gate.open();

    let output = renew.wait().expect_success();
    assert_keys_are_private();
    assert!(!output.text().contains("PRIVATE KEY"));
}

#[test]
fn the_directory_is_trusted_only_through_ca_file_which_may_be_a_bundle() {
    let ca = Pebble::start();
    let host = Host::new();
    let stranger = TestCa::generate().root_pem();
    host.write("roots.pem", &stranger);
    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "[issuer.pebble]\nca_file = 'roots.pem'"),
    );

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("certificate");
    assert_eq!(ca.proxy.count(Kind::Any), 0);

    host.write("roots.pem", stranger + &host.read(ca.ca_file()));
    host.renew();
    let agent = ca.proxy.requests(Kind::NewOrder)[0]
        .headers
        .get("User-Agent")
        .map(String::from);
    assert!(agent.unwrap().contains("certkeeper"));
}

#[test]
fn the_local_issuer_needs_no_network() {
    let host = Host::new();
    host.configure_local(&certificate("web", &["localhost", "127.0.0.1"]));
    host.renew().expect_text("certs/web");

    assert_eq!(
        host.assert_matching_pair("web").names,
        ["127.0.0.1", "localhost"]
    );
    Certificate::assert_chain(
        &host.file("web", "fullchain.pem"),
        &host.read(host.state("ca/local/ca.pem")),
    );
}

/// Enough about each file to tell whether it was written again, even with the same bytes.
fn certificate_files(host: &Host) -> Vec<(PathBuf, u64, i64, i64)> {
    let identity = |path: PathBuf| {
        let metadata = fs::symlink_metadata(&path).unwrap();
        (
            path,
            metadata.ino(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        )
    };
    files_under(&host.state("certs"))
        .into_iter()
        .map(identity)
        .collect()
}
