//! `remove` and `prune` delete exactly what is owned.

use std::fs;
use std::os::unix::fs::symlink;

use super::scene::*;
use crate::harness::*;

#[test]
fn remove_deletes_what_files_listed_and_says_so_with_or_without_the_daemon() {
    for with_daemon in [false, true] {
        let host = Host::new();
        let api = certificate("api", &["api.test"])
            + "output = [{ path = 'out/api.pem', format = 'cert' }]\n";
        let outputs = output("out/web.pem", "combined") + &output("made/for/web.pem", "cert");
        // Only the command can make the daemon read the edit.
        host.configure_local(&format!("watch = false\n{}{api}", web(&outputs)));
        host.write("out/web.pem.bak", "somebody's");
        let _daemon = with_daemon.then(|| host.daemon());
        host.renew();
        host.force("web").expect_success();
        let owned = listed(&host, &["web"]);
        let mut others = files_under(&host.path(""));
        others.retain(|path| {
            !owned.contains_key(path) && !path.to_string_lossy().contains("/state/")
        });
        let of_api = snapshot(&host.state("certs/api/1"));

        host.configure_local(&format!("watch = false\n{api}"));
        host.run(&["remove", "web"])
            .expect_success()
            .expect_text("out/web.pem")
            .expect_text("made/for/web.pem")
            .expect_text("certs/web");

        assert!(owned.keys().all(|path| !exists(&host, path)), "{owned:#?}");
        assert!(others.iter().all(|path| exists(&host, path)), "{others:#?}");
        assert!(
            !exists(&host, "made"),
            "the folders that were made for an output are left"
        );
        assert_eq!(snapshot(&host.state("certs/api/1")), of_api);
        assert_gone(&host, "web");
        host.assert_state("api", "ok");
    }
}

#[test]
fn neither_command_touches_a_certificate_that_is_declared() {
    let host = issued_web(&output("copy.pem", "cert"));

    host.run(&["remove", "web"])
        .expect_code(1)
        .expect_text("declared");
    host.run(&["remove", "--force", "web"])
        .expect_code(1)
        .expect_text("declared");
    host.run(&["prune"]).expect_success();

    assert_loaded(&host, "copy");
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[test]
fn prune_takes_every_retired_certificate_and_its_dry_run_takes_none() {
    let kept = certificate("kept", &["kept.test"]);
    let host = issued_web(&format!(
        "{}{}{kept}",
        output("copy.pem", "cert"),
        certificate("api", &["api.test"])
    ));
    host.configure_local(&kept);
    host.renew();
    let before = snapshot(&host.state("certs"));

    let rehearsal = host
        .run(&["prune", "--dry-run"])
        .expect_success()
        .expect_text("copy.pem")
        .expect_text("certs/api");
    assert!(!rehearsal.stdout.contains("certs/kept"));
    assert_eq!(snapshot(&host.state("certs")), before);
    assert_loaded(&host, "copy");

    host.run(&["prune"])
        .expect_success()
        .expect_text("copy.pem")
        .expect_text("certs/api");
    assert_gone(&host, "web");
    assert_gone(&host, "api");
    assert!(!exists(&host, "copy.pem"));
    host.assert_matching_pair("kept");
    host.run(&["prune"]).expect_success();
}

#[test]
fn a_file_that_somebody_changed_is_left_and_reported_until_force() {
    for command in [&["remove", "web"][..], &["prune"]] {
        let host = retired(&(output("changed.pem", "cert") + &output("same.pem", "cert")));
        fs::write(host.path("changed.pem"), "edited").unwrap();

        host.run(command)
            .expect_code(1)
            .expect_text("changed.pem")
            .expect_text("--force");
        assert_eq!(host.read("changed.pem"), "edited");
        assert!(!exists(&host, "same.pem"));
        assert_eq!(
            listed(&host, &[])[&host.path("changed.pem")],
            "certificate.web"
        );

        host.run(&["remove", "--force", "web"])
            .expect_success()
            .expect_text("changed.pem");
        assert!(!exists(&host, "changed.pem"));
        assert_gone(&host, "web");
    }
}

#[test]
fn a_changed_file_in_the_state_directory_is_left_too() {
    let host = retired("");
    let path = host.file("web", "1/fullchain.pem");
    fs::write(&path, host.read(&path) + &TestCa::generate().root_pem()).unwrap();

    host.run(&["remove", "web"])
        .expect_code(1)
        .expect_text("fullchain.pem");
    assert!(path.exists());

    host.run(&["remove", "--force", "web"]).expect_success();
    assert_gone(&host, "web");
}

#[test]
fn even_force_leaves_what_certkeeper_did_not_create() {
    let host = retired(&output("out/web.pem", "cert"));
    let theirs = ["state/certs/web/dhparam.pem", "out/notes", "precious"]
        .map(|path| host.write(path, "theirs"));
    delete(&host, "out/web.pem");
    symlink(host.path("precious"), host.path("out/web.pem")).unwrap();

    host.run(&["remove", "--force", "web"])
        .expect_text("dhparam.pem");

    for path in &theirs {
        assert_eq!(host.read(path), "theirs");
    }
    assert_eq!(files_under(&host.state("certs")), theirs[..1]);
    assert_eq!(host.status_of("web"), serde_json::Value::Null);
}

#[test]
fn a_name_that_is_unknown_or_a_path_deletes_nothing() {
    let host = retired("");
    for name in ["wbe", "../certs/web", "web/1", "."] {
        assert!(
            !host.run(&["remove", "--force", name]).status.success(),
            "{name}"
        );
    }
    host.assert_matching_pair("web");
}

#[test]
fn remove_revokes_on_request_and_keeps_the_key_while_it_cannot() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &web(&certificate("api", &["api.test"])));
    host.renew();
    let (web, api) = (host.leaf("web"), host.leaf("api"));
    host.configure(&ca, "");

    ca.proxy.go_down();
    host.run(&["remove", "--revoke", "web"]).expect_code(1);
    host.assert_matching_pair("web");
    host.run(&["remove", "api"]).expect_success();

    ca.proxy.come_back();
    host.run(&["remove", "--revoke", "web"]).expect_success();
    assert_eq!(ca.certificate_status(&web)["Status"], "Revoked");
    assert_eq!(ca.certificate_status(&api)["Status"], "Valid");
    assert_gone(&host, "web");
}

#[test]
fn a_removed_name_can_be_declared_afresh() {
    let host = retired(&output("copy.pem", "cert"));
    host.run(&["remove", "web"]).expect_success();

    declare_web(&host, &output("copy.pem", "cert"));
    host.renew();

    host.assert_state("web", "ok");
    assert_loaded(&host, "copy");
}

#[cfg(debug_assertions)]
#[test]
fn a_removal_that_a_crash_cut_off_finishes_on_the_next_start() {
    let api = certificate("api", &["api.test"]);
    for_every_step(|step| {
        let host = issued_web(&format!(
            "{}{}{api}",
            output("out/cert.pem", "cert"),
            output("out/key.pem", "key")
        ));
        host.configure_local(&api);
        host.renew();
        let owned = listed(&host, &["web"]);
        let crashed = crash_at(step, &host, &["remove", "web"]);
        let had_begun = owned.keys().any(|path| !exists(&host, path));

        host.renew();

        if !had_begun && owned.keys().all(|path| exists(&host, path)) {
            // It died before it had stored the wish.
            host.run(&["remove", "web"]).expect_success();
        }
        assert!(
            !exists(&host, "out"),
            "{:?}",
            files_under(&host.path("out"))
        );
        assert_gone(&host, "web");
        crashed
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_certificate_that_is_put_back_after_half_a_removal_is_made_whole() {
    let copy = output("copy.pem", "cert");
    for_every_step(|step| {
        let host = retired(&copy);
        let crashed = crash_at(step, &host, &["remove", "web"]);

        declare_web(&host, &copy);
        host.renew();

        host.assert_matching_pair("web");
        assert_loaded(&host, "copy");
        crashed
    });
}

/// `web` was issued with these keys, and has left the config.
fn retired(more: &str) -> Host {
    let host = issued_web(more);
    host.configure_local("");
    host
}
