//! Reloading by command: what it is told, its test, its time-out, and batches.

use std::fs;

use super::scene::*;
use crate::harness::*;

#[test]
fn a_command_is_told_its_service_and_only_the_certificates_that_changed() {
    let host = Host::new();
    let script = host.script(
        "reload",
        r#"printf '%s\n' "$CERTKEEPER_SERVICE" "$CERTKEEPER_CERTS_DIR" \
            "$CERTKEEPER_CERTIFICATES" "$1" > told
           cp "$CERTKEEPER_CERTIFICATES_FILE" listed"#,
    );
    let api = certificate("api", &["api.test"]) + "services = 'app'\n";
    let literal = "$(touch expanded); *";
    declare_web(
        &host,
        &format!("services = 'app'\n{api}[service.app]\ncommand = [{script:?}, {literal:?}]"),
    );
    let certs = host.state("certs").display().to_string();

    host.renew();
    assert_eq!(host.lines("told"), ["app", &certs, "api web", literal]);
    assert_eq!(host.lines("listed"), ["api", "web"]);
    assert!(
        !exists(&host, "expanded"),
        "an argv array went through a shell"
    );

    host.force("web").expect_success();
    assert_eq!(host.lines("told")[2], "web");
    assert_eq!(host.lines("listed"), ["web"]);
}

#[test]
fn fifty_certificates_issued_together_give_one_reload() {
    let ca = Pebble::start();
    let host = Host::new();
    let names: Vec<_> = (10..60).map(|number| format!("site{number}")).collect();
    let section =
        |name: &String| certificate(name, &[&format!("{name}.test")]) + "services = 'app'\n";
    host.configure(
        &ca,
        &(names.iter().map(section).collect::<String>() + &host.recording_service("app")),
    );

    host.renew();
    assert_eq!(
        (host.reloads("app"), ca.issued()),
        (vec![names.join(" ")], 50)
    );

    host.renew();
    assert_eq!(host.reloads("app").len(), 1, "an idle pass reloaded");
}

#[test]
fn the_daemon_batches_its_reloads_too() {
    let host = Host::new();
    let section = |number| {
        certificate(&format!("site{number}"), &[&format!("s{number}.test")]) + "services = 'app'\n"
    };
    host.configure_local(
        &((0..50).map(section).collect::<String>() + &host.recording_service("app")),
    );

    let _daemon = host.daemon();
    wait_until("all are ok", || {
        let status = host.status();
        status["certificates"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["state"] == "ok")
            .count()
            == 50
    });
    let told: Vec<_> = host
        .reloads("app")
        .iter()
        .map(|names| names.split(' ').count())
        .collect();
    assert_eq!(told, [50]);
}

#[test]
fn a_failed_test_holds_the_reload_back() {
    let test = "test = 'if [ -e typo ]; then echo unknown directive; exit 1; fi'";
    let host = host_with_web(&format!(
        "services = 'app'\n{}{test}",
        loading_service("app")
    ));
    host.write("typo", "");

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("unknown directive");
    assert_error(
        &host.assert_state("web", "undelivered"),
        &["app", "test", "unknown directive"],
    );
    assert!(!exists(&host, "app.tries"));

    delete(&host, "typo");
    host.renew();
    assert_loaded(&host, "app");
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let hang = "trap '' TERM; sleep 600 & echo $! $$ > pids; echo stuck on a lock; wait";
    let host = host_with_web(&format!(
        "services = 'app'\n[service.app]\ncommand = {hang:?}\ntimeout = '3s'"
    ));

    // Kept, since dropping it would end whatever certkeeper has left behind.
    let mut renew = host.spawn(&["renew"]);
    renew.wait().expect_code(1);

    assert_error(
        &host.assert_state("web", "undelivered"),
        &["app", "stuck on a lock"],
    );
    for pid in host.read("pids").split_whitespace() {
        wait_until("the command and its child are dead", || {
            fs::read_to_string(format!("/proc/{pid}/stat"))
                .map_or(true, |stat| stat.contains(") Z "))
        });
    }
}

#[test]
fn a_flood_of_output_is_cut_short_in_the_error() {
    let flood = r"yes chatter | head -c 20000000; printf '\033[2Jthe real cause\n'; exit 3";
    let host = host_with_web(&format!(
        "services = 'app'\n[service.app]\ncommand = {flood:?}"
    ));

    let renew = host.run(&["renew"]).expect_code(1);

    assert_error(
        &host.assert_state("web", "undelivered"),
        &["the real cause"],
    );
    for text in [
        renew.text(),
        host.run(&["status"]).text(),
        host.run(&["history", "web"]).text(),
    ] {
        assert!(text.len() < 64 * 1024, "{} bytes were shown", text.len());
        assert!(
            !text.contains('\x1b'),
            "an escape sequence reached the terminal"
        );
    }
}

#[test]
fn a_command_that_leaves_a_server_in_the_background_is_done_when_it_exits() {
    let start = format!("({WAIT_FOR_GO}; touch survived) &");
    let host = host_with_web(&format!(
        "services = 'app'\n[service.app]\ncommand = {start:?}"
    ));

    let mut renew = host.spawn(&["renew"]);
    renew.wait().expect_success();

    host.write("go", "");
    wait_until("the server shows that it still runs", || {
        exists(&host, "survived")
    });
}

#[test]
fn a_program_that_is_missing_is_named() {
    let host = host_with_web("services = 'app'\n[service.app]\ncommand = ['./no-such-program']");
    host.run(&["renew"]).expect_code(1);
    assert_error(
        &host.assert_state("web", "undelivered"),
        &["no-such-program"],
    );
}

#[test]
fn a_service_that_fails_or_hangs_does_not_hold_up_another() {
    let host = Host::new();
    let api = certificate("api", &["api.test"]) + "services = 'own'\n";
    let services = [
        loading_service("failing"),
        loading_service("working"),
        host.recording_service("own"),
    ]
    .concat();
    let hanging = format!("[service.hanging]\ncommand = {WAIT_FOR_GO:?}\ntimeout = '1h'");
    declare_web(
        &host,
        &format!("services = ['failing', 'hanging', 'working']\n{api}{services}{hanging}"),
    );
    host.write("failing.broken", "");

    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the others are reloaded", |_| {
        exists(&host, "waiting") && exists(&host, "working.pem")
    });
    host.wait_for_state("api", "ok");
    host.write("go", "");
    renew.wait().expect_code(1);

    assert_error(
        &host.assert_state("web", "undelivered"),
        &["failing", "out of order"],
    );
    delete(&host, "failing.broken");
    host.renew();
    assert_eq!(
        host.lines("working.tries").len(),
        1,
        "a service that had it was reloaded again"
    );
}
