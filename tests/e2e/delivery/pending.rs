//! A delivery is pending until it is done, and is never retried by ordering.

use std::time::SystemTime;

use super::scene::*;
use crate::harness::*;

#[test]
fn a_failed_reload_is_retried_by_each_renew_and_causes_no_order() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &web(&format!("services = 'app'\n{}", loading_service("app"))),
    );
    host.write("app.broken", "");

    for tries in 1..=3 {
        host.run(&["renew"])
            .expect_code(1)
            .expect_text("out of order");
        assert_eq!(host.lines("app.tries").len(), tries);
    }
    let entry = host.assert_state("web", "undelivered");
    assert!(
        entry["severity"] == "warning" && entry["failures"] == 3 && entry["revision"] == 1,
        "{entry:#}"
    );
    assert_error(&entry, &["app", "out of order"]);
    host.run(&["status"])
        .expect_code(1)
        .expect_text("undelivered");

    delete(&host, "app.broken");
    host.renew();
    assert_loaded(&host, "app");
    assert!(host.assert_state("web", "ok")["error"].is_null());
    assert_eq!(ca.orders(), 1);
}

#[test]
fn the_daemon_retries_with_growing_pauses_until_it_works() {
    let host = host_with_web(&format!("services = 'app'\n{}", loading_service("app")));
    host.write("app.broken", "");
    let began = SystemTime::now();
    let _daemon = host.daemon();

    let entry = host.wait_for_status("web", "has failed twice", |entry| {
        entry["failures"].as_u64() >= Some(2)
    });
    assert_eq!(entry["state"], "undelivered");
    // The pauses are at least 1.5 and 3 seconds, and times are shown in whole ones.
    assert!(
        parse_time(&entry["next_attempt"]) >= began + std::time::Duration::from_secs(3),
        "{entry:#}"
    );

    delete(&host, "app.broken");
    assert_eq!(host.wait_for_state("web", "ok")["revision"], 1);
    assert_loaded(&host, "app");
}

#[test]
fn a_reload_that_a_crash_cut_off_is_made_again() {
    let reload = format!("echo try >> tries; {WAIT_FOR_GO}");
    let host = host_with_web(&format!(
        "services = 'app'\n[service.app]\ncommand = {reload:?}"
    ));
    let mut daemon = host.daemon();
    wait_until("the reload has begun", || exists(&host, "waiting"));
    daemon.kill();
    host.write("go", "");

    assert_error(&host.assert_state("web", "undelivered"), &["app"]);
    host.renew();

    assert_eq!(host.lines("tries").len(), 2);
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[cfg(debug_assertions)]
#[test]
fn a_crash_at_any_step_leaves_no_target_behind() {
    let outputs = output("out/cert.pem", "cert") + &output("out/key.pem", "key");
    let hook = "deploy_hook = 'cp $RENEWED_LINEAGE/cert.pem hook.$$; mv hook.$$ hook.pem'";
    for_every_step(|step| {
        let host = issued_web(&format!(
            "services = 'app'\n{hook}\n{outputs}{}",
            loading_service("app")
        ));
        let crashed = crash_at(step, &host, &["renew", "--force", "web"]);

        host.renew();

        assert!(host.assert_state("web", "ok")["revision"].as_u64() <= Some(2));
        for target in ["app", "hook", "out/cert"] {
            assert_loaded(&host, target);
        }
        assert!(host.leaf("web").matches_key(&host.read("out/key.pem")));
        assert_eq!(
            files_under(&host.path("out")),
            ["out/cert.pem", "out/key.pem"].map(|path| host.path(path))
        );
        crashed
    });
}

#[test]
fn a_service_output_or_hook_that_is_added_takes_effect_with_no_order() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    let services = loading_service("app") + &loading_service("late");

    host.configure(&ca, &web(&format!("services = 'app'\n{services}")));
    host.assert_state("web", "undelivered");
    host.renew();
    assert_loaded(&host, "app");

    let _daemon = host.daemon();
    let hook = "deploy_hook = 'cp $RENEWED_LINEAGE/cert.pem hook.pem'";
    host.configure(
        &ca,
        &web(&format!(
            "services = ['app', 'late']\n{hook}\n{}{services}",
            output("copy.pem", "cert")
        )),
    );
    wait_until("the new service is reloaded", || exists(&host, "late.pem"));
    host.wait_for_state("web", "ok");

    for target in ["late", "hook", "copy"] {
        assert_loaded(&host, target);
    }
    assert_eq!(ca.orders(), 1);
}

#[test]
fn a_service_that_is_taken_out_has_nothing_pending() {
    let host = host_with_web(&format!("services = 'app'\n{}", loading_service("app")));
    host.write("app.broken", "");
    host.run(&["renew"]).expect_code(1);

    declare_web(&host, "");
    host.renew();

    host.assert_state("web", "ok");
    assert_eq!(host.lines("app.tries").len(), 1);
}

#[test]
fn deploy_delivers_again_with_or_without_the_daemon() {
    let copy = output("copy.pem", "cert");
    let host = issued_web(&format!(
        "services = 'app'\ndeploy_hook = 'echo >> hook'\n{copy}{}",
        loading_service("app")
    ));
    let deploy = |deliveries: usize| {
        host.run(&["deploy", "web"]).expect_success();
        assert_eq!(
            (host.lines("app.tries").len(), host.lines("hook").len()),
            (deliveries, deliveries)
        );
    };

    delete(&host, "copy.pem");
    deploy(2);
    assert_loaded(&host, "copy");
    let _daemon = host.daemon();
    deploy(3);

    host.write("app.broken", "");
    host.run(&["deploy", "web"])
        .expect_code(1)
        .expect_text("out of order");
    assert_eq!(host.assert_state("web", "undelivered")["revision"], 1);
}

#[test]
fn deploy_orders_nothing_even_when_there_is_no_certificate_yet() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.run(&["deploy", "web"])
        .expect_code(1)
        .expect_text("web");
    assert!(
        !host
            .run(&["deploy", "unheard-of"])
            .expect_text("unheard-of")
            .status
            .success()
    );
    assert_eq!(ca.proxy.count(Kind::NewOrder), 0);
}

#[test]
fn a_reload_that_stays_pending_turns_critical_as_the_certificate_in_use_runs_out() {
    let mut host = issued_web(&format!(
        "services = 'app'\ncritical_before = '5d'\n{}",
        loading_service("app")
    ));
    host.write("app.broken", "");

    host.set_clock(22 * DAYS);
    host.run(&["renew"]).expect_code(1);
    assert_eq!(
        host.assert_state("web", "undelivered")["severity"],
        "warning"
    );

    host.set_clock(27 * DAYS);
    let entry = host.assert_state("web", "undelivered");
    assert!(
        entry["severity"] == "critical" && entry["revision"] == 2,
        "{entry:#}"
    );
}
