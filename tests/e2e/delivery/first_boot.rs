//! Before the first issuance: `placeholder` and `wait`.

use super::scene::*;
use crate::harness::*;

#[test]
fn a_placeholder_fills_every_file_and_never_counts_as_healthy() {
    let ca = Pebble::start();
    let host = Host::new();
    let copy = output("copy.pem", "combined");
    host.configure(
        &ca,
        &web(&format!(
            "placeholder = true\ndeploy_hook = 'echo >> hook'\n{copy}"
        )),
    );
    let gate = ca.proxy.hold(Kind::Directory);
    let _daemon = host.daemon();

    wait_until("the placeholder is written", || exists(&host, "copy.pem"));
    let placeholder = host.leaf("web");
    assert_eq!(
        (&placeholder.names[..], &placeholder.issuer),
        (&[NAME.to_owned()][..], &placeholder.subject)
    );
    assert!(placeholder.matches_key(&host.read(host.file("web", "privkey.pem"))));
    assert_eq!(access(host.file("web", "privkey.pem")).2, 0o600);
    assert_loaded(&host, "copy");
    let entry = host.assert_state("web", "pending");
    assert!(
        entry["revision"] == 0 && entry["not_after"].is_null(),
        "{entry:#}"
    );
    assert_eq!(host.status()["healthy"], false);
    host.run(&["wait", "web", "--timeout", "1s"])
        .expect_code(1)
        .expect_text("web");
    assert!(!exists(&host, "hook"), "a hook was given the placeholder");

    gate.open();
    assert_eq!(host.wait_for_state("web", "ok")["revision"], 1);
    host.assert_issued_by("web", &ca);
    assert_loaded(&host, "copy");
    host.run(&["rollback", "web"]).expect_code(1);
}

#[test]
fn a_placeholder_never_replaces_a_real_certificate_even_an_expired_one() {
    let ca = Pebble::start();
    let mut host = Host::new();
    host.configure(&ca, &web("placeholder = true"));
    host.renew();
    let real = host.leaf("web");

    ca.proxy.go_down();
    host.set_clock(100 * DAYS);
    host.run(&["renew"]).expect_code(1);

    host.assert_state("web", "expired");
    assert_eq!(host.leaf("web"), real);
    host.run(&["wait", "web", "--timeout", "1s"]).expect_code(1);
}

#[test]
fn wait_returns_once_the_real_certificate_and_its_outputs_are_there() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &web(&format!(
            "placeholder = true\n{}",
            output("copy.pem", "cert")
        )),
    );
    let gate = ca.proxy.hold(Kind::Finalize);

    // It comes first, and must not keep the daemon from the lock.
    let mut wait = host.spawn(&["wait", "web"]);
    let _daemon = host.daemon();
    gate.wait_for_arrival();
    host.assert_state("web", "pending");
    assert!(wait.is_running());

    gate.open();
    wait.wait().expect_success();
    assert_eq!(
        Certificate::read(host.path("copy.pem")),
        host.assert_issued_by("web", &ca)
    );
}

#[test]
fn wait_does_not_wait_for_the_reload_of_the_unit_that_it_holds_back() {
    let host = host_with_web(&format!(
        "services = 'app'\n[service.app]\ncommand = {WAIT_FOR_GO:?}\ntimeout = '1h'"
    ));
    let mut renew = host.spawn(&["renew"]);

    host.run(&["wait", "web"]).expect_success();

    host.assert_matching_pair("web");
    host.write("go", "");
    renew.wait().expect_success();
}

#[test]
fn wait_times_out_while_a_certificate_or_an_output_is_missing() {
    let host =
        host_with_web(&(output("blocked/web.pem", "cert") + &certificate("api", &["api.test"])));
    host.write("blocked", "a file where the folder should be");
    host.run(&["wait", "api", "--timeout", "1s"])
        .expect_code(1)
        .expect_text("api");
    assert_eq!(host.revision("api"), 0, "wait issued a certificate");

    host.run(&["renew"]).expect_code(1);
    host.run(&["wait", "api"]).expect_success();
    host.run(&["wait", "api", "web", "--timeout", "1s"])
        .expect_code(1)
        .expect_text("web");
}
