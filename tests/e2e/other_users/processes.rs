//! Giving up root, signals, and a log that nobody reads.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use super::{NOBODY, their_folder};
use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn no_thread_of_a_daemon_keeps_root_in_another_users_state() {
    const NET_BIND_SERVICE: u64 = 1 << 10;

    let mut host = host_with_web("");
    their_folder(&host, "state");
    // Root's own group must go too.
    host.launcher
        .wrapper
        .extend(["setpriv", "--groups=0"].map(Into::into));
    let daemon = host.daemon();
    host.wait_for_state("web", "ok");

    let threads: Vec<String> = fs::read_dir(format!("/proc/{}/task", daemon.id()))
        .unwrap()
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok())
        .collect();
    assert!(threads.len() > 1);

    let nobody = NOBODY.to_string();
    for status in &threads {
        let field = |name: &str| -> Vec<&str> {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.unwrap().split_whitespace().collect()
        };
        assert_eq!(field("Uid:"), [&nobody; 4], "{status}");
        assert_eq!(field("Gid:"), [&nobody; 4], "{status}");
        assert_eq!(field("Groups:"), [&nobody], "{status}");

        let permitted = u64::from_str_radix(field("CapPrm:")[0], 16).unwrap();
        assert_eq!(permitted & !NET_BIND_SERVICE, 0, "{status}");
    }
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    let mut host = host_with_web(&format!("deploy_hook = '{WAIT_FOR_GO}'"));
    host.launcher
        .wrapper
        .extend(["env", "--ignore-signal=HUP,INT"].map(Into::into));
    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the hook runs", |_| exists(&host, "waiting"));

    renew.signal(Signal::SIGHUP);
    renew.signal(Signal::SIGINT);
    host.assert_state("web", "pending");
    host.write("go", "");

    renew.wait().expect_success();
}

#[test]
fn a_service_that_our_signal_kills_is_a_failure_until_it_runs_again() {
    let host = host_with_web("services = 'app'\n[service.app]\npid_file = 'app.pid'\n");
    let start = || {
        let mut server = Process::spawn(command("env").args([
            "--default-signal",
            "sh",
            "-c",
            "echo up; exec sleep 600",
        ]));
        server.wait_for_log("up");
        host.write("app.pid", server.id().to_string());
        server
    };
    let mut killed = start();
    for _ in 0..2 {
        host.run(&["renew"]).expect_code(1);
        assert_error(
            &host.assert_state("web", "undelivered"),
            &["app exited", "SIGHUP"],
        );
        killed.wait();
    }

    let mut restarted = start();
    host.renew();
    assert!(
        restarted.is_running(),
        "it started with the new files, and needs no signal"
    );
}

#[test]
fn a_log_that_nobody_reads_costs_lines_and_no_renewal() {
    let names: Vec<_> = (0..10)
        .map(|number| format!("{number}{}", "x".repeat(60)))
        .collect();
    let declared: String = names
        .iter()
        .map(|name| certificate(name, &[&format!("{name}.test")]))
        .collect();
    let (mut host, metrics) = (Host::new(), loopback(free_port()));
    host.configure_local(&format!(
        "issuer.local.validity = '2s'\nmetrics.listen = '{metrics}'\n{declared}"
    ));
    let mut pipe = full_pipe(&host, "log");
    host.launcher
        .wrapper
        .extend(["sh", "-c", "exec \"$@\" 2> log", "sh"].map(Into::into));
    let mut daemon = host.daemon();

    daemon.wait_until("lines are dropped", |_| {
        let page = http::get(metrics, "/metrics")
            .map(|answer| answer.text())
            .unwrap_or_default();
        page.lines().any(|line| {
            line.strip_prefix("certkeeper_log_lines_dropped_total ")
                .is_some_and(|it| it != "0")
        })
    });
    let revision = host.revision(&names[0]);
    daemon.wait_until("renewals go on", |_| host.revision(&names[0]) > revision);

    let mut log = Vec::new();
    daemon.wait_until("the loss is reported", |_| {
        let _ = pipe.read_to_end(&mut log);
        String::from_utf8_lossy(&log).contains("because standard error was not being read")
    });
    fill(&mut pipe);
    daemon.stop().expect_success();
}

fn full_pipe(host: &Host, name: &str) -> File {
    nix::unistd::mkfifo(&host.path(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut pipe = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(host.path(name));
    fill(pipe.as_mut().unwrap());
    pipe.unwrap()
}

fn fill(pipe: &mut File) {
    while pipe.write(b"\n").is_ok() {}
}
