//! Reloading by pid file and signal.

use std::os::unix::process::ExitStatusExt;

use super::scene::*;
use super::servers::backdate;
use crate::harness::*;

const SERVICE: &str = "services = 'app'\n[service.app]\npid_file = 'app.pid'\n";

#[test]
fn the_process_gets_hup_or_the_declared_signal() {
    for (key, expected) in [("", Signal::SIGHUP), ("signal = 'USR1'", Signal::SIGUSR1)] {
        let host = host_with_web(&format!("{SERVICE}{key}"));
        let mut server = sleeper();
        host.write("app.pid", format!("{}\n", server.id()));

        // It has no handler, so the signal ends it.
        host.run(&["renew"]).expect_code(1);

        assert_eq!(server.wait().status.signal(), Some(expected as i32));
    }
}

#[test]
fn a_stale_pid_file_never_signals_the_process_that_has_its_number_now() {
    let host = host_with_web(SERVICE);
    let mut stranger = sleeper();
    backdate(&host.write("app.pid", format!("{}\n", stranger.id())));

    host.run(&["renew"]).expect_code(1);

    assert_error(
        &host.assert_state("web", "undelivered"),
        &["app.pid", "stale"],
    );
    assert_eq!(
        stranger.stop().status.signal(),
        Some(Signal::SIGTERM as i32)
    );
}

#[test]
fn without_a_pid_file_or_its_process_the_service_counts_as_stopped() {
    let host = host_with_web(&format!("verify = '{}'\n{SERVICE}", loopback(free_port())));
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["verified"], false);

    // Linux gives out no id above 2^22.
    host.write("app.pid", "5000000\n");
    host.force("web").expect_success();
    assert_eq!(host.assert_state("web", "ok")["verified"], false);
}

#[test]
fn a_file_that_holds_no_pid_is_reported() {
    let host = host_with_web(SERVICE);
    host.write("app.pid", "worker_processes auto;\n");
    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "undelivered"), &["app.pid"]);
}

/// Dies of whichever signal comes first, also where the tests run under `nohup`.
fn sleeper() -> Process {
    let mut process = Process::spawn(command("env").args([
        "--default-signal",
        "sh",
        "-c",
        "echo up; exec sleep 600",
    ]));
    process.wait_for_log("up");
    process
}

#[test]
fn a_pid_file_that_has_never_existed_is_not_ok_for_ever() {
    let mut host = host_with_web(SERVICE);
    host.renew();
    host.assert_state("web", "ok");
    for command in [&["status", "web"][..], &["doctor"]] {
        host.run(command).expect_text("app.pid has never existed");
    }

    host.set_clock(DAYS);
    host.run(&["renew"]);
    host.assert_state("web", "at-risk");
    for command in [&["status", "web"][..], &["doctor"]] {
        host.run(command)
            .expect_code(1)
            .expect_text("app.pid has never existed");
    }

    // Once it has existed, a missing file only means that the service is stopped.
    host.write("app.pid", "");
    host.set_clock(2 * DAYS);
    host.renew();
    delete(&host, "app.pid");
    for day in [3, 4] {
        host.set_clock(day * DAYS);
        host.renew();
    }
    host.assert_state("web", "ok");
    let doctor = host.run(&["doctor"]).expect_text("app is not running");
    assert!(!doctor.text().contains("never existed"));
}
