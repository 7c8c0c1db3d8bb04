//! Files and symlinks that another user has put in certkeeper's way.

use std::fs::{self, File, Permissions};
use std::io::read_to_string;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};

use super::{NOBODY, their_folder};
use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn an_in_place_output_is_never_written_into_a_file_that_was_swapped_in() {
    let host = host_with_web(&(output("home/key.pem", "key") + "in_place = true\n"));
    let path = their_folder(&host, "home").join("key.pem");
    host.renew();
    let inode = path.metadata().unwrap().ino();
    host.force("web").expect_success();
    assert_eq!(path.metadata().unwrap().ino(), inode);

    for (owner, mode) in [(NOBODY, 0o600), (0, 0o644)] {
        host.write("home/key.pem", "theirs");
        chown(&path, Some(owner), None).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        let kept_open = File::open(&path).unwrap();

        host.force("web").expect_success();

        assert_eq!(read_to_string(kept_open).unwrap(), "theirs");
        assert!(host.leaf("web").matches_key(&host.read("home/key.pem")));
        assert_eq!(access(&path), (0, 0, 0o600));
    }
}

/// A rename keeps a link's owner, so the link being root's says nothing about who put it there.
#[test]
fn a_link_of_roots_in_another_users_folder_leads_no_output_or_textfile_anywhere() {
    let host = host_with_web(
        &(output("home/tls/web.pem", "cert") + "[metrics]\ntextfile = 'home/tls/web.prom'\n"),
    );
    let home = their_folder(&host, "home");
    host.renew();
    host.write("etc/web.pem", "precious");
    fs::rename(home.join("tls"), home.join("old")).unwrap();
    symlink(host.path("etc"), home.join("tls")).unwrap();

    host.force("web")
        .expect_code(1)
        .expect_text("use the real path");

    assert_eq!(files_under(&host.path("etc")), [host.path("etc/web.pem")]);
    assert_eq!(host.read("etc/web.pem"), "precious");
}

#[test]
fn a_webroot_behind_such_a_link_is_not_written_to() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &web("webroot = 'home/www'"));
    fs::create_dir(host.path("etc")).unwrap();
    symlink(host.path("etc"), their_folder(&host, "home").join("www")).unwrap();

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("use the real path");

    assert_eq!(fs::read_dir(host.path("etc")).unwrap().count(), 0);
}

#[test]
fn a_challenge_folder_that_is_another_users_link_is_not_written_to() {
    require_root();
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, &web("webroot = 'www'"));
    fs::create_dir(host.path("etc")).unwrap();
    fs::create_dir_all(host.path("www/.well-known")).unwrap();
    let link = host.path("www/.well-known/acme-challenge");
    symlink(host.path("etc"), &link).unwrap();
    lchown(&link, Some(4242), None).unwrap();

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("belongs to user 4242");

    assert_eq!(fs::read_dir(host.path("etc")).unwrap().count(), 0);
}

#[test]
fn links_that_only_root_could_have_made_are_followed() {
    let host = host_with_web(&output("link/web.pem", "cert"));
    for (link, target) in [("link", "real"), ("state", "volume")] {
        fs::create_dir(host.path(target)).unwrap();
        symlink(target, host.path(link)).unwrap();
    }
    host.renew();
    assert_eq!(
        Certificate::read(host.path("real/web.pem")),
        host.leaf("web")
    );
}

#[test]
fn a_state_directory_behind_another_users_link_is_refused() {
    let host = Host::new();
    host.configure_local(&format!("state_dir = 'home/state'\n{}", web("")));
    fs::create_dir(host.path("etc")).unwrap();
    let link = their_folder(&host, "home").join("state");
    symlink(host.path("etc"), &link).unwrap();
    lchown(&link, Some(NOBODY), None).unwrap();

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("use the real path");

    assert_eq!(fs::read_dir(host.path("etc")).unwrap().count(), 0);
}

#[test]
fn root_restores_as_the_states_owner() {
    let (old, new) = (issued_web(""), host_with_web(""));
    old.run(&["backup", "backup.tar"]).expect_success();
    let archive = old.path("backup.tar");
    let restore = || new.run(&["restore", archive.to_str().unwrap()]);
    let lock = their_folder(&new, "state").join("lock");
    symlink(new.path("created-by-root"), &lock).unwrap();

    restore().expect_code(1).expect_text("lock");
    assert!(!exists(&new, "created-by-root"));

    fs::remove_file(lock).unwrap();
    restore().expect_success();
    assert_eq!(new.assert_matching_pair("web"), old.leaf("web"));
    assert!(
        files_under(&new.state(""))
            .iter()
            .all(|file| file.symlink_metadata().unwrap().uid() == NOBODY)
    );
}

#[test]
fn roots_backup_holds_nothing_that_the_states_owner_cannot_read() {
    let host = host_with_web("");
    their_folder(&host, "state");
    host.renew();
    let secret = host.write("shadow", "for root only");
    fs::set_permissions(&secret, Permissions::from_mode(0o600)).unwrap();
    symlink(&secret, host.file("web", "note")).unwrap();

    host.run(&["backup", "backup.tar"])
        .expect_code(1)
        .expect_text("permission denied");

    assert!(!exists(&host, "backup.tar"));
}
