//! Meeting another release: its state is refused and left as it is, and its messages are not misread.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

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
    let database = std::fs::read(host.state("store/db")).unwrap();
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
    let lock = std::fs::File::open(host.state("lock")).unwrap();
    lock.lock().unwrap();
    let _ = std::fs::remove_file(host.state("control.sock"));
    let listener = UnixListener::bind(host.state("control.sock")).unwrap();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let _ = writeln!(
                caller,
                r#"{{"protocol": 977, "release": "97.7.0", "novelty": true}}"#
            );
        }
    });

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
