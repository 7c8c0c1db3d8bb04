//! Outputs: who may read them, when they are written, their repair, and links in their way.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::Path;

use super::scene::*;
use crate::harness::*;

/// Numbers that need no entry in the user database.
const USER: u32 = 61_001;
const GROUP: u32 = 61_002;
const OTHER_GROUP: u32 = 61_003;

#[test]
fn owner_group_and_mode_are_as_declared_whatever_the_umask() {
    require_root();
    for umask in [0o000, 0o077] {
        let mut host = host_with_web(
            &[
                output("out/declared", "combined")
                    + &format!("owner = '{USER}'\ngroup = '{GROUP}'\nmode = '0440'\n"),
                output("out/by-name", "key") + "owner = 'daemon'\ngroup = 'daemon'\n",
                output("out/private", "key"),
                output("out/public", "cert"),
            ]
            .concat(),
        );
        host.set_umask(umask);
        host.renew();

        let daemon = nix::unistd::User::from_name("daemon").unwrap().unwrap();
        assert_eq!(access(host.path("out/declared")), (USER, GROUP, 0o440));
        assert_eq!(
            access(host.path("out/by-name")),
            (daemon.uid.as_raw(), daemon.gid.as_raw(), 0o640)
        );
        assert_eq!(access(host.path("out/private")), (0, 0, 0o600));
        assert_eq!(access(host.path("out/public")), (0, 0, 0o644));
        assert_eq!(access(host.path("out")), (0, 0, 0o755));
    }
}

#[test]
fn a_key_is_made_in_its_own_folder_and_has_its_access_before_its_first_byte() {
    require_root();
    let mut host = host_with_web(
        &(output("out/key.pem", "key") + &format!("owner = '{USER}'\ngroup = '{GROUP}'")),
    );
    host.set_umask(0);
    host.launcher.wrapper.push(program("strace").into());
    host.launcher.wrapper.extend(
        [
            "-f",
            "-y",
            "-o",
            "trace",
            "-e",
            "trace=openat,fchown,fchmod,write",
        ]
        .map(Into::into),
    );
    host.renew();

    // With -y, each call shows the path of its descriptor.
    let in_folder = format!("<{}/", host.path("out").display());
    let trace = host.lines("trace");
    let calls: Vec<_> = trace
        .iter()
        .filter(|call| call.contains(&in_folder))
        .collect();
    let first_write = calls
        .iter()
        .position(|call| call.contains(" write(") && call.contains("PRIVATE KEY"));
    let (before, after) =
        calls.split_at(first_write.unwrap_or_else(|| panic!("no key is written: {calls:#?}")));
    assert!(
        before
            .iter()
            .any(|call| call.contains(&format!("{USER}, {GROUP}"))),
        "{calls:#?}"
    );
    assert!(
        !after
            .iter()
            .any(|call| call.contains(" fchown(") || call.contains(" fchmod(")),
        "{calls:#?}"
    );
    let creations = before
        .iter()
        .filter(|call| call.contains("O_CREAT") || call.contains("O_TMPFILE"));
    assert!(
        creations
            .into_iter()
            .all(|call| call.contains(", 0600") || call.contains(", 000")),
        "{calls:#?}"
    );
    assert_eq!(access(host.path("out/key.pem")), (USER, GROUP, 0o640));
}

#[test]
fn an_owner_that_does_not_exist_is_reported_and_no_key_is_written() {
    let host = host_with_web(&(output("key.pem", "key") + "owner = 'no-such-user'"));
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("no-such-user");
    assert!(!exists(&host, "key.pem"));
}

#[test]
fn all_outputs_are_in_place_before_the_reload() {
    let outputs = output("a/cert.pem", "cert") + &output("b/key.pem", "key");
    let service = "[service.app]\ncommand = 'cp a/cert.pem app.pem && cp b/key.pem app.key'";
    let host = host_with_web(&format!("services = 'app'\n{outputs}{service}"));
    for _ in 0..2 {
        host.force("web").expect_success();
        assert_loaded(&host, "app");
        assert!(host.leaf("web").matches_key(&host.read("app.key")));
    }
}

#[test]
fn a_failing_output_holds_the_reload_back_but_not_a_self_contained_neighbour() {
    let outputs = output("blocked/cert.pem", "cert") + &output("combined.pem", "combined");
    let host = host_with_web(&format!(
        "services = 'app'\n{outputs}{}",
        loading_service("app")
    ));
    host.write("blocked", "a file where the folder should be");

    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "undelivered"), &["blocked"]);
    assert_loaded(&host, "combined");
    assert!(!exists(&host, "app.tries"));

    delete(&host, "blocked");
    host.renew();
    assert_loaded(&host, "app");
    assert_loaded(&host, "blocked/cert");
    assert_eq!(host.revision("web"), 1);
}

#[test]
fn a_key_and_its_certificate_stay_a_pair_when_one_cannot_be_written() {
    let host = issued_web(&(output("a/cert.pem", "cert") + &output("b/key.pem", "key")));
    fs::rename(host.path("b"), host.path("b-moved")).unwrap();
    host.write("b", "a file where the folder should be");

    host.force("web").expect_code(1);

    assert!(Certificate::read(host.path("a/cert.pem")).matches_key(&host.read("b-moved/key.pem")));
}

#[test]
fn renew_repairs_an_output_that_was_deleted_altered_or_opened_up() {
    let host = issued_web(&output("out/web.pem", "combined"));
    let path = host.path("out/web.pem");
    let content = host.read("out/web.pem");
    let damages: [&dyn Fn() -> std::io::Result<()>; 4] = [
        &|| fs::remove_file(&path),
        &|| fs::remove_dir_all(host.path("out")),
        &|| fs::write(&path, content.to_lowercase()),
        &|| fs::set_permissions(&path, Permissions::from_mode(0o666)),
    ];
    for damage in damages {
        damage().unwrap();
        host.renew();
        assert_eq!(
            (host.read(&path), access(&path).2),
            (content.clone(), 0o600)
        );
    }
    assert_eq!(host.revision("web"), 1);
}

#[test]
fn the_daemon_repairs_an_output_by_itself() {
    let host = issued_web(&(output("web.pem", "combined") + "[issuer.local]\nvalidity = '80s'"));
    let content = host.read("web.pem");
    let _daemon = host.daemon();
    host.renew();

    fs::write(host.path("web.pem"), "scribble").unwrap();

    wait_until("the output is written again", || {
        host.read("web.pem") != "scribble"
    });
    assert_eq!(host.read("web.pem"), content);
}

#[test]
fn an_edited_format_or_mode_takes_effect_with_no_order() {
    let host = issued_web(&output("web.pem", "cert"));
    declare_web(&host, &(output("web.pem", "combined") + "mode = '0400'"));
    host.renew();
    assert!(host.read("web.pem").contains("PRIVATE KEY"));
    assert_eq!(
        (access(host.path("web.pem")).2, host.revision("web")),
        (0o400, 1)
    );
}

#[test]
fn in_place_keeps_the_inode() {
    let host = issued_web(&(output("web.pem", "combined") + "in_place = true"));
    // Like a bind mount of the file, an open descriptor follows the inode.
    let mounted = fs::File::open(host.path("web.pem")).unwrap();

    host.force("web").expect_success();

    assert_eq!(
        mounted.metadata().unwrap().ino(),
        fs::metadata(host.path("web.pem")).unwrap().ino()
    );
    assert_eq!(
        Certificate::from_pem(&std::io::read_to_string(mounted).unwrap()),
        host.leaf("web")
    );
}

#[test]
fn a_symlink_at_the_path_is_never_written_through() {
    for keys in ["", "adopt = true", "adopt = true\nin_place = true"] {
        for is_ours_already in [false, true] {
            let host = host_with_web(&(output("key.pem", "key") + keys));
            if is_ours_already {
                host.renew();
                delete(&host, "key.pem");
            }
            symlink(host.write("precious", "untouched"), host.path("key.pem")).unwrap();

            let renew = host.force("web");

            assert_eq!(
                (
                    host.read("precious").as_str(),
                    access(host.path("precious")).2
                ),
                ("untouched", 0o644)
            );
            if host.path("key.pem").is_symlink() {
                renew.expect_code(1).expect_text("symlink");
            } else {
                assert!(
                    is_ours_already || !keys.is_empty(),
                    "somebody else's link was replaced"
                );
                assert!(host.leaf("web").matches_key(&host.read("key.pem")));
            }
        }
    }
}

#[test]
fn a_folder_that_another_user_swapped_for_a_symlink_is_not_entered() {
    require_root();
    let host = host_with_web(&output("home/tls/key.pem", "key"));
    for folder in ["home", "elsewhere"] {
        fs::create_dir(host.path(folder)).unwrap();
    }
    chown(host.path("home"), Some(USER), None).unwrap();
    symlink(host.path("elsewhere"), host.path("home/tls")).unwrap();
    lchown(host.path("home/tls"), Some(USER), None).unwrap();

    host.run(&["renew"]).expect_code(1).expect_text("symlink");
    assert!(files_under(&host.path("elsewhere")).is_empty());

    // The administrator's own links, such as /var/run, are followed where nobody else could have
    // put them.
    chown(host.path("home"), Some(0), None).unwrap();
    lchown(host.path("home/tls"), Some(0), None).unwrap();
    host.renew();
    assert!(exists(&host, "elsewhere/key.pem"));

    // Nothing is read or deleted through another user's link either.
    lchown(host.path("home/tls"), Some(USER), None).unwrap();
    host.configure_local("");
    host.run(&["remove", "--force", "web"])
        .expect_text(&format!("belongs to user {USER}"));
    assert!(exists(&host, "elsewhere/key.pem"));
}

#[test]
fn the_group_can_read_the_key_under_certs_and_nobody_else_can() {
    let mut host = Host::new();
    let api = certificate("api", &["api.test"]);
    declare_web(&host, &format!("group = '{GROUP}'\n{api}"));
    host.set_umask(0o077);
    let key = host.file("web", "privkey.pem");

    for _ in 0..2 {
        host.run(&["renew", "--force", "--all"]).expect_success();
        assert!(can_read(GROUP, &key) && can_read(GROUP, &host.file("web", "fullchain.pem")));
        assert_eq!(access(&key), (0, GROUP, 0o640));
        for path in keys_in_state(&host) {
            assert!(!can_read(OTHER_GROUP, &path), "anyone can read {path:?}");
            assert!(
                path.starts_with(host.state("certs/web")) || !can_read(GROUP, &path),
                "the group reads {path:?}"
            );
        }
    }

    declare_web(&host, &format!("group = '{OTHER_GROUP}'\n{api}"));
    host.renew();
    assert!(can_read(OTHER_GROUP, &key));
    for path in keys_in_state(&host) {
        assert!(
            !can_read(GROUP, &path),
            "the former group still reads {path:?}"
        );
    }
    assert_eq!(host.revision("web"), 2);
}

fn can_read(group: u32, path: &Path) -> bool {
    Process::run(command_as("cat", USER, group).arg(path))
        .status
        .success()
}

fn keys_in_state(host: &Host) -> Vec<std::path::PathBuf> {
    let mut files = files_under(&host.state(""));
    files.retain(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("PRIVATE KEY")));
    assert!(files.len() >= 3, "{files:?}");
    files
}
