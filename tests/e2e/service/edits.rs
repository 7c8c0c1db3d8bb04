//! Edits of the config that the daemon notices by itself, and `reload`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::harness::*;

fn local(name: &str) -> String {
    certificate(name, &[&format!("{name}.test")])
}

/// A daemon that has issued `first`. `settings` are top-level keys.
fn running(settings: &str) -> (Host, Process) {
    let host = Host::new();
    host.configure_local(&format!("{settings}\n{}", local("first")));
    let daemon = host.daemon();
    host.wait_for_revision("first", 1);
    (host, daemon)
}

/// Looks only at the files, since a command might make the daemon read its config.
#[track_caller]
fn wait_for_issue(host: &Host, daemon: &mut Process, name: &str) {
    daemon.wait_until(&format!("{name} is issued"), |_| host.revision(name) == 1);
}

#[test]
fn saves_renames_and_swapped_links_are_noticed_one_after_another() {
    let (host, mut daemon) = running("");

    let mut main = File::options()
        .append(true)
        .open(host.path("config.toml"))
        .unwrap();
    main.write_all(local("appended").as_bytes()).unwrap();
    drop(main);
    wait_for_issue(&host, &mut daemon, "appended");

    host.write("config.toml", host.read("config.toml") + &local("renamed"));
    wait_for_issue(&host, &mut daemon, "renamed");

    host.write("one/a.toml", local("linked"));
    symlink("one", host.path("conf.d")).unwrap();
    wait_for_issue(&host, &mut daemon, "linked");

    host.write("elsewhere", local("swapped"));
    fs::create_dir(host.path("two")).unwrap();
    symlink("../elsewhere", host.path("two/b.toml")).unwrap();
    symlink("two", host.path("next")).unwrap();
    fs::rename(host.path("next"), host.path("conf.d")).unwrap();
    wait_for_issue(&host, &mut daemon, "swapped");
    host.wait_for_state("linked", "retired");

    for leftover in ["two/.c.toml.swp", "two/c.toml~", "two/c.toml.dpkg-old"] {
        host.write(leftover, local("leftover"));
    }
    host.write("elsewhere", local("swapped") + &local("target"));
    wait_for_issue(&host, &mut daemon, "target");
    assert!(host.status_of("leftover").is_null());
    assert_eq!(host.revision("first"), 1);
}

#[test]
fn a_bad_edit_is_reported_and_its_repair_is_noticed() {
    let (host, mut daemon) = running("");
    let good = host.read("config.toml");
    host.write(
        "config.toml",
        good.clone() + "[certificate.typo]\nnmaes = 'typo.test'\n",
    );
    daemon.wait_for_log("nmaes");
    assert_eq!(host.status()["healthy"], false);

    host.write("config.toml", good + &local("mended"));
    wait_for_issue(&host, &mut daemon, "mended");
    wait_until("all is healthy", || host.status()["healthy"] == true);
}

#[test]
fn watching_can_be_turned_off_and_on() {
    let (host, mut daemon) = running("watch = false");
    let id = daemon.id();
    let is_watching = || {
        let mut descriptors = fs::read_dir(format!("/proc/{id}/fd")).unwrap().flatten();
        descriptors.any(|entry| {
            fs::read_link(entry.path()).is_ok_and(|to| to.ends_with("anon_inode:inotify"))
        })
    };
    assert!(!is_watching());

    let off = host.read("config.toml");
    host.write("config.toml", off.replace("watch = false", "watch = true"));
    host.run(&["reload"]).expect_success();
    host.write("conf.d/added.toml", local("added"));
    wait_for_issue(&host, &mut daemon, "added");
    wait_until("it watches", is_watching);

    host.write("config.toml", off);
    host.run(&["reload"]).expect_success();
    wait_until("it has stopped watching", || !is_watching());
}

#[test]
fn reload_gives_the_result_and_the_daemon_carries_on() {
    let (host, mut daemon) = running("watch = false");
    let good = host.read("config.toml") + &local("second");
    host.write("config.toml", &good);
    host.run(&["reload"]).expect_success();
    assert!(!host.status_of("second").is_null());

    for (file, mended) in [("config.toml", good.as_str()), ("conf.d/bad.toml", "")] {
        host.write(
            file,
            format!("{mended}[certificate.typo]\nnmaes = 'typo.test'\n"),
        );
        assert!(
            !host.run(&["reload"]).expect_text("nmaes").status.success(),
            "{file}"
        );
        assert!(daemon.is_running());
        host.write(file, mended);
        host.run(&["reload"]).expect_success();
    }
    host.wait_for_revision("second", 1);
    daemon.stop().expect_success();
}

#[test]
fn a_setting_that_needs_a_restart_says_so() {
    let (host, mut daemon) = running("");
    host.write(
        "config.toml",
        host.read("config.toml").replace("/state\"", "/moved\""),
    );
    daemon.wait_for_log("restart");
    assert!(daemon.log().contains("state_dir"));
    // As ExecReload= runs it: the config no longer says where the daemon is.
    host.run(&["reload"])
        .expect_text("state_dir")
        .expect_text("restart");
    assert!(daemon.is_running());
}
