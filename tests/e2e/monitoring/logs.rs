//! The log, and the progress line.

use serde_json::Value;

use super::scene::*;
use crate::harness::*;

#[test]
fn the_journal_gets_priorities_and_only_the_journal() {
    let mut host = host_with(&web(""));
    host.write("broken", "");
    host.launcher
        .env
        .push(("JOURNAL_STREAM".into(), "1:2".into()));
    let plain = host.run(&["renew"]).expect_code(1).stderr;
    assert!(
        plain.contains("Z INFO  web: ") && !plain.contains("<6>"),
        "{plain}"
    );

    let under_journald = "JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr) exec \"$@\"";
    host.launcher
        .wrapper
        .extend(["sh", "-c", under_journald, "sh"].map(Into::into));
    let log = host.force("web").expect_code(1).stderr;
    assert!(
        log.lines()
            .all(|line| ["<3>", "<4>", "<6>"].iter().any(|it| line.starts_with(it))),
        "{log}"
    );
    let has = |priority, words| {
        log.lines()
            .any(|line| line.starts_with(priority) && line.contains(words))
    };
    assert!(
        has("<6>web: ", "revision 2") && has("<3>", "out of order"),
        "{log}"
    );
}

#[test]
fn every_line_is_json_on_request() {
    let host = host_with(&web(""));
    host.write("broken", "");
    let log = host
        .run(&["renew", "--log-format", "json"])
        .expect_code(1)
        .stderr;
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .all(|line| line["time"].is_string() && line["message"].is_string()),
        "{log}"
    );
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "info" && line["certificate"] == "web"),
        "{log}"
    );
    assert!(lines.iter().any(|line| line["level"] == "error"), "{log}");
}

#[test]
fn a_failure_that_repeats_is_logged_in_full_once() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let detail = "the service is down for maintenance, and will be for a good while; these are its last words";
    ca.proxy.on(Kind::NewOrder, move |_| {
        Answer::problem(500, "serverInternal", detail)
    });
    let mut daemon = host.daemon();
    host.wait_for_status("web", "has failed three times", |web| {
        web["failures"].as_u64() >= Some(3)
    });
    let log = daemon.stop().expect_text("times in a row").stderr;
    assert_eq!(log.matches(detail).count(), 1, "{log}");
}

#[test]
fn a_long_renew_shows_progress_on_a_terminal_and_takes_it_away() {
    let config = web(&certificate("quick", &["quick.test"]));
    let host = host_with(&config.replace(
        "if [ -e broken ]",
        "until [ -e go ]; do sleep 0.1; done; if false",
    ));
    let mut renew = on_terminal(&host, "", "renew");
    renew.wait_for_log("1 of 2 certificates done");
    host.write("go", "");
    let output = renew.wait().expect_success();
    let screen: Vec<_> = output
        .stdout
        .lines()
        .filter_map(|line| line.rsplit("\r\x1b[K").next())
        .collect();
    assert!(
        screen
            .iter()
            .all(|line| !line.contains("certificates done")),
        "{screen:#?}"
    );
    assert!(
        screen
            .iter()
            .any(|line| line.starts_with("web: issued revision 1")),
        "{screen:#?}"
    );

    host.configure_local(&web("").replace("if [ -e broken ]", "sleep 1; if false"));
    assert_eq!(
        on_terminal(&host, "", "renew --quiet --force web")
            .wait()
            .expect_success()
            .stdout,
        ""
    );
}
