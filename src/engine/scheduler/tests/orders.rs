//! How many orders run at once, and which must wait for others.

use super::*;

const WEBROOT: &str = "webroot = '/var/www'";
const STOPS_SERVER: &str = "before = 'stop-server'\nafter = 'start-server'";

#[test]
fn the_issuer_the_challenge_and_the_open_files_limit_the_orders() {
    const DNS: &str = "[dns.zone]\nprovider = 'command'\ncommand = 'edit-zone'\n";
    const FLEET: &str = "[fleet]\netcd = 'http://127.0.0.1'\nsecret_file = 's'\nhost = 'h'\n";

    for (sections, keys, open_files, orders) in [
        ("", "", MANY_FILES, 256),
        ("", WEBROOT, MANY_FILES, 256),
        (DNS, "dns = 'zone'", MANY_FILES, 16),
        (FLEET, "", MANY_FILES, 8),
        ("concurrency = 3\n", "", MANY_FILES, 3),
        ("concurrency = 150\n", "", MANY_FILES, 150),
        ("", "", 1024, 61),
        ("concurrency = 1000\n", "", 64, 1),
    ] {
        let config = format!("{sections}{}", many(300, keys));
        let mut host = Host::new(&config, true, open_files);
        host.start();
        assert_eq!(host.doing(Work::Issue).len(), orders, "{sections}{keys}");
    }
}

#[test]
fn an_order_gives_up_its_place_only_when_it_is_held_up_by_others() {
    for (pace, running) in [
        (Pace::Normal, 1),
        (Pace::Waiting, 2),
        (Pace::Stalled, 2),
        (Pace::Stuck(Cause::FileSystem), 2),
    ] {
        let mut host = Host::daemon(&format!("concurrency = 1\n{}", many(3, "")));
        host.start();
        host.pace(step("c000", Work::Issue), pace);
        assert_eq!(host.doing(Work::Issue).len(), running, "{pace:?}");
    }
}

#[test]
fn certificates_with_a_common_name_take_turns() {
    let twin = certificate("twin", "key_type = 'rsa-2048'").replace("twin.test", "first.test");
    let mut host = Host::daemon(&(certificate("first", "") + &twin + &certificate("other", "")));
    host.start();
    assert_eq!(host.doing(Work::Issue), ["first", "other"]);

    host.finish("first", Work::Issue);
    assert_eq!(host.doing(Work::Issue), ["other", "twin"]);
}

#[test]
fn a_daemon_orders_again_when_the_renewal_is_due() {
    let mut host = Host::daemon(&certificate("web", "")).with_deliveries(Stage::Verify);
    host.start();

    host.wait(60 * DAY - SECOND);
    assert!(host.running.is_empty());
    assert_eq!(host.scheduler.next_wake(host.now), Some(host.now + SECOND));

    host.wait(SECOND);
    assert_eq!(host.doing(Work::Issue), ["web"]);
}

#[test]
fn a_failure_that_could_not_be_stored_backs_off_in_memory() {
    let mut host = Host::daemon(&certificate("web", ""));
    host.start();

    host.fail("web", Work::Issue);
    assert!(host.doing(Work::Issue).is_empty());

    host.wait(30 * SECOND);
    assert_eq!(host.doing(Work::Issue), ["web"]);
}

#[test]
fn a_step_that_changes_nothing_does_not_spin() {
    let mut host = Host::daemon(&certificate("web", ""));
    host.start();

    let order = step("web", Work::Issue);
    let mut runs = 0;
    while host.is_running(&order) {
        host.end(&order, JobOutcome::Step(Ok(Messages::default())));
        runs += 1;
        assert!(runs < 20);
    }

    let Some(Action::SetUnsaved(_, Some(problem))) = host.actions.last() else {
        panic!("the certificate is not reported");
    };
    assert_eq!(problem.what, "its order makes no progress");
}

#[test]
fn only_an_edit_of_what_is_ordered_cancels_an_order() {
    for (edited, is_cancelled) in [
        (certificate("web", ""), false),
        (certificate("web", "services = 'nginx'"), false),
        (certificate("web", "key_type = 'rsa-2048'"), true),
        (String::new(), true),
    ] {
        let mut host = Host::daemon(&certificate("web", ""));
        host.start();
        host.edit(&edited);

        let order = step("web", Work::Issue);
        assert_eq!(host.is_cancelled(&order), is_cancelled, "{edited}");
    }
}

#[test]
fn an_order_through_the_web_server_waits_until_the_server_is_started_again() {
    let config = certificate("borrows", STOPS_SERVER) + &certificate("through", WEBROOT);
    let mut host = Host::daemon(&config);
    host.start();
    assert_eq!(host.doing(Work::Issue), ["borrows"]);

    let borrows = &host.certificate_set.config.certificates["borrows"];
    let after = borrows.challenge.after.iter().next().unwrap().clone();
    let after_job = Subject::HostJob(HostJob::After(after.fingerprint()));
    host.store.pending_commands.push(after);

    // The server is to start with the new certificate.
    host.finish("borrows", Work::Issue);
    assert!(!host.is_running(&after_job));
    host.finish("borrows", Work::Files);
    assert!(host.doing(Work::Issue).is_empty());

    host.store.pending_commands.clear();
    host.end(&after_job, host_job_outcome(None));
    assert_eq!(host.doing(Work::Issue), ["through"]);
}

#[test]
fn an_order_that_needs_no_port_does_not_keep_the_server_stopped() {
    let config = format!(
        "[http01]\n{STOPS_SERVER}\n{}{}",
        certificate("borrows", ""),
        certificate("slow", "http_command = 'publish'")
    );
    let mut host = Host::daemon(&config);
    host.start();
    let borrows = &host.certificate_set.config.certificates["borrows"];
    let after = borrows.challenge.after.clone().unwrap();
    let after_job = Subject::HostJob(HostJob::After(after.fingerprint()));
    host.store.pending_commands.push(after);

    host.finish("borrows", Work::Issue);
    host.finish("borrows", Work::Files);

    assert_eq!(host.doing(Work::Issue), ["slow"]);
    assert!(host.is_running(&after_job));
}
