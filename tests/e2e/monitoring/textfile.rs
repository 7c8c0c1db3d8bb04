//! The metrics as a file.

use std::os::unix::fs::PermissionsExt;

use super::scene::*;
use crate::harness::*;

const TEXTFILE: &str = "[metrics]\ntextfile = 'web.prom'\n";

#[test]
fn each_one_shot_writes_it_and_it_is_listed() {
    let mut host = host_with(&web(TEXTFILE));
    host.set_umask(0o077);
    host.write("broken", "");
    host.run(&["renew"]).expect_code(1);
    let page = host.read("web.prom");
    assert_promtool_accepts(&host, &page);
    assert_eq!(
        (web_metric(&page, "healthy"), web_metric(&page, "severity")),
        (Some(0), Some(1))
    );
    assert_eq!(
        host.path("web.prom")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o644
    );
    host.run(&["files"]).expect_text("web.prom");

    delete(&host, "broken");
    host.set_clock(3600);
    host.renew();
    let later = host.read("web.prom");
    assert_eq!(
        (web_metric(&later, "healthy"), metric(&later, "warnings")),
        (Some(1), Some(0))
    );
    let written = |page| metric(page, "last_run_timestamp_seconds").unwrap();
    assert!(written(&later) >= written(&page) + 3600);

    host.configure_local(&web(&TEXTFILE.replace("web.prom", "moved.prom")));
    host.renew();
    assert!(host.path("moved.prom").exists() && !host.path("web.prom").exists());
}

#[test]
fn an_overdue_renewal_moves_it_with_no_error_recorded() {
    let mut host = host_with(&web(&(certificate("other", &["other.test"]) + TEXTFILE)));
    host.renew();
    host.set_clock(16 * 3600);
    host.run(&["renew", "other"]).expect_success();
    let page = host.read("web.prom");
    assert_eq!(
        (
            web_metric(&page, "healthy"),
            web_metric(&page, "failures_total")
        ),
        (Some(0), Some(0))
    );
}

#[test]
fn a_file_that_is_not_ours_stays() {
    let host = host_with(&web(TEXTFILE));
    host.write("web.prom", "backups_total 3\n");
    host.renew().expect_text("was not written by certkeeper");
    assert_eq!(host.read("web.prom"), "backups_total 3\n");
    assert!(!host.run(&["files"]).stdout.contains("web.prom"));
}

#[test]
fn an_idle_daemon_keeps_it_fresh() {
    let host = host_with(&web(TEXTFILE).replace("24h", "2m"));
    let _daemon = host.daemon();
    host.wait_for_state("web", "ok");
    let read = |name: &str| metric(&host.lines("web.prom").join("\n"), name);
    let first = wait_for("it is written", || read("last_run_timestamp_seconds"));
    wait_until("it is written again", || {
        read("last_run_timestamp_seconds") > Some(first + 2)
    });
    assert_eq!(read("certificate_revision{certificate=\"web\"}"), Some(1));
}
