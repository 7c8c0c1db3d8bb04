//! A certificate keeps its facts through a rename.

use std::fs;

use crate::delivery::scene::*;
use crate::harness::*;

const TARGETS: &str = "services = 'app'\ndeploy_hook = 'echo ran >> hook.log'\n\
                       output = { path = 'site.pem', format = 'combined', on_retire = 'delete' }\n";

/// `web`, at revision 1 everywhere. `service_keys` go on in the section of its service.
pub(super) fn host_with_targets(service_keys: &str) -> Host {
    let mut host = Host::new();
    host.launcher.env.push(("TZ".into(), "UTC".into()));
    let service = host.recording_service("app") + service_keys;
    host.configure_local(&(web(TARGETS) + &service));
    host.renew();
    host
}

/// It opens in five to six hours.
pub(super) fn closed_window() -> String {
    let seconds = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let hour = seconds / 3600 + 6;
    format!("window = '{}:00-{}:00'\n", hour % 24, (hour + 2) % 24)
}

/// How often the hook has run, and the service was reloaded.
pub(super) fn runs(host: &Host) -> (usize, usize) {
    (host.lines("hook.log").len(), host.reloads("app").len())
}

pub(super) fn rename(host: &Host, from: &str, to: &str) {
    let config = host.read("config.toml");
    let renamed = config.replace(
        &format!("[certificate.{from}"),
        &format!("[certificate.{to}"),
    );
    assert_ne!(config, renamed);
    host.write("config.toml", renamed);
}

fn planned(host: &Host, list: &str) -> usize {
    let plan = host.run(&["check", "--plan", "--json"]).json();
    plan[list].as_array().unwrap().len()
}

#[test]
fn nothing_runs_for_the_same_bytes_and_a_reload_still_waits_for_its_window() {
    let mut host = host_with_targets(&closed_window());
    let first = host.leaf("web");
    rename(&host, "web", "second");
    assert_eq!(
        ["adopt", "order", "reload"].map(|list| planned(&host, list)),
        [1, 0, 0]
    );
    host.assert_state("second", "ok");
    host.renew();
    assert_eq!((host.leaf("second"), runs(&host)), (first, (1, 1)));

    host.force("second");
    rename(&host, "second", "third");
    host.assert_state("third", "renewing");
    host.renew();
    assert_eq!(host.assert_state("third", "renewing")["revision"], 2);
    assert_eq!(runs(&host), (2, 1));

    host.set_clock(6 * 3600);
    host.renew();
    host.assert_state("third", "ok");
    assert_eq!(runs(&host), (2, 2));
}

#[test]
fn a_failing_reload_stays_undelivered_and_keeps_its_back_off() {
    let host = host_with_web(&format!("services = 'app'\n{}", loading_service("app")));
    host.renew();
    host.write("app.broken", "");
    host.force("web").expect_code(1);
    let before = host.assert_state("web", "undelivered");

    rename(&host, "web", "site");
    assert_eq!(
        host.assert_state("site", "undelivered")["next"],
        before["next"]
    );
    host.run(&["status", "site"]).expect_code(1);

    let _daemon = host.daemon();
    wait_until("the new folder", || host.revision("site") == 2);
    assert_eq!(
        host.assert_state("site", "undelivered")["error"],
        before["error"]
    );
}

#[test]
fn a_rollback_and_a_pause_follow_there_and_back_and_outlast_the_store() {
    let host = host_with_targets("");
    host.force("web");
    let second = host.leaf("web");
    host.run(&["rollback", "web"]).expect_success();
    host.run(&["pause", "web"]).expect_success();
    let before = runs(&host);

    rename(&host, "web", "site");
    host.assert_state("site", "paused");
    host.run(&["renew"]);
    assert_eq!(host.assert_state("site", "paused")["revision"], 1);
    host.assert_matching_pair("site");
    host.run(&["resume", "site"]).expect_success();
    host.renew();
    assert_eq!((host.revision("site"), runs(&host)), (1, before));

    host.run(&["rollback", "site", "--to", "2"])
        .expect_success();
    assert_eq!(host.leaf("site"), second);
    host.force("site");
    host.run(&["pause", "site"]).expect_success();
    let (third, before) = (host.leaf("site"), runs(&host));

    rename(&host, "site", "web");
    host.run(&["renew"]);
    assert_eq!(host.assert_state("web", "paused")["revision"], 3);
    assert_eq!((host.leaf("web"), runs(&host)), (third, before));

    host.run(&["resume", "web"]).expect_success();
    host.force("web");
    let fourth = host.leaf("web");
    fs::remove_dir_all(host.state("store")).unwrap();
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 4);
    assert_eq!(host.leaf("web"), fourth);
}

#[test]
fn a_finalized_order_is_finished_under_the_new_name() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    ca.proxy.go_down();
    gate.open();
    renew.wait().expect_code(1);

    rename(&host, "web", "site");
    ca.proxy.come_back();
    host.renew();

    host.assert_issued_by("site", &ca);
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
    assert!(!exists(&host, host.state("certs/web/.next")));
}

#[test]
fn a_prune_before_any_run_loses_nothing() {
    let host = host_with_targets("");
    let first = host.leaf("web");
    rename(&host, "web", "site");

    host.run(&["prune"]).expect_success();
    host.renew();

    assert!(!exists(&host, host.state("certs/web")));
    host.run(&["history", "site"]).expect_text("got revision 1");
    assert_eq!((host.leaf("site"), runs(&host)), (first, (1, 1)));
}

#[test]
fn given_files_that_are_unfit_stay_at_risk() {
    let host = Host::new();
    let ca = TestCa::generate();
    let (chain, key) = ca.issue(&[NAME]);
    host.write("bought.pem", chain.clone() + &ca.root_pem());
    host.write("bought.key", key);
    host.write(
        "config.toml",
        "state_dir = 'state'\n[issuer.bought]\nkind = 'files'\n\
         [certificate.web]\ncert_file = 'bought.pem'\nkey_file = 'bought.key'\n",
    );
    host.renew();
    host.write("bought.pem", "half of a file");

    rename(&host, "web", "site");
    assert_error(&host.assert_state("site", "at-risk"), &["unfit"]);
    host.run(&["renew"]).expect_code(1);

    assert_error(&host.assert_state("site", "at-risk"), &["unfit"]);
    assert_eq!(host.leaf("site"), Certificate::from_pem(&chain));
}

#[test]
fn the_next_key_is_the_one_that_was_announced() {
    let host = issued_web("next_key = true");
    let records = host.run(&["tlsa", "web"]).expect_text("; next").stdout;

    rename(&host, "web", "site");

    assert_eq!(host.run(&["tlsa", "site"]).expect_success().stdout, records);
}

#[cfg(debug_assertions)]
#[test]
fn a_crash_at_any_step_costs_no_order_and_no_reload() {
    for_every_step(|step| {
        let host = host_with_targets("");
        host.force("web");
        let second = host.leaf("web");
        rename(&host, "web", "site");

        let crashed = crash_at(step, &host, &["renew"]);
        host.renew();

        assert_eq!(
            (host.assert_matching_pair("site"), runs(&host)),
            (second, (2, 2))
        );
        assert!(exists(&host, "site.pem"));
        assert!(exists(&host, host.file("site", "1/privkey.pem")));
        crashed
    });
}
