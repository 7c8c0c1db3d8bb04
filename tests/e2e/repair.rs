//! The files outlive the database, and the database mends the files.

use std::fs::{self, File};
use std::path::Path;

use crate::harness::*;

#[test]
fn a_deleted_store_is_rebuilt() {
    rebuilds_after(|store| fs::remove_dir_all(store).unwrap());
}

#[test]
fn a_truncated_store_is_rebuilt() {
    rebuilds_after(|store| {
        for path in files_under(store) {
            let file = File::options().write(true).open(path).unwrap();
            file.set_len(file.metadata().unwrap().len().min(2000) / 2)
                .unwrap();
        }
    });
}

#[test]
fn a_store_with_flipped_bytes_is_rebuilt() {
    rebuilds_after(|store| {
        let mut bytes = fs::read(store.join("db")).unwrap();
        bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 0xff);
        fs::write(store.join("db"), bytes).unwrap();
    });
}

#[test]
fn a_store_of_garbage_is_set_aside_and_rebuilt() {
    let garbage = "not a database\n".repeat(1000);
    let host = rebuilds_after(|store| {
        files_under(store)
            .iter()
            .for_each(|path| fs::write(path, &garbage).unwrap())
    });

    let is_garbage = |path: &Path| fs::read(path).is_ok_and(|bytes| bytes == garbage.as_bytes());
    assert!(
        files_under(&host.state(""))
            .iter()
            .any(|path| is_garbage(path)),
        "the damaged store was not kept"
    );
}

/// A damaged sled log can reopen, without a word, at an earlier state.
#[test]
fn a_store_that_fell_back_in_time_yields_to_the_files() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    Process::run(
        command("cp")
            .arg("-a")
            .args([host.state("store"), host.path("earlier")]),
    )
    .expect_success();
    host.force("web").expect_success();
    let leaf = host.leaf("web");

    fs::remove_dir_all(host.state("store")).unwrap();
    fs::rename(host.path("earlier"), host.state("store")).unwrap();
    assert_goes_on_from_revision_two(&host, &ca, &leaf);
}

#[test]
fn deleted_links_are_put_back() {
    for_each_loss(&[
        &["cert.pem"],
        &["chain.pem"],
        &["fullchain.pem"],
        &["privkey.pem"],
        &["current"],
    ]);
}

#[test]
fn a_deleted_certificate_file_is_written_again() {
    for_each_loss(&[
        &["2/cert.pem"],
        &["2/chain.pem"],
        &["2/fullchain.pem"],
        &["2/meta.json"],
    ]);
}

#[test]
fn all_certificate_files_at_once_are_written_again() {
    for_each_loss(&[&["2/cert.pem", "2/chain.pem", "2/fullchain.pem"]]);
}

#[test]
fn a_truncated_certificate_file_is_written_again() {
    let (ca, host, leaf) = at_revision_two();
    fs::write(host.file("web", "fullchain.pem"), &leaf.pem[..100]).unwrap();

    host.renew();
    assert_eq!(host.assert_issued_by("web", &ca), leaf);
    assert_eq!(ca.orders(), 2);
}

#[test]
fn a_lost_key_causes_one_order() {
    orders_once_after(|host| fs::remove_file(host.file("web", "2/privkey.pem")).unwrap());
}

#[test]
fn a_key_that_does_not_match_causes_one_order() {
    let (_, other_key) = TestCa::generate().issue(&["example.test"]);
    orders_once_after(|host| fs::write(host.file("web", "2/privkey.pem"), other_key).unwrap());
}

#[test]
fn a_deleted_folder_causes_one_order_and_no_number_is_used_twice() {
    orders_once_after(|host| fs::remove_dir_all(host.state("certs/web")).unwrap());
}

#[test]
fn a_pending_key_that_is_lost_is_no_dead_end() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    renew.kill();
    gate.open();
    fs::remove_dir_all(host.file("web", ".next")).unwrap();

    host.run(&["renew"]);
    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!(ca.issued(), 2);
}

fn at_revision_two() -> (Pebble, Host, Certificate) {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    host.force("web").expect_success();
    let leaf = host.leaf("web");
    (ca, host, leaf)
}

fn rebuilds_after(damage: impl FnOnce(&Path)) -> Host {
    let (ca, host, leaf) = at_revision_two();
    damage(&host.state("store"));
    assert_goes_on_from_revision_two(&host, &ca, &leaf);
    host
}

fn assert_goes_on_from_revision_two(host: &Host, ca: &Pebble, leaf: &Certificate) {
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
    assert_eq!(&host.assert_matching_pair("web"), leaf);
    assert_eq!(ca.orders(), 2);

    host.force("web").expect_success();
    assert_eq!(
        (host.revision("web"), ca.accounts(), ca.orders()),
        (3, 1, 3)
    );
}

fn for_each_loss(losses: &[&[&str]]) {
    let (ca, host, leaf) = at_revision_two();
    for files in losses {
        for file in *files {
            fs::remove_file(host.file("web", file)).unwrap();
        }
        host.renew();

        assert!(
            files.iter().all(|file| host.file("web", file).exists()),
            "{files:?}"
        );
        assert_eq!(host.assert_issued_by("web", &ca), leaf, "{files:?}");
        assert_eq!(ca.orders(), 2, "{files:?}");
    }
}

fn orders_once_after(loss: impl FnOnce(&Host)) {
    let (ca, host, _) = at_revision_two();
    loss(&host);
    assert_eq!(host.status()["healthy"], false);

    host.renew();
    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!((host.revision("web"), ca.orders()), (3, 3));
}
