//! Hooks, reloads and verifications.

use super::*;

const NGINX: &str = "services = 'nginx'";

fn nginx() -> Subject {
    Subject::Service("nginx".into())
}

/// The certificates that the running reload is for.
fn reloading(host: &Host) -> Vec<&str> {
    match host.running.get(&nginx()) {
        Some(Job::Reload { deliveries, .. }) => {
            deliveries.iter().map(|(name, _)| name.as_str()).collect()
        }
        _ => Vec::new(),
    }
}

/// `c000` waits for its reload, while `c001` is still being ordered.
fn one_of_two_written() -> Host {
    let mut host = Host::daemon(&many(2, NGINX));
    host.start();
    host.finish("c000", Work::Issue);
    host.finish("c000", Work::Files);
    assert!(reloading(&host).is_empty());
    host
}

#[test]
fn one_reload_serves_the_certificates_that_are_renewed_together() {
    let mut host = one_of_two_written();
    host.finish("c001", Work::Issue);
    host.finish("c001", Work::Files);
    assert_eq!(reloading(&host), ["c000", "c001"]);
}

#[test]
fn a_reload_waits_for_a_slow_order_for_half_a_minute() {
    let mut host = one_of_two_written();
    let deadline = host.now + 30 * SECOND;
    assert_eq!(host.scheduler.next_wake(host.now), Some(deadline));

    host.wait(29 * SECOND);
    assert!(reloading(&host).is_empty());
    host.wait(SECOND);
    assert_eq!(reloading(&host), ["c000"]);
}

#[test]
fn a_reload_does_not_wait_for_an_order_that_is_held_up_by_others() {
    for pace in [Pace::Waiting, Pace::Stuck(Cause::FileSystem)] {
        let mut host = one_of_two_written();
        host.pace(step("c001", Work::Issue), pace);
        assert_eq!(reloading(&host), ["c000"], "{pace:?}");
    }
}

#[test]
fn a_reload_never_starts_while_files_are_being_written() {
    let mut host = one_of_two_written();
    host.finish("c001", Work::Issue);

    host.wait(60 * SECOND);
    assert!(reloading(&host).is_empty());
    host.finish("c001", Work::Files);
    assert_eq!(reloading(&host), ["c000", "c001"]);
}

#[test]
fn a_reload_that_hangs_keeps_files_from_changing_only_for_a_moment() {
    let mut host = one_of_two_written();
    host.wait(30 * SECOND);

    host.finish("c001", Work::Issue);
    assert!(host.doing(Work::Files).is_empty());
    host.wait(3 * SECOND);
    assert_eq!(host.doing(Work::Files), ["c001"]);
}

#[test]
fn a_stuck_reload_makes_its_certificates_unhealthy_until_it_ends() {
    let mut host = Host::daemon(&certificate("web", NGINX)).with_deliveries(Stage::Write);
    host.start();

    host.pace(nginx(), Pace::Stuck(Cause::FileSystem));
    let error = host.unchecked("web").unwrap();
    assert!(error.starts_with("the reload of nginx is stuck"), "{error}");

    host.store_deliveries("web", Stage::Reload);
    host.end(&nginx(), JobOutcome::Reloaded { unsaved: vec![] });
    assert_eq!(host.unchecked("web"), None);
}

#[test]
fn a_shared_hook_that_fails_for_some_leaves_the_others_their_turn() {
    let config = many(4, "deploy_hook = 'shared-hook'");
    let mut host = Host::daemon(&config).with_deliveries(Stage::Write);
    host.start();

    // Each has backed off, and is ready again, before the next one's turn is over.
    for certificate in ["c000", "c001", "c002"] {
        assert_eq!(host.doing(Work::Hook), [certificate]);
        host.wait(60 * SECOND);
        host.fail(certificate, Work::Hook);
    }
    assert_eq!(host.doing(Work::Hook), ["c003"]);
}

#[test]
fn slow_verifications_let_others_start_up_to_a_limit() {
    const FEW_FILES: usize = 100;
    let sizes = Sizes::for_open_files(FEW_FILES);
    let config = many(20, "verify = '127.0.0.1:443'");
    let mut host = Host::new(&config, true, FEW_FILES).with_deliveries(Stage::Write);
    host.start();
    assert_eq!(host.doing(Work::Verify).len(), sizes.verifications);

    for subject in Vec::from_iter(host.running.keys().cloned()) {
        host.pace(subject, Pace::Slow);
    }
    let running = host.doing(Work::Verify).len();
    assert_eq!(running, sizes.verifications + sizes.overflow);
}

#[test]
fn a_daemon_verifies_again_though_nothing_has_changed() {
    let config = certificate("web", "verify = '127.0.0.1:443'");
    let mut host = Host::daemon(&config).with_deliveries(Stage::Verify);
    host.start();
    host.finish("web", Work::Verify);

    host.wait(SECOND);
    assert!(host.doing(Work::Verify).is_empty());
    host.wait(DAY);
    assert_eq!(host.doing(Work::Verify), ["web"]);
}
