//! Each output format, read by the programs that it is meant for.

use std::fs;

use super::scene::*;
use crate::harness::*;

const PASSWORD: &str = "correct horse";

#[test]
fn every_pem_and_der_format_follows_each_revision() {
    let ca = Pebble::start();
    let host = Host::new();
    host.write("root.pem", ca.root());
    let formats = ["cert", "chain", "fullchain", "key", "combined", "ca", "der"];
    let outputs = formats
        .map(|format| output(&format!("out/{format}"), format))
        .concat();
    host.configure(
        &ca,
        &web(&format!("{outputs}[issuer.pebble]\nroot_file = 'root.pem'")),
    );

    for revision in 1..=2 {
        host.force("web").expect_success();

        let leaf = host.assert_issued_by("web", &ca);
        let certificates = |path: &str| Certificate::all_from_pem(&host.read(path));
        for (format, file) in [
            ("cert", "cert"),
            ("chain", "chain"),
            ("fullchain", "fullchain"),
            ("combined", "fullchain"),
        ] {
            assert_eq!(
                certificates(&format!("out/{format}")),
                certificates(&format!("state/certs/web/{file}.pem"))
            );
        }
        assert_eq!(certificates("out/ca"), certificates("root.pem"));
        assert_eq!(
            Certificate::from_der(&fs::read(host.path("out/der")).unwrap()),
            leaf
        );
        for format in formats {
            let path = format!("out/{format}");
            let has_key = ["key", "combined"].contains(&format);
            assert_eq!(
                access(host.path(&path)).2,
                if has_key { 0o600 } else { 0o644 },
                "{format}"
            );
            let text = String::from_utf8_lossy(&fs::read(host.path(&path)).unwrap()).into_owned();
            assert_eq!(
                holds_key_of(&text, &leaf),
                has_key,
                "{format} of revision {revision}"
            );
        }
    }
}

#[test]
fn pkcs12_opens_in_openssl_and_keytool() {
    let ca = Pebble::start();
    for (format, key_type) in [("pkcs12", "ecdsa-p256"), ("pkcs12-legacy", "rsa-2048")] {
        let host = Host::new();
        host.write("password", format!("{PASSWORD}\n"));
        let store = output("web.p12", format);
        host.configure(
            &ca,
            &web(&format!(
                "key_type = '{key_type}'\n{store}password_file = 'password'"
            )),
        );
        host.renew();

        assert_openssl_opens(&host, PASSWORD);
        assert_eq!(access(host.path("web.p12")).2, 0o600);
        assert!(!openssl_pkcs12(&host, "wrong").status.success());

        // Copying the entry makes Java decrypt the key, which listing it would not.
        let mut keytool = command("keytool");
        keytool.args([
            "-importkeystore",
            "-srckeystore",
            "web.p12",
            "-srcalias",
            "web",
            "-srcstorepass",
            PASSWORD,
        ]);
        keytool.args([
            "-destkeystore",
            "java.p12",
            "-deststorepass",
            PASSWORD,
            "-noprompt",
        ]);
        Process::run(keytool.current_dir(host.path(""))).expect_success();
        fs::rename(host.path("java.p12"), host.path("web.p12")).unwrap();
        assert_openssl_opens(&host, PASSWORD);
    }
}

#[test]
fn pkcs12_is_rewritten_for_a_new_password_and_not_by_an_idle_pass() {
    let host = Host::new();
    host.write("password", PASSWORD);
    let store = output("web.p12", "pkcs12");
    declare_web(
        &host,
        &format!(
            "services = 'app'\n{store}password_file = 'password'\n{}",
            loading_service("app")
        ),
    );
    host.renew();
    let written = fs::read(host.path("web.p12")).unwrap();

    host.renew();
    assert!(
        fs::read(host.path("web.p12")).unwrap() == written,
        "its salt is random, and it was written again"
    );
    assert_eq!(host.lines("app.tries").len(), 1);

    host.write("password", "battery staple");
    host.renew();
    assert_openssl_opens(&host, "battery staple");
    assert_eq!(host.revision("web"), 1);
}

#[test]
fn pkcs12_without_a_password_has_the_empty_one() {
    assert_openssl_opens(&issued_web(&output("web.p12", "pkcs12")), "");
}

fn openssl_pkcs12(host: &Host, password: &str) -> Output {
    let mut openssl = command("openssl");
    openssl
        .args([
            "pkcs12",
            "-noenc",
            "-passin",
            &format!("pass:{password}"),
            "-in",
        ])
        .arg(host.path("web.p12"));
    Process::run(&mut openssl)
}

#[track_caller]
fn assert_openssl_opens(host: &Host, password: &str) {
    let text = openssl_pkcs12(host, password).expect_success().stdout;
    assert_eq!(
        Certificate::all_from_pem(&text),
        Certificate::all_from_pem(&host.read(host.file("web", "fullchain.pem")))
    );
    assert!(holds_key_of(&text, &host.leaf("web")));
}

fn holds_key_of(text: &str, leaf: &Certificate) -> bool {
    let blocks = pem::parse_many(text).unwrap_or_default();
    blocks
        .iter()
        .any(|block| block.tag() == "PRIVATE KEY" && leaf.matches_key(&pem::encode(block)))
}
