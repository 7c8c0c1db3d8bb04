//! `backup` and `restore`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tar::{EntryType, Header};

use super::scene::*;
use crate::harness::*;

#[test]
fn another_machine_gets_the_same_status_with_no_order_and_no_new_account() {
    let ca = Pebble::start();
    let (mut old, new) = (Host::new(), Host::new());
    let inner = "[issuer.inner]\nkind = 'local'\n[certificate.node]\nissuer = 'inner'\nnames = 'node.test'\n";
    let declared = web(&format!("issuer = 'pebble'\n{inner}"));
    old.configure(
        &ca,
        &format!(
            "{declared}{}issuer = 'inner'",
            certificate("former", &["former.test"])
        ),
    );
    old.renew();
    old.configure(&ca, &declared);
    old.force("web").expect_success();
    old.set_umask(0);

    let archive = backup(&old);
    assert_eq!(access(&archive).2, 0o600);
    assert!(
        entries(&archive)
            .iter()
            .all(|(header, _)| !header.path().unwrap().starts_with("store")),
        "sled's files"
    );
    new.configure(&ca, &declared);
    let requests = ca.proxy.count(Kind::Any);
    restore(&new, &archive, &[]).expect_success();

    assert_eq!(ca.proxy.count(Kind::Any), requests);
    assert_eq!(new.status()["certificates"], old.status()["certificates"]);
    new.assert_state("former", "retired");
    assert_eq!(
        new.run(&["history", "web"]).stdout.lines().count(),
        old.run(&["history", "web"]).stdout.lines().count()
    );
    for folder in ["certs/web/1", "certs/web/2", "accounts", "ca"] {
        assert_eq!(
            snapshot(&new.state(folder)),
            snapshot(&old.state(folder)),
            "{folder}"
        );
    }
    assert!(
        listed(&new, &[])
            .keys()
            .all(|path| path.starts_with(new.path("")))
    );
    new.renew();
    assert_eq!(ca.orders(), 2);

    new.run(&["renew", "--force", "--all"]).expect_success();
    assert_eq!((new.revision("web"), ca.accounts()), (3, 1));
    Certificate::assert_chain(
        &new.file("node", "fullchain.pem"),
        &old.read("state/ca/inner/ca.pem"),
    );
}

#[test]
fn outputs_are_written_on_the_new_machine_and_an_owed_reload_is_still_owed() {
    let declared = format!(
        "services = 'app'\n{}{}",
        output("copy.pem", "cert"),
        loading_service("app")
    );
    let (old, new) = (host_with_web(&declared), host_with_web(&declared));
    old.write("app.broken", "");
    old.run(&["renew"]).expect_code(1);

    restore(&new, &backup(&old), &[]).expect_success();
    new.assert_state("web", "undelivered");
    new.renew();

    assert_eq!(new.leaf("web"), old.leaf("web"));
    assert_loaded(&new, "copy");
    assert_loaded(&new, "app");
}

#[test]
fn an_order_in_flight_is_finished_from_the_backup_of_a_running_daemon() {
    let ca = Pebble::start();
    let (old, new) = (Host::with_web(&ca), Host::with_web(&ca));
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut daemon = old.daemon();
    gate.wait_for_arrival();

    let archive = backup(&old);
    daemon.kill();
    gate.open();
    restore(&new, &archive, &[]).expect_success();
    new.renew();

    new.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

#[test]
fn each_backup_is_consistent_while_the_daemon_renews() {
    let names = ["a", "b", "c", "d", "e"];
    let declared = names
        .map(|name| certificate(name, &[&format!("{name}.test")]))
        .concat();
    let old = Host::new();
    old.configure_local(&declared);
    let _daemon = old.daemon();
    old.renew();

    for _ in 0..6 {
        let mut renewals = old.spawn(&["renew", "--force", "--all"]);
        let revision = old.revision("a");
        wait_until("the renewals have begun", || {
            old.revision("a") > revision || !renewals.is_running()
        });
        let archive = backup(&old);
        renewals.wait().expect_success();

        let new = Host::new();
        new.configure_local(&declared);
        restore(&new, &archive, &[]).expect_success();
        for name in names {
            new.assert_matching_pair(name);
        }
        new.renew();
        for name in names {
            assert!(new.assert_state(name, "ok")["revision"].as_u64() <= Some(old.revision(name)));
            Certificate::assert_chain(&new.file(name, "fullchain.pem"), &trust_bundle(&old));
        }
    }
}

#[test]
fn a_store_of_many_pages_is_backed_up_whole_with_and_without_a_daemon() {
    let host = Host::new();
    let many: String = (0..210)
        .map(|n| certificate(&format!("c{n}"), &[&format!("c{n}.test")]))
        .collect();
    host.configure_local(&many);
    host.renew();
    let stored = || -> Value {
        let entries = entries(&backup(&host));
        let export = entries
            .iter()
            .find(|(header, _)| header.path().unwrap() == Path::new("store.json"));
        serde_json::from_slice(&export.unwrap().1).unwrap()
    };
    let keys = |export: Value| {
        export
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };

    let alone = keys(stored());
    let mut daemon = host.daemon();
    daemon.wait_until("it listens", |_| host.state("control.sock").exists());
    let through_daemon = keys(stored());

    assert_eq!(
        alone
            .iter()
            .filter(|key| key.starts_with("certificate/"))
            .count(),
        210
    );
    assert!(alone.len() > 500 && alone.iter().all(|key| through_daemon.contains(key)));
}

#[test]
fn existing_state_is_overwritten_only_with_force() {
    let (old, new) = (
        issued_web(""),
        issued_web(&certificate("own", &["own.test"])),
    );
    let archive = backup(&old);
    declare_web(&new, "");
    let before = snapshot(&new.state(""));

    restore(&new, &archive, &[])
        .expect_code(1)
        .expect_text("--force");
    assert_eq!(snapshot(&new.state("")), before);

    restore(&new, &archive, &["--force"]).expect_success();
    assert_eq!(new.status()["certificates"], old.status()["certificates"]);
    assert_eq!(
        (new.assert_matching_pair("web"), trust_bundle(&new)),
        (old.leaf("web"), trust_bundle(&old))
    );
}

#[test]
fn a_restore_under_a_running_daemon_takes_full_effect_or_none() {
    let (old, new) = (issued_web(""), issued_web(""));
    let own = new.leaf("web");
    let _daemon = new.daemon();

    let restored = restore(&new, &backup(&old), &["--force"]);

    new.renew();
    if restored.status.success() {
        assert_eq!(new.assert_matching_pair("web"), old.leaf("web"));
    } else {
        restored.expect_code(1).expect_text("daemon");
        assert_eq!(new.assert_matching_pair("web"), own);
    }
    let serial = new.assert_state("web", "ok")["serial"].clone();
    assert_eq!(
        serial.as_str().map(|hex| hex.trim_start_matches('0')),
        Some(new.leaf("web").serial.as_str())
    );
}

#[test]
fn a_damaged_archive_is_refused_before_anything_changes() {
    let old = issued_web("");
    let archive = backup(&old);
    let whole = fs::read(&archive).unwrap();
    let mut flipped = whole.clone();
    let key = whole
        .windows(11)
        .position(|window| window == b"PRIVATE KEY")
        .unwrap();
    flipped[key + 40] ^= 1;
    let mut incomplete = entries(&archive);
    incomplete.retain(|(header, _)| !header.path().unwrap().ends_with("1/privkey.pem"));

    let cases = [
        Vec::new(),
        b"not an archive".to_vec(),
        whole[..whole.len() / 2].to_vec(),
        flipped,
        pack(incomplete),
    ];
    for (host, flags) in [(host_with_web(""), &[][..]), (issued_web(""), &["--force"])] {
        let before = snapshot(&host.path(""));
        for bytes in &cases {
            restore(&host, &old.write("damaged.tar", bytes), flags)
                .expect_code(1)
                .expect_text("damaged");
            assert_eq!(snapshot(&host.path("")), before);
        }
    }
}

#[test]
fn an_archive_whose_paths_point_outside_is_refused_before_anything_changes() {
    let old = issued_web("");
    let archive = backup(&old);
    // Deep enough that every path below would still end in this host's folder.
    let new = Host::new();
    new.configure_local(&format!("state_dir = 'a/b/c/state'\n{}", web("")));
    let outside = new.write("outside/precious", "untouched");
    let (file, folder) = (
        outside.to_str().unwrap(),
        outside.parent().unwrap().to_str().unwrap(),
    );
    let before = snapshot(&new.path(""));

    for extra in [
        vec![entry(EntryType::Regular, "../escaped", "")],
        vec![entry(EntryType::Regular, "certs/../../../escaped", "")],
        vec![entry(EntryType::Regular, file, "")],
        vec![
            entry(EntryType::Symlink, "certs/door", folder),
            entry(EntryType::Regular, "certs/door/precious", ""),
        ],
        vec![
            entry(EntryType::Symlink, "certs/door", "../.."),
            entry(EntryType::Regular, "certs/door/escaped", ""),
        ],
        vec![entry(EntryType::Link, "certs/web/twin", file)],
    ] {
        let crafted = old.write("crafted.tar", pack([extra, entries(&archive)].concat()));
        let refusal = restore(&new, &crafted, &["--force"]).expect_code(1);
        assert!(
            ["escaped", "precious", "door", "twin"]
                .iter()
                .any(|name| refusal.text().contains(name)),
            "{refusal}"
        );
        assert_eq!(snapshot(&new.path("")), before);
    }

    // So the refusals were for those entries, and not for how the archive was packed.
    restore(
        &new,
        &old.write("repacked.tar", pack(entries(&archive))),
        &[],
    )
    .expect_success();
}

#[test]
fn a_backup_that_cannot_be_written_says_where() {
    let host = issued_web("");
    host.write("blocked", "a file where the folder should be");
    host.run(&["backup", "blocked/backup.tar"])
        .expect_code(1)
        .expect_text("blocked");
}

#[cfg(debug_assertions)]
#[test]
fn a_restore_that_a_crash_cut_off_can_be_repeated() {
    let old = issued_web("");
    let archive = backup(&old);
    let expected: Value = old.status()["certificates"].clone();
    for_every_step(|step| {
        let new = host_with_web("");
        let crashed = crash_at(step, &new, &["restore", archive.to_str().unwrap()]);

        restore(&new, &archive, &["--force"]).expect_success();

        assert_eq!(new.status()["certificates"], expected);
        assert_eq!(new.assert_matching_pair("web"), old.leaf("web"));
        crashed
    });
}

#[track_caller]
fn backup(host: &Host) -> PathBuf {
    host.run(&["backup", "backup.tar"]).expect_success();
    host.path("backup.tar")
}

fn restore(host: &Host, archive: &Path, flags: &[&str]) -> Output {
    host.run(&[&["restore", archive.to_str().unwrap()], flags].concat())
}

type Entry = (Header, Vec<u8>);

fn entries(archive: &Path) -> Vec<Entry> {
    let mut archive = tar::Archive::new(fs::File::open(archive).unwrap());
    let read = |mut entry: tar::Entry<_>| {
        let mut content = Vec::new();
        std::io::copy(&mut entry, &mut content).unwrap();
        (entry.header().clone(), content)
    };
    archive
        .entries()
        .unwrap()
        .raw(true)
        .map(Result::unwrap)
        .map(read)
        .collect()
}

/// Fills the header in directly, since the library refuses to write such paths.
fn entry(kind: EntryType, path: &str, target: &str) -> Entry {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(0);
    header.set_cksum();
    (header, Vec::new())
}

fn pack(entries: Vec<Entry>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (header, content) in entries {
        builder.append(&header, &content[..]).unwrap();
    }
    builder.into_inner().unwrap()
}
