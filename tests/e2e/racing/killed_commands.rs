//! A command that is killed at any durable step leaves all of its wish, or none of it.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

#[test]
fn the_replacement_for_a_revocation_has_a_new_key_and_waits_for_no_window() {
    let mut has_renewed = false;
    for step in 1.. {
        let host = host_outside_its_window();
        let key = || fs::read(host.file("web", "privkey.pem")).unwrap();
        let old_key = key();

        let was_killed = kill_at(step, &host, &["revoke", "web", "--reason", "superseded"]);
        host.renew();

        if host.revision("web") > 1 {
            assert!(key() != old_key, "killed at step {step}, it kept its key");
            assert!(host.reloads("db").len() > 1, "killed at step {step}");
            has_renewed |= was_killed;
        }
        if !was_killed {
            break;
        }
    }
    assert!(has_renewed, "no kill came after the wish was stored");
}

#[test]
fn a_rollback_that_has_happened_waits_for_no_window() {
    for step in 1.. {
        let host = host_outside_its_window();
        host.force("web");
        host.run(&["deploy", "web"]).expect_success();
        let reloads = host.reloads("db").len();

        let was_killed = kill_at(step, &host, &["rollback", "web"]);
        host.renew();

        let is_rolled_back = host.revision("web") == 1;
        let is_reloaded = host.reloads("db").len() > reloads;
        assert_eq!(is_reloaded, is_rolled_back, "killed at step {step}");
        if !was_killed {
            assert!(is_rolled_back && step > 1);
            break;
        }
    }
}

#[test]
fn a_pause_is_in_both_the_store_and_the_files_or_in_neither() {
    for step in 1.. {
        let host = host_outside_its_window();

        let was_killed = kill_at(step, &host, &["pause", "web"]);
        host.renew();

        let state = host.status_of("web")["state"].clone();
        fs::remove_dir_all(host.state("store")).unwrap();

        // With the store, it is lost what `db` holds, and a pause keeps it from being reloaded.
        let is_paused = state == "paused";
        host.run(&["renew"]).expect_code(i32::from(is_paused));
        let next = host.status_of("web")["next"].to_string();
        assert_eq!(next.contains("certkeeper resume web"), is_paused, "{step}");
        if !was_killed {
            assert!(state == "paused" && step > 1);
            break;
        }
    }
}

/// At revision 1, which the service `db` has. Its window opens in five to six hours.
fn host_outside_its_window() -> Host {
    let mut host = Host::new();
    host.launcher.env.push(("TZ".into(), "UTC0".into()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let opens = now.as_secs() / 3600 + 6;

    host.configure_local(&format!(
        "[issuer.local]\nvalidity = '30d'\n\
         {}reuse_key = true\nservices = 'db'\n\
         {}window = '{}:00-{}:00'\n",
        certificate("web", &["web.test"]),
        host.recording_service("db"),
        opens % 24,
        (opens + 2) % 24
    ));
    host.renew();
    host
}

/// Says whether the command had that many steps.
fn kill_at(step: usize, host: &Host, args: &[&str]) -> bool {
    let mut command = host.command(args);
    let output = Process::run(command.env("CERTKEEPER_CRASH_AT", step.to_string()));
    if output.was_killed() {
        return true;
    }
    output.expect_success();
    false
}
