//! `files` is complete, and what it lists does not grow.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::scene::*;
use crate::harness::*;

#[test]
fn it_lists_exactly_what_certkeeper_created() {
    let ca = Pebble::start();
    let host = Host::new();
    let inner = "[issuer.inner]\nkind = 'local'\n[certificate.node]\nissuer = 'inner'\nnames = 'node.test'\n";
    let outputs =
        output("out/deep/web.pem", "combined") + &output("taken.pem", "cert") + "adopt = true\n";
    let metrics = "[metrics]\ntextfile = 'certkeeper.prom'\n";
    let service = "[service.app]\ncommand = ['true']\n";
    host.configure(
        &ca,
        &web(&format!(
            "issuer = 'pebble'\nservices = 'app'\n{outputs}{inner}{metrics}{service}"
        )),
    );
    host.write("taken.pem", "somebody's");
    let not_ours = [
        host.path("config.toml"),
        host.write("out/notes", ""),
        host.write("state/certs/web/README", ""),
    ];
    let differences = || {
        // Opening the store renames its snapshot, so the list comes first.
        let listed: BTreeSet<_> = listed(&host, &[])
            .into_keys()
            .filter(|path| path.is_symlink() || !path.is_dir())
            .collect();
        let created: BTreeSet<_> = files_under(&host.path(""))
            .into_iter()
            .filter(|it| !not_ours.contains(it))
            .collect();
        created
            .symmetric_difference(&listed)
            .cloned()
            .collect::<Vec<_>>()
    };

    for _ in 0..5 {
        host.run(&["renew", "--force", "--all"]).expect_success();
    }
    assert_eq!(differences(), Vec::<PathBuf>::new());

    let owners = listed(&host, &[]);
    for (path, owner) in [
        ("out/deep/web.pem", "certificate.web"),
        ("taken.pem", "certificate.web"),
        ("state/certs/web/5/privkey.pem", "certificate.web"),
        ("state/certs/node/current", "certificate.node"),
        ("state/ca/inner/ca.pem", "issuer.inner"),
    ] {
        assert_eq!(owners[&host.path(path)], owner);
        host.run(&["files"])
            .expect_text(host.path(path).to_str().unwrap())
            .expect_text(owner);
    }
    assert!(owners.values().all(|owner| !owner.is_empty()));
    let mut of_node = owners.clone();
    of_node.retain(|_, owner| owner == "certificate.node");
    assert_eq!(listed(&host, &["node"]), of_node);

    let _daemon = host.daemon();
    host.renew();
    wait_until("the daemon's list is complete too", || {
        differences().is_empty()
    });
}

#[test]
fn webroot_answers_are_listed_while_they_exist_even_after_a_crash() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &web("webroot = 'www'"));
    fs::create_dir(host.path("www")).unwrap();
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    let [answer] = &files_under(&host.path("www"))[..] else {
        panic!("there should be one answer")
    };

    assert_eq!(listed(&host, &[])[answer], "certificate.web");
    daemon.kill();
    assert_eq!(listed(&host, &[])[answer], "certificate.web");

    host.configure(&ca, "");
    host.run(&["renew"]);
    assert!(!answer.exists() && !listed(&host, &[]).contains_key(answer));
}

#[cfg(debug_assertions)]
#[test]
fn an_output_is_entered_before_it_is_created() {
    for_every_step(|step| {
        let host = host_with_web(&output("out/web.pem", "combined"));
        fs::create_dir(host.path("out")).unwrap();
        let crashed = crash_at(step, &host, &["renew"]);

        let owners = listed(&host, &[]);
        for path in files_under(&host.path("out")) {
            assert!(owners.contains_key(&path), "{path:?} has no owner");
        }
        host.configure_local("");
        host.run(&["prune"]).expect_success();
        assert_eq!(files_under(&host.path("out")), Vec::<PathBuf>::new());
        assert_gone(&host, "web");
        crashed
    });
}

#[test]
fn ownership_survives_the_loss_of_the_store() {
    let host = issued_web(&output("web.pem", "combined"));

    lose_store(&host);
    assert_eq!(
        listed(&host, &["web"])[&host.path("web.pem")],
        "certificate.web"
    );
    host.force("web").expect_success();
    assert_loaded(&host, "web");

    host.configure_local("");
    lose_store(&host);
    host.run(&["remove", "web"]).expect_success();
    assert!(!exists(&host, "web.pem"));
}

#[test]
fn three_revisions_are_kept_and_the_history_stops_growing() {
    let host = host_with_web("services = 'app'\n[service.app]\ncommand = ['true']");
    let _daemon = host.daemon();
    host.renew();
    let history_after = |renewals: usize| {
        for _ in 0..renewals {
            host.spawn(&["renew", "--force", "web"])
                .wait()
                .expect_success();
        }
        host.spawn(&["history", "web"])
            .wait()
            .expect_success()
            .stdout
            .lines()
            .count()
    };

    let (earlier, later) = (history_after(60), history_after(10));

    assert!(
        later <= earlier,
        "the history grew from {earlier} to {later} lines"
    );
    let names = fs::read_dir(host.state("certs/web"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let revisions: BTreeSet<u64> = names
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect();
    assert_eq!(revisions, [69, 70, 71].into());
}
