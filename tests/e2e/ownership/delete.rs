//! `delete`, for certificates that no web server has.

use std::ffi::OsString;

use crate::harness::*;

const DECLARATION: &str = "conf.d/web.toml";

fn host_with_web() -> Host {
    let host = Host::new();
    host.configure_local("");
    add_web(&host);
    host
}

fn add_web(host: &Host) {
    host.run(&["add", "web", "example.test", "--wait"])
        .expect_success();
}

#[track_caller]
fn assert_gone(host: &Host) {
    assert!(!host.path(DECLARATION).exists());
    assert!(!host.state("certs/web").exists());
    assert!(host.status_of("web").is_null());
    assert!(!host.read("state/created.json").contains("web.toml"));
}

#[track_caller]
fn assert_kept(host: &Host) {
    assert!(host.path(DECLARATION).exists());
    host.assert_state("web", "ok");
}

#[test]
fn it_deletes_the_declaration_and_the_certificate_with_and_without_a_daemon() {
    let host = host_with_web();
    host.run(&["delete", "web"])
        .expect_success()
        .expect_text(DECLARATION);
    assert_gone(&host);

    let _daemon = host.daemon();
    add_web(&host);
    host.run(&["delete", "web"]).expect_success();
    assert_gone(&host);
}

#[test]
fn a_certificate_that_was_never_issued_is_deleted_too() {
    let host = Host::new();
    host.configure_local("");
    host.run(&["add", "web", "example.test"]).expect_success();

    host.run(&["delete", "web"]).expect_success();

    assert_gone(&host);
}

#[test]
fn one_name_that_cannot_be_deleted_keeps_them_all() {
    let host = host_with_web();
    host.write("conf.d/mail.toml", certificate("mail", &["mail.test"]));
    host.renew();

    host.run(&["delete", "web", "wbe"])
        .expect_code(2)
        .expect_text("no certificate named wbe");
    host.run(&["delete", "web", "mail"])
        .expect_code(1)
        .expect_text("mail.toml")
        .expect_text("then run: certkeeper delete mail");
    assert_kept(&host);

    host.write("conf.d/mail.toml", "");
    host.run(&["delete", "web", "mail"]).expect_success();
    assert_gone(&host);
    assert!(host.path("conf.d/mail.toml").exists());
    assert!(!host.state("certs/mail").exists());
}

#[test]
fn a_file_that_has_gained_another_section_is_left() {
    let host = host_with_web();
    let both = host.read(DECLARATION) + &certificate("mail", &["mail.test"]);
    host.write(DECLARATION, &both);

    host.run(&["delete", "web"])
        .expect_code(1)
        .expect_text("by hand");

    assert_eq!(host.read(DECLARATION), both);
    host.assert_matching_pair("web");
}

#[test]
fn it_asks_at_a_terminal() {
    let mut host = host_with_web();
    let mut answer = |answer: &str, args: &[&str]| {
        let script = format!("echo {answer} | script -qec \"$*\" /dev/null");
        host.launcher.wrapper = ["sh", "-c", &script, "sh"].map(OsString::from).to_vec();
        let output = host.run(args);
        host.launcher.wrapper.clear();
        output
    };

    answer("n", &["delete", "web"])
        .expect_code(1)
        .expect_text("[y/N]");
    // It would not know the name if the first run had deleted it.
    answer("y", &["delete", "web"]).expect_success();
    answer("n", &["add", "web", "example.test", "--wait"]).expect_success();
    answer("n", &["delete", "web", "--yes"]).expect_success();

    assert_gone(&host);
}

#[test]
fn a_second_run_finishes_one_that_was_cut_off_at_any_step() {
    for step in 1_u32.. {
        let host = host_with_web();
        let mut command = host.command(&["delete", "web"]);
        let first = Process::run(command.env("CERTKEEPER_CRASH_AT", step.to_string()));
        if !first.was_killed() {
            assert!(step > 3 && first.status.success(), "{first}");
            return;
        }

        let second = host.run(&["delete", "web"]);

        // After the last step, there is nothing left to know it by.
        let is_unknown = second.text().contains("no certificate named web");
        assert!(
            second.status.success() || is_unknown,
            "step {step}: {second}"
        );
        assert_gone(&host);
    }
}
