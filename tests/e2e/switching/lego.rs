use std::fs;

use serde_json::{Value, json};

use super::clients::*;
use crate::harness::*;

const CERT: &str = "old/certificates/a.test.crt";
const KEY: &str = "old/certificates/a.test.key";

fn by_http(ca: &Pebble, options: &str) -> String {
    format!("--http --http.port 127.0.0.1:{} {options}", ca.http_port)
}

fn get_wildcard(host: &Host, ca: &Pebble) {
    dns_hook(host, ca);
    lego(
        host,
        ca,
        &format!(
            "--dns exec --dns.resolvers {} --dns.propagation-wait 1ms -d *.w.test",
            ca.dns.address
        ),
        "run",
    );
}

#[test]
fn certificates_and_the_account_are_adopted() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    lego(
        &host,
        &ca,
        &by_http(&ca, "-d a.test -d b.test"),
        "run --no-bundle",
    );
    lego(
        &host,
        &ca,
        &by_http(&ca, "-d c.test --key-type ec384 --pem"),
        "run",
    );
    get_wildcard(&host, &ca);
    for ending in ["crt", "json"] {
        host.write(
            format!("old/certificates/odd.test.{ending}"),
            host.read(format!("old/certificates/c.test.{ending}")),
        );
    }
    host.write("old/certificates/odd.test.key", host.read(KEY));
    let tree = snapshot(&host.path(OLD));

    let output = host
        .run(&["import", "lego", OLD])
        .expect_code(1)
        .expect_text("does not match the private key");

    assert!(!output.text().contains("accounturi"));
    output
        .expect_text("its wildcard cannot be renewed")
        .expect_text("c.test.pem");
    host.assert_state("a.test", "ok");
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("_.w.test is at-risk");
    assert_eq!((snapshot(&host.path(OLD)), ca.orders()), (tree, 3));
    assert_current(&host, "a.test", CERT, KEY);
    assert_eq!(
        host.assert_issued_by("a.test", &ca).names,
        ["a.test", "b.test"]
    );
    assert_eq!(
        section(&host, "c.test")["key_type"].as_str(),
        Some("ecdsa-p384")
    );

    let replaced = host.leaf("a.test").ari_id();
    host.force("a.test").expect_success();
    assert_eq!(
        ca.proxy.requests(Kind::NewOrder).last().unwrap().payload()["replaces"],
        replaced
    );
    assert_eq!(ca.accounts(), 1);
    host.force("_.w.test")
        .expect_code(1)
        .expect_text("no DNS provider is set");
}

#[test]
fn a_fresh_host_gets_an_issuer_and_the_chosen_dns() {
    let (ca, mut host) = (Pebble::start(), Host::new());
    get_wildcard(&host, &ca);
    let dns = "[dns.mine]\nprovider = 'command'\ncommand = ['../dns-hook']\nfollow_cname = false\npropagation_timeout = '0s'";
    host.write("conf.d/mine.toml", dns);
    host.launcher
        .env
        .push(("STATE_DIRECTORY".into(), host.path("state").into()));
    host.launcher
        .env
        .push(("LEGO_CA_CERTIFICATES".into(), ca.ca_file().into()));

    host.run(&["import", "lego", OLD, "--dns", "other"])
        .expect_code(2);
    host.run(&["import", "lego", OLD, "--dns", "mine"])
        .expect_success()
        .expect_text(&ca.directory());

    host.force("_.w.test").expect_success();
    assert_eq!((ca.issued(), ca.accounts()), (2, 1));
}

#[test]
fn undo_hands_the_renewed_pair_to_lego() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    lego(&host, &ca, &by_http(&ca, "-d a.test"), "run");
    let files = files_under(&host.path(OLD));

    host.run(&["import", "lego", OLD, "--link"])
        .expect_success();
    host.force("a.test").expect_success();
    assert_current(&host, "a.test", CERT, KEY);
    host.run(&["import", "lego", OLD, "--undo"])
        .expect_success();

    assert_current(&host, "a.test", CERT, KEY);
    assert_eq!(files_under(&host.path(OLD)), files);
    assert_eq!(snapshot(&host.path(OLD))[&host.path(KEY)].0, 0o100_600);
    lego(
        &host,
        &ca,
        &by_http(&ca, "-d a.test"),
        "renew --days 999 --reuse-key --no-random-sleep --ari-disable",
    );
    assert_ne!(
        Certificate::read(host.path(CERT)).serial,
        host.assert_issued_by("a.test", &ca).serial
    );
}

/// Debian has no lego 5 yet, so lego 4's files are rearranged as the source of lego 5.3 lays them out.
#[test]
fn the_layout_and_config_file_of_lego_5_are_read() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    get_wildcard(&host, &ca);
    lego(&host, &ca, &by_http(&ca, "-d a.test"), "run");
    let read = |file: &str| serde_json::from_str::<Value>(&host.read(file)).unwrap();
    let account = format!(
        "old/accounts/127.0.0.1_{}/ops@example.test",
        ca.proxy.port()
    );
    let url = read(&format!("{account}/account.json"))["registration"]["uri"].clone();
    let registration = json!({ "status": "valid", "accountURL": url });
    let record = json!({ "id": "ops@example.test", "server": ca.directory(), "keyType": "EC256", "registration": registration });
    host.write(format!("{account}/account.json"), record.to_string());
    let key = host.path(format!("{account}/keys/ops@example.test.key"));
    fs::rename(key, host.path(format!("{account}/ops@example.test.key"))).unwrap();
    for (stem, id, domain) in [
        ("a.test", "site", "a.test"),
        ("_.w.test", "*.w.test", "*.w.test"),
    ] {
        let file = format!("old/certificates/{stem}.json");
        host.write(
            &file,
            json!({ "id": id, "domains": [domain], "profile": "default", "certUrl": read(&file)["certUrl"] })
                .to_string(),
        );
        for ending in ["crt", "issuer.crt", "key", "json"] {
            let path = |stem: &str| host.path(format!("old/certificates/{stem}.{ending}"));
            fs::rename(path(stem), path(&id.replace('*', "_"))).unwrap();
        }
    }
    host.write("dns.env", "EXEC_PATH=./dns-hook\n");
    host.script(
        "deployed",
        "echo \"$1 $LEGO_HOOK_CERT_NAME $LEGO_HOOK_CERT_PATH\" >> hooks.log",
    );
    host.write(
        ".lego.yml",
        format!(
            "storage: old\nchallenges:\n  web:\n    http: {{ webroot: www/a.test }}\n  zone:\n    dns:\n      provider: exec\n      \
             envFile: dns.env\n      resolvers: ['{}']\n      propagation: {{ wait: 1ms }}\n\
             certificates:\n  site: {{ challenge: web, domains: [a.test] }}\n  '*.w.test': {{ challenge: zone }}\n\
             hooks:\n  deploy: {{ command: './deployed $(id)' }}\n",
            ca.dns.address
        ),
    );
    let _nginx = web_server(&host, &ca, &["a.test"]);

    host.run(&["import", "lego", OLD]).expect_success();
    host.renew();
    assert_eq!(ca.orders(), 2);
    host.run(&["renew", "--force", "--all"]).expect_success();

    assert_eq!((ca.issued(), ca.accounts()), (4, 1));
    assert!(host.lines("hooks.log").contains(&format!(
        "$(id) site {}",
        host.file("site", "fullchain.pem").display()
    )));
}

#[test]
fn an_imported_certificate_with_a_barred_key_counts_as_revoked() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    lego(&host, &ca, &by_http(&ca, "-d a.test"), "run");
    let theirs = host.read(KEY);
    host.write("own.key", &theirs);
    host.configure(
        &ca,
        &(certificate("web", &["web.test"]) + "key_file = 'own.key'\n"),
    );
    host.renew();
    host.run(&["revoke", "web"]).expect_code(1);

    host.run(&["import", "lego", OLD]);

    host.assert_state("a.test", "revoked");
    host.run(&["renew", "a.test"]).expect_success();
    assert!(!host.leaf("a.test").matches_key(&theirs));
}
