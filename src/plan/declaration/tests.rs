//! The fingerprints here are stored by every release, and must never change.

use super::*;
use crate::model::{KeyType, Usage};
use crate::plan::delivery::tests::config;

fn declaration(settings: &str) -> Declaration {
    let config = config(settings);
    Declaration::of(config.certificates.values().next().unwrap(), &config)
}

#[test]
fn the_fingerprint_of_an_output_is_the_same_in_every_release() {
    for (settings, expected) in [
        ("format = 'cert'", "a4f2714398e9e1fb2e178215f973f86b"),
        ("format = 'chain'", "6829748d6d62b7afe5c28beefb277e89"),
        (
            "format = 'fullchain', include_root = true",
            "b9eb5d0faf7700da0183b7799fd3de65",
        ),
        (
            "format = 'key', owner = 'root', group = '0'",
            "a767f71573a7f1de77ee9c9a0e60d9e1",
        ),
        (
            "format = 'combined', mode = '0400'",
            "893d0cca4d3bd9f6b5cec962ed5a4632",
        ),
        (
            "format = 'ca', on_retire = 'delete'",
            "85802c1243e5c4147cff55442dbb1849",
        ),
        ("format = 'der'", "376cd6ac6df52b179842ba9b057ab61f"),
        ("format = 'key-pkcs1'", "5d637d0989927d22d43fdd078da00a13"),
        (
            "format = 'pkcs12', password_file = '/etc/pw', alias = 'tomcat'",
            "eef41e7025fbb97c2def3fe8c2101b36",
        ),
        (
            "format = 'pkcs12', password_credential = 'pw'",
            "75375ed07a3a839520ca7073da47f3c8",
        ),
        (
            "format = 'pkcs12-legacy', password_env = 'PW'",
            "fdf1b98eca51abf9b640746d8ea049d0",
        ),
    ] {
        let declaration = declaration(&format!("output = [{{ path = '/a', {settings} }}]"));
        let (_, fingerprint) = declaration.targets.last().unwrap();
        assert_eq!(fingerprint.to_string(), expected, "{settings}");
    }
}

#[test]
fn the_fingerprint_of_a_declaration_is_the_same_in_every_release() {
    let mut declaration = declaration("");
    assert_eq!(
        declaration.fingerprint().to_string(),
        "de92f75b0c9f38d380db1c75682dacb9"
    );

    declaration.renew_before = Some(Duration::from_secs(7 * 86_400));
    let request = &mut declaration.sources[0].request;
    request.names = vec![
        "b.example.org".parse().unwrap(),
        "a.example.org".parse().unwrap(),
    ];
    request.key_type = KeyType::Rsa2048;
    request.usages.insert(Usage::Client);
    request.subject = Some("CN=admin,O=Example".into());
    assert_eq!(
        declaration.fingerprint().to_string(),
        "c3aea01bf5e3363f9adce65a306aba16"
    );
}

#[test]
fn a_profile_and_an_external_key_keep_their_spelling_in_the_fingerprint() {
    let mut declaration = declaration("");
    let request = &mut declaration.sources[0].request;
    request.profile = Some("short \"lived\"".into());
    request.external_key = Some(Fingerprint::default());

    let request = concat!(
        r#"{"names":[],"key_type":"ecdsa-p256","profile":"short \"lived\"","usages":["server"],"#,
        r#""external_key":"00000000000000000000000000000000"}"#,
    );
    let expected = Fingerprint::of_parts(["0", "local:local", "example.org", request]);
    assert_eq!(declaration.fingerprint(), expected);
}

#[test]
fn a_redirect_changes_nothing_that_is_ordered_or_delivered() {
    let without = declaration("web_server = 'nginx'");
    for value in [true, false] {
        let with = declaration(&format!("web_server = 'nginx'\nredirect = {value}"));
        assert_eq!(with, without);
    }
}
