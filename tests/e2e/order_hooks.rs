//! `before_order`, `after_order` and `http_command` in a hand-written config.

use crate::harness::*;

const HOOKS: &str = "before_order = 'echo open >> log'\n\
    after_order = 'echo \"close $RENEWED_DOMAINS/$FAILED_DOMAINS\" >> log'\n";

#[test]
fn after_order_follows_a_failure_and_a_crash() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &format!(
            "{}{HOOKS}http_command = 'true'\n",
            certificate("web", &["a.test"])
        ),
    );
    host.run(&["renew"]).expect_code(1);
    assert_eq!(host.lines("log"), ["open", "close /a.test"]);

    host.configure(
        &ca,
        &format!(
            "{}{HOOKS}http_command = 'kill -9 $PPID; :'\n",
            certificate("web", &["a.test"])
        ),
    );
    assert!(host.run(&["renew"]).was_killed());
    assert_eq!(host.lines("log").last().unwrap(), "open");
    host.configure(&ca, "");
    host.run(&["renew"]);
    assert!(host.lines("log").last().unwrap().starts_with("close"));
}

#[test]
fn a_failing_before_order_costs_no_validation() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &format!(
            "{}before_order = 'echo no way; false'\n",
            certificate("web", &["a.test"])
        ),
    );
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("`before_order` failed")
        .expect_text("no way");
    assert_eq!((ca.failed_validations(), ca.issued()), (0, 0));
}
