//! `renew --dry-run`.

use std::fs;
use std::path::PathBuf;

use super::{beside, watch_challenges, web};
use crate::harness::*;

const DRY_RUN: [&str; 2] = ["renew", "--dry-run"];

#[test]
fn rehearses_with_its_own_account_and_leaves_all_alone() {
    let (production, staging, host) = stage();
    host.renew();
    let before = (
        delivered(&host),
        host.status_of("web"),
        production.proxy.count(Kind::NewOrder),
    );
    let answered = watch_challenges(&staging);

    host.run(&DRY_RUN).expect_success().expect_text("web");
    assert_eq!(answered(), ["http-01"]);
    assert_eq!(
        (
            delivered(&host),
            host.status_of("web"),
            production.proxy.count(Kind::NewOrder)
        ),
        before
    );
    let key = |ca: &Pebble| {
        ca.proxy
            .requests(Kind::NewAccount)
            .pop()
            .unwrap()
            .protected()["jwk"]
            .clone()
    };
    assert_ne!(key(&staging), key(&production));

    let _daemon = host.daemon();
    host.run(&DRY_RUN).expect_success();
    assert_eq!(
        (delivered(&host), staging.accounts(), production.issued()),
        (before.0, 1, 1)
    );
}

#[test]
fn installs_nothing_where_there_is_no_certificate_yet() {
    let (production, staging, host) = stage();
    host.run(&DRY_RUN).expect_success();

    assert!(staging.orders() > 0);
    assert_eq!(
        (host.revision("web"), production.proxy.count(Kind::Any)),
        (0, 0)
    );
    assert!(
        !host.path("out.pem").exists()
            && host.reloads("app").is_empty()
            && !host.path("hooked").exists()
    );
}

#[test]
fn never_passes_on_a_cached_authorization_and_its_failure_is_not_the_certificates() {
    let (_production, staging, host) = stage();
    host.renew();
    let answered = watch_challenges(&staging);
    host.run(&DRY_RUN).expect_success();
    host.run(&DRY_RUN).expect_success();
    assert_eq!(answered().len(), 2);

    staging.dns.servfail("example.test");
    host.run(&DRY_RUN)
        .expect_code(1)
        .expect_text("example.test");
    assert_eq!(host.assert_state("web", "ok")["failures"], 0);
}

#[test]
fn takes_only_the_named_certificates() {
    let (_production, staging, host) = stage();
    host.write("conf.d/other.toml", certificate("other", &["other.test"]));
    host.run(&["renew", "--dry-run", "other"]).expect_success();

    assert_eq!(
        (
            staging.proxy.orders_for("other.test"),
            staging.proxy.orders_for("example.test")
        ),
        (1, 0)
    );
}

#[test]
fn without_a_staging_directory_says_so_and_leaves_production_alone() {
    let ca = Pebble::start();
    Host::with_web(&ca)
        .run(&DRY_RUN)
        .expect_code(1)
        .expect_text("staging");

    assert_eq!(ca.proxy.count(Kind::Any), 0);
}

/// The staging CA reuses every valid authorization.
fn stage() -> (Pebble, Pebble, Host) {
    let production = Pebble::start();
    let host = Host::new();
    let staging = beside(
        &production,
        PebbleOptions {
            authorization_reuse_percent: 100,
            ..Default::default()
        },
    );
    host.write(
        "both.pem",
        host.read(production.ca_file()) + &host.read(staging.ca_file()),
    );
    let targets = "services = 'app'\ndeploy_hook = 'echo ran >> hooked'\n\
        output = [{ path = 'out.pem', format = 'combined' }]\n";
    let issuer = format!(
        "[issuer.pebble]\nstaging_directory = '{}'\nca_file = 'both.pem'\n",
        staging.directory()
    );
    host.configure(
        &production,
        &(web() + targets + &issuer + &host.recording_service("app")),
    );
    (production, staging, host)
}

/// The certificate's files and its output, and the logs of its service and hook.
fn delivered(host: &Host) -> Vec<(PathBuf, String)> {
    let outside = ["out.pem", "app.reloads", "hooked"].map(|file| host.path(file));
    let files = files_under(&host.state("certs"))
        .into_iter()
        .filter(|file| !file.is_dir())
        .chain(outside);
    files
        .map(|file| (file.clone(), fs::read_to_string(file).unwrap()))
        .collect()
}
