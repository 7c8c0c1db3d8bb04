//! Commands, their passes, and stopping.

use super::*;

fn first_problem(host: &Host) -> String {
    host.answer().unwrap().problems[0].to_string()
}

#[test]
fn a_one_shot_does_nothing_without_a_command() {
    let mut host = Host::one_shot(&certificate("web", ""));
    host.start();
    host.send(Event::Drain);

    assert!(host.running.is_empty());
    assert!(matches!(host.actions[..], [Action::Exit]));
}

#[test]
fn a_one_shot_does_only_what_its_command_asks_for() {
    let renew = |names, dry_run| {
        Request::Renew(Renew {
            names,
            dry_run,
            ..Renew::default()
        })
    };
    let deliver = Request::Deliver { names: Vec::new() };

    for (request, orders, dry_runs) in [
        (renew(vec![], false), 2, 0),
        (renew(vec![name("c001")], false), 1, 0),
        (renew(vec![], true), 0, 2),
        (deliver, 0, 0),
    ] {
        let mut host = Host::one_shot(&many(2, ""));
        host.command(request);
        host.settle();
        assert_eq!(host.doing(Work::Issue).len(), orders);
        assert_eq!(host.doing(Work::DryRun).len(), dry_runs);
    }
}

#[test]
fn a_command_is_answered_when_nothing_more_can_be_done() {
    let mut host = Host::one_shot(&certificate("web", "deploy_hook = 'hook'"));
    host.renew();

    for work in [Work::Issue, Work::Files, Work::Hook] {
        assert!(host.answer().is_none(), "{work:?}");
        host.finish("web", work);
    }
    assert!(host.answer().unwrap().problems.is_empty());
}

#[test]
fn a_pass_tries_each_thing_once() {
    let mut host = Host::one_shot(&many(2, ""));
    host.renew();

    host.fail("c000", Work::Issue);
    host.wait(DAY);
    assert_eq!(host.doing(Work::Issue), ["c001"]);

    host.fail("c001", Work::Issue);
    assert_eq!(first_problem(&host), "c000: the disk is full");
}

#[test]
fn a_pass_does_not_wait_for_a_step_that_is_given_up() {
    let mut host = Host::one_shot(&certificate("web", ""));
    host.renew();

    host.pace(step("web", Work::Issue), Pace::Stuck(Cause::FileSystem));
    assert!(host.answer().is_none());
    host.pace(step("web", Work::Issue), Pace::GivenUp);
    assert!(first_problem(&host).starts_with("web: its order is stuck"));
}

#[test]
fn a_command_does_not_go_by_a_reading_of_the_config_that_began_before_it() {
    let mut host = Host::daemon("");
    host.start();
    host.send(Event::ReloadConfig);
    host.command(Request::Reload);

    let reading = Subject::HostJob(HostJob::Config);
    for is_answered in [false, true] {
        let outcome = JobOutcome::Config(Ok(host.certificate_set.clone()));
        host.end(&reading, outcome);
        assert_eq!(host.answer().is_some(), is_answered);
    }
}

#[test]
fn a_config_that_hangs_refuses_the_command() {
    let mut host = Host::one_shot(&certificate("web", ""));
    host.command(Request::Renew(Renew::default()));
    host.pace(Subject::HostJob(HostJob::Config), Pace::GivenUp);

    assert_eq!(
        first_problem(&host),
        "nothing was changed: reading the config is stuck, because a file system does not answer; \
         check the mounts"
    );
}

#[test]
fn a_stop_cancels_the_jobs_and_waits_for_them_only_briefly() {
    let mut host = Host::daemon(&certificate("web", ""));
    host.start();

    host.send(Event::Stop);
    assert!(host.is_cancelled(&Subject::Step(name("web"), Lane::Issuance)));
    assert!(!host.is_running(&Subject::Close));

    host.wait(STOP_GRACE);
    host.end(&Subject::Close, JobOutcome::Done);
    assert!(matches!(host.actions.last(), Some(Action::Exit)));
}

#[test]
fn a_stop_never_cuts_an_after_command_short() {
    let config = certificate("web", "before = 'stop-server'\nafter = 'start-server'");
    let mut host = Host::daemon(&config).with_deliveries(Stage::Verify);
    let web = &host.certificate_set.config.certificates["web"];
    let after = web.challenge.after.iter().next().unwrap().clone();
    let after_job = Subject::HostJob(HostJob::After(after.fingerprint()));
    host.store.pending_commands.push(after);
    host.start();

    host.send(Event::Stop);
    host.wait(DAY);
    assert!(!host.is_running(&Subject::Close));

    host.end(&after_job, host_job_outcome(None));
    assert!(host.is_running(&Subject::Close));
}
