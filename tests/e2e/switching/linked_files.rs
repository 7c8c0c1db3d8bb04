//! What worked with the old client's files goes on working.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use super::clients::*;
use crate::harness::*;

const KEY: &str = "old/live/a.test/privkey.pem";

fn with_lineage() -> (Pebble, Host) {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    certbot(&host, &ca, "certonly --standalone -d a.test", &[]);
    (ca, host)
}

fn chmod(host: &Host, file: &str, mode: u32) {
    fs::set_permissions(host.path(file), fs::Permissions::from_mode(mode)).unwrap();
}

fn access(host: &Host, file: &str) -> (u32, u32) {
    let found = fs::symlink_metadata(host.path(file)).unwrap();
    (found.uid(), found.mode())
}

#[test]
fn the_old_folder_holds_real_files_with_their_old_readers() {
    let (_ca, host) = with_lineage();
    chmod(&host, KEY, 0o644);
    chown(host.path(KEY), Some(4321), None).unwrap();
    host.run(&["import", "certbot", OLD, "--link"])
        .expect_success();
    host.force("a.test");
    assert_eq!(access(&host, KEY), (4321, 0o100_644));
    assert_current(&host, "a.test", "old/live/a.test/cert.pem", KEY);
}

#[test]
fn a_key_that_only_the_archive_kept_private_stays_private() {
    let (_ca, host) = with_lineage();
    [("", 0o755), ("old/live", 0o755), (KEY, 0o644)]
        .iter()
        .for_each(|(file, mode)| chmod(&host, file, *mode));
    host.run(&["import", "certbot", OLD, "--link"])
        .expect_success();
    assert_eq!(access(&host, KEY).1, 0o100_600);
}

#[test]
fn the_symlinks_of_an_earlier_release_are_undone_or_become_files() {
    let (_ca, host) = with_lineage();
    let tree = snapshot(&host.path(OLD));
    host.run(&["import", "certbot", OLD]).expect_success();
    let link_as_released = || {
        for name in ["cert.pem", "chain.pem", "fullchain.pem", "privkey.pem"] {
            let path = host.path("old/live/a.test").join(name);
            fs::rename(&path, path.with_added_extension("before-certkeeper")).unwrap();
            symlink(host.file("a.test", name), path).unwrap();
        }
    };
    link_as_released();
    host.run(&["import", "certbot", OLD, "--undo"])
        .expect_success();
    assert_eq!(snapshot(&host.path(OLD)), tree);
    link_as_released();
    host.run(&["import", "certbot", OLD, "--link"])
        .expect_success();
    assert_eq!(access(&host, KEY).1, 0o100_600);
}

#[test]
fn installed_files_stay_with_the_twin_in_them_in_their_form_and_inode() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    let _nginx = web_server(&host, &ca, &["a.test"]);
    let reload = format!(
        "echo \"$_main_domain $(head -c 5 fullchain.cer)\" >> {}",
        path(&host, "hooks.log")
    );
    let installed = [
        "--key-file",
        &path(&host, "site.key"),
        "--fullchain-file",
        &path(&host, "site.crt"),
        "--reloadcmd",
        &reload,
    ];
    for kind in ["ec-256", "2048"] {
        acme_sh(
            &host,
            &ca,
            &format!("--issue -d a.test --keylength {kind}"),
            &["-w", &path(&host, "www/a.test")],
        )
        .expect_success();
    }
    // The newer is installed first, so it is the stale one.
    acme_sh(&host, &ca, "--install-cert -d a.test", &installed).expect_success();
    acme_sh(&host, &ca, "--install-cert --ecc -d a.test", &installed).expect_success();
    let inodes =
        || ["site.crt", "site.key"].map(|file| fs::metadata(host.path(file)).unwrap().ino());
    let before = inodes();

    host.run(&["import", "acme.sh", OLD, "--link"])
        .expect_success()
        .expect_text("left to another certificate");
    host.write("hooks.log", "");
    host.run(&["renew", "--force", "--all"]).expect_success();
    assert_current(&host, "a.test_ecc", "site.crt", "site.key");
    assert!(host.read("site.key").contains("BEGIN EC PRIVATE KEY"));
    assert_eq!(
        (inodes(), host.lines("hooks.log")),
        (before, vec!["a.test -----".to_owned(); 2])
    );
}

#[test]
fn an_empty_domain_file_is_not_imported() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    let _nginx = web_server(&host, &ca, &["a.test"]);
    acme_sh(
        &host,
        &ca,
        "--issue -d a.test",
        &["-w", &path(&host, "www/a.test")],
    )
    .expect_success();
    host.write("old/a.test_ecc/a.test.conf", "");
    host.run(&["import", "acme.sh", OLD])
        .expect_code(1)
        .expect_text("is empty or cut off");
    assert!(!host.path("conf.d").exists());
}
