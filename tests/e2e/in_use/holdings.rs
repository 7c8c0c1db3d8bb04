//! What each target holds decides its health, whatever delays its delivery.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::delivery::scene::*;
use crate::delivery::verification::{server_with, verify};
use crate::harness::*;

/// A window that is closed now, and at this time of any other day.
fn closed_window(host: &mut Host) -> String {
    host.launcher.env.push(("TZ".into(), "UTC".into()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let hour = now.as_secs() / 3600 + 6;
    format!("window = '{}:00-{}:00'\n", hour % 24, (hour + 2) % 24)
}

/// Revision 2 is issued, for 90 days, and the reload of `db` waits for its window. The service
/// holds revision 1, which ends in 30 days.
fn waiting_for_its_window() -> Host {
    let mut host = Host::new();
    let service = host.recording_service("db") + &closed_window(&mut host);
    host.configure_local(&format!(
        "[issuer.local]\nvalidity = '90d'\n{}{service}",
        web("services = 'db'\n")
    ));
    host.renew();
    host.set_clock(60 * DAYS + 60);
    host.force("web").expect_success();
    host.assert_state("web", "renewing");
    host
}

fn target<'a>(entry: &'a Value, name: &str) -> &'a Value {
    let targets = entry["targets"].as_array().unwrap();
    let found = targets.iter().find(|target| target["name"] == name);
    found.unwrap_or_else(|| panic!("there is no target {name} in {entry:#}"))
}

fn sha256(host: &Host) -> String {
    let openssl = Process::run(
        command("openssl")
            .args(["x509", "-noout", "-sha256", "-fingerprint", "-in"])
            .arg(host.file("web", "cert.pem")),
    );
    let (_, digest) = openssl.stdout.trim().split_once('=').unwrap();
    digest.replace(':', "").to_lowercase()
}

#[test]
fn status_lists_each_target_as_seen_read_or_assumed() {
    let host = issued_web("");
    let port = free_port();
    let nginx = Nginx::serve(&host, port, "web");
    let address = loopback(port).to_string();
    let settings = [
        "services = ['front', 'db']\ndeploy_hook = 'true'\n".into(),
        output("site.pem", "cert"),
        nginx.service_section("front"),
        format!("verify = '{address}'\n"),
        host.recording_service("db"),
    ];
    declare_web(&host, &settings.concat());
    host.force("web").expect_success();

    let entry = host.assert_state("web", "ok");
    let output = format!("output {}", host.path("site.pem").display());
    for (name, evidence) in [
        ("folder", "read"),
        (&output, "read"),
        ("deploy hook", "assumed"),
        ("service db", "assumed"),
        ("service front", "seen"),
        (&address, "seen"),
    ] {
        let target = target(&entry, name);
        assert_eq!(target["evidence"], evidence, "{name}");
        assert_eq!(target["fingerprint"], sha256(&host), "{name}");
        assert_eq!(target["not_after"], entry["not_after"], "{name}");
        assert!(target["checked_at"].is_string(), "{name}");
    }
    host.run(&["status", "web"])
        .expect_text(&format!("{address}: {}", &sha256(&host)[..16]))
        .expect_text("; assumed");
}

#[test]
fn a_pause_does_not_hide_that_the_served_certificate_runs_out() {
    let mut host = waiting_for_its_window();
    host.run(&["pause", "web"]).expect_success();
    host.assert_state("web", "paused");

    host.set_clock(91 * DAYS);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["expired", "service db"]);
    assert_eq!(entry["severity"], "critical");
    assert_eq!(
        entry["in_use_until"],
        target(&entry, "service db")["not_after"]
    );

    // The table goes by the certificate in use, and not by the one on disk.
    let table = host.run(&["status"]);
    let row = table.stdout.lines().find(|line| line.starts_with("web"));
    assert!(row.unwrap().contains(" ago"), "{table}");
}

#[test]
fn a_pause_before_the_first_issuance_is_not_healthy() {
    for settings in ["", "placeholder = true"] {
        let host = host_with_web(settings);
        host.run(&["pause", "web"]);
        host.run(&["renew"]).expect_code(1);

        host.run(&["status"]).expect_code(1);
        let entry = host.assert_state("web", "pending");
        assert!(entry["next"].to_string().contains("certkeeper resume web"));
    }
}

#[test]
fn a_pause_does_not_excuse_a_reload_that_has_failed() {
    let host = issued_web(&format!("services = 'app'\n{}", loading_service("app")));
    host.write("app.broken", "");
    host.force("web").expect_code(1);

    host.run(&["pause", "web"]);
    assert_error(&host.assert_state("web", "undelivered"), &["out of order"]);
}

#[test]
fn what_is_put_in_during_a_pause_counts_as_in_use() {
    let host = issued_web(&output("site.pem", "fullchain"));
    host.run(&["pause", "web"]).expect_success();

    let ca = TestCa::generate();
    for (name, state) in [(NAME, "paused"), ("other.test", "undelivered")] {
        host.write("site.pem", ca.issue(&[name]).0);
        host.assert_state("web", state);
    }
    delete(&host, "site.pem");
    host.assert_state("web", "undelivered");
}

#[test]
fn a_service_that_waits_for_its_window_hides_no_other() {
    let mut host = issued_web("");
    let port = free_port();
    let address = loopback(port).to_string();
    let nginx = Nginx::serve(&host, port, "web");
    let settings = [
        "services = ['idle', 'db']\nverify_timeout = '1s'\n".into(),
        host.recording_service("idle"),
        format!("verify = '{address}'\n"),
        host.recording_service("db"),
        closed_window(&mut host),
    ];
    declare_web(&host, &settings.concat());
    host.renew();

    host.force("web").expect_code(1);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &[&address, "revision 1"]);

    drop(nginx);
    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "undelivered"), &["cannot verify"]);
    assert_eq!(host.reloads("db").len(), 1);
}

#[test]
fn a_server_that_dies_while_it_waits_for_its_window_is_noticed() {
    let mut host = issued_web("");
    let port = free_port();
    let nginx = Nginx::serve(&host, port, "web");
    let service = host.recording_service("db") + &closed_window(&mut host);
    declare_web(
        &host,
        &format!("services = 'db'\n{}{service}", verify(port, "1s")),
    );
    host.renew();
    host.force("web").expect_success();
    host.renew();

    let entry = host.assert_state("web", "renewing");
    let served = target(&entry, &loopback(port).to_string());
    assert_eq!(served["evidence"], "seen");
    assert_ne!(served["fingerprint"], sha256(&host));

    drop(nginx);
    host.run(&["renew"]).expect_code(1);
    host.assert_state("web", "undelivered");
}

#[test]
fn a_timer_that_never_meets_the_window_is_told_so_and_reloads_in_time() {
    let mut host = waiting_for_its_window();
    for day in [61, 67, 74] {
        host.set_clock(day * DAYS);
        host.run(&["renew"]).expect_code(1);
        assert_error(
            &host.assert_state("web", "undelivered"),
            &["missed its window"],
        );
    }
    assert_eq!(host.reloads("db").len(), 1);

    host.set_clock(81 * DAYS);
    host.renew();
    assert_eq!(host.reloads("db").len(), 2);
}

#[test]
fn a_service_that_lacks_an_added_name_is_not_healthy_until_its_window() {
    let mut host = Host::new();
    let service = host.recording_service("db") + &closed_window(&mut host);
    for (names, code) in [(&["a.test"][..], 0), (&["a.test", "b.test"], 1)] {
        let section = certificate("web", names);
        host.configure_local(&format!("{section}services = 'db'\n{service}"));
        host.run(&["renew"]).expect_code(code);
    }
    assert_error(
        &host.assert_state("web", "undelivered"),
        &["service db", "names"],
    );

    host.run(&["deploy", "web"]).expect_success();
    host.assert_state("web", "ok");
}

#[test]
fn an_appliance_that_is_reset_gets_its_hook_again() {
    let host = Host::new();
    let port = free_port();
    let (chain, key) = TestCa::generate().issue(&["appliance.invalid"]);
    let factory = chain + &key;
    host.write("appliance.pem", &factory);
    let mut appliance = Nginx::start(&host, port, &server_with(&host, port, "appliance.pem"));
    let hook = "cd $RENEWED_LINEAGE; cat fullchain.pem privkey.pem > $OLDPWD/appliance.pem; \
                kill -HUP $(cat $OLDPWD/nginx/nginx.pid)";
    declare_web(
        &host,
        &format!("deploy_hook = {hook:?}\n{}", verify(port, "3s")),
    );
    host.renew();

    host.write("appliance.pem", &factory);
    appliance.process.signal(Signal::SIGHUP);
    wait_until("it has been reset", || {
        (0..5).all(|_| served(port, NAME).unwrap() != host.leaf("web"))
    });

    host.renew();
    assert_eq!(served(port, NAME).unwrap(), host.leaf("web"));
    assert_eq!(host.revision("web"), 1);
}
