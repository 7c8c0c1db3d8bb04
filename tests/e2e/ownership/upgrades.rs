//! Meeting another release: its state is refused and left as it is, and its daemon is sent no
//! request.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use super::scene::*;
use crate::harness::*;

#[test]
fn every_command_refuses_a_newer_format_names_both_versions_and_touches_nothing() {
    let host = issued_web(&certificate("old", &["old.test"]));
    host.run(&["backup", "earlier.tar"]).expect_success();
    declare_web(&host, "");
    let ours = host.read("state/format");
    host.write("state/format", "977\n");
    // To this release, a newer store may look like a damaged one.
    let database = fs::read(host.state("store/db")).unwrap();
    host.write("state/store/db", "the layout of a later sled");
    let before = snapshot(&host.state(""));

    for command in [
        &["run"][..],
        &["renew"],
        &["renew", "--force", "web"],
        &["status"],
        &["files"],
        &["history", "web"],
        &["deploy", "web"],
        &["rollback", "web"],
        &["remove", "--force", "old"],
        &["prune"],
        &["backup", "later.tar"],
        &["restore", "earlier.tar"],
    ] {
        let output = host.run(command).expect_code(1);
        if command[0] != "restore" {
            let text = output
                .expect_text("newer")
                .text()
                .replace(host.path("").to_str().unwrap(), "");
            let numbers: Vec<_> = text.split(|c: char| !c.is_ascii_digit()).collect();
            assert!(
                numbers.contains(&"977") && numbers.contains(&ours.trim()),
                "{text}"
            );
            assert!(
                !text.contains("corrupt") && !text.contains("damaged"),
                "{text}"
            );
        }
        assert_eq!(snapshot(&host.state("")), before, "after {command:?}");
    }

    host.write("state/format", ours);
    host.write("state/store/db", database);
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[test]
fn a_format_file_that_is_lost_or_empty_is_written_again() {
    let host = issued_web("");
    let format = host.read("state/format");

    delete(&host, "state/format");
    host.renew();
    assert_eq!(host.read("state/format"), format);

    host.write("state/format", "");
    host.renew();
    assert_eq!(
        (host.read("state/format"), host.revision("web")),
        (format, 1)
    );
}

#[test]
fn a_command_that_cannot_talk_to_the_running_release_says_so() {
    let host = issued_web("");
    let _daemon = OtherDaemon::start(
        &host,
        json!({ "protocol": 977, "release": "97.7.0", "novelty": true }),
    );

    for command in [&["renew", "--force", "web"][..], &["files"]] {
        host.run(command)
            .expect_code(1)
            .expect_text("97.7.0")
            .expect_text(env!("CARGO_PKG_VERSION"));
    }
    assert_eq!(host.revision("web"), 1);
}

#[test]
fn a_daemon_that_does_not_know_a_request_says_so_and_goes_on() {
    let host = host_with_web("");
    let mut daemon = host.daemon();
    host.renew();
    let mut socket = UnixStream::connect(host.state("control.sock")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();

    writeln!(socket, r#"{{"request": "of_a_later_release"}}"#).unwrap();

    let answer = BufReader::new(socket).lines().nth(1).unwrap().unwrap();
    assert!(
        answer.contains(env!("CARGO_PKG_VERSION")) && answer.contains("restart"),
        "{answer}"
    );
    host.force("web").expect_success();
    assert!(daemon.is_running());
}

#[test]
fn under_a_daemon_of_another_release_every_command_says_to_restart_it_and_does_nothing() {
    let host = issued_web("");
    let site = certificate("site", &["site.test"]);
    declare_web(&host, &format!("{site}web_server = 'nginx'"));
    let commands = [
        "renew",
        "renew --force web",
        "renew --cancel web",
        "status",
        "wait --current --timeout 10m web",
        "reload",
        "deploy web",
        "rollback web",
        "pause web",
        "resume web",
        "tlsa web",
        "revoke web",
        "revoke web --reason superseded",
        "remove --if-exists old",
        "prune",
        "files",
        "files --forget web",
        "history",
        "history web",
        "account show local",
        "alert test",
        "backup state.tar",
        "add new new.test",
        "attach site",
        "import certbot old",
        "import certbot old --undo",
    ];

    // A later release may well keep the protocol's number.
    for (protocol, release) in [(1, "0.1.0"), (2, "97.7.0")] {
        let hello = json!({
            "protocol": protocol,
            "release": release,
            "daemon": true,
            "config": host.path("config.toml"),
        });
        let daemon = OtherDaemon::start(&host, hello);
        let before = snapshot(&host.path(""));

        for command in commands {
            let output = host
                .run(&command.split(' ').collect::<Vec<_>>())
                .expect_code(1)
                .expect_text(release)
                .expect_text("restart the daemon: `systemctl restart certkeeper`");
            assert_eq!(output.text().trim().lines().count(), 1, "{output}");
            assert_eq!(snapshot(&host.path("")), before, "after {command}");
            assert_eq!(daemon.requests.try_recv().ok(), None, "from {command}");
        }
    }
}

#[test]
fn a_daemon_of_another_release_is_not_waited_for() {
    let host = issued_web("");
    host.run(&["backup", "state.tar"]).expect_success();
    let hello = json!({ "protocol": 1, "release": "0.1.0", "daemon": true });
    let _daemon = OtherDaemon::start(&host, hello);

    host.run(&["run"])
        .expect_code(1)
        .expect_text("already running");
    host.run(&["restore", "--force", "state.tar"])
        .expect_code(1)
        .expect_text("stop it");
}

/// A command of 0.1.0 compares only the protocol's number, and later ones compare the release.
#[test]
fn a_daemon_greets_so_that_a_command_of_any_other_release_stops() {
    let host = host_with_web("");
    let _daemon = host.daemon();
    host.renew();
    let socket = UnixStream::connect(host.state("control.sock")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();

    let greeting = BufReader::new(socket).lines().next().unwrap().unwrap();

    let hello: Value = serde_json::from_str(&greeting).unwrap();
    assert!(hello["protocol"].as_u64().unwrap() > 1, "{hello}");
    assert_eq!(hello["release"], env!("CARGO_PKG_VERSION"));
}

/// Plays another release: it holds the lock, greets each caller, and answers nothing.
struct OtherDaemon {
    requests: Receiver<String>,
    _lock: File,
}

impl OtherDaemon {
    fn start(host: &Host, hello: Value) -> Self {
        let lock = File::open(host.state("lock")).unwrap();
        lock.lock().unwrap();
        let _ = fs::remove_file(host.state("control.sock"));
        let listener = UnixListener::bind(host.state("control.sock")).unwrap();

        let (seen, requests) = mpsc::channel();
        thread::spawn(move || {
            for mut caller in listener.incoming().flatten() {
                let _ = writeln!(caller, "{hello}");
                if let Some(Ok(request)) = BufReader::new(&caller).lines().next() {
                    let _ = seen.send(request);
                }
            }
        });
        Self {
            requests,
            _lock: lock,
        }
    }
}
