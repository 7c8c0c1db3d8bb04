//! Backups on hosts as people have them: with volumes, other files, and other tools.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn a_suspended_backup_holds_up_no_renewal() {
    for has_daemon in [false, true] {
        let host = issued_web("");
        // Large, so that the backup can be caught in the middle.
        File::create(host.file("web", "large"))
            .unwrap()
            .set_len(200 << 20)
            .unwrap();
        let _daemon = has_daemon.then(|| host.daemon());

        for has_begun_writing in [false, true] {
            let mut backup = host.spawn(&["backup", "backup.tar"]);
            let children = format!("/proc/{0}/task/{0}/children", backup.id());
            backup.wait_until("it is at work", |_| {
                exists(&host, ".backup.tar.tmp")
                    || !has_begun_writing && fs::read(&children).is_ok_and(|list| !list.is_empty())
            });
            backup.signal(Signal::SIGSTOP);

            host.force("web").expect_success();

            backup.kill();
            let _ = fs::remove_file(host.path(".backup.tar.tmp"));
        }
        assert_eq!(host.revision("web"), 3);
    }
}

#[test]
fn certificates_on_a_linked_volume_are_backed_up_and_restored_there() {
    let [old, new] = [(); 2].map(|()| {
        let host = host_with_web("");
        ["state", "volume"]
            .into_iter()
            .for_each(|folder| fs::create_dir(host.path(folder)).unwrap());
        symlink(host.path("volume"), host.state("certs")).unwrap();
        host
    });
    old.renew();
    old.run(&["backup", "backup.tar"]).expect_success();

    new.run(&["restore", old.path("backup.tar").to_str().unwrap()])
        .expect_success();
    assert_eq!(
        Certificate::read(new.path("volume/web/cert.pem")),
        old.leaf("web")
    );
    new.assert_state("web", "ok");

    fs::rename(old.path("volume"), old.path("unmounted")).unwrap();
    old.run(&["backup", "backup.tar"])
        .expect_code(1)
        .expect_text("certs");
}

#[test]
fn only_an_empty_file_or_an_earlier_backup_is_replaced_without_force() {
    let host = issued_web("");
    host.write("empty", "");
    host.write("notes", "mine");
    Process::run(
        command("tar")
            .args(["cf", "other.tar", "notes"])
            .current_dir(host.path("")),
    )
    .expect_success();
    for _ in 0..2 {
        host.run(&["backup", "empty"]).expect_success();
    }
    for file in ["config.toml", "other.tar"] {
        let before = host.read(file);
        host.run(&["backup", file])
            .expect_code(1)
            .expect_text("--force");
        assert_eq!(host.read(file), before);
    }
    host.run(&["backup", "notes", "--force"]).expect_success();
}

#[test]
fn a_backup_that_other_tools_have_handled_is_read_or_gets_the_true_cause() {
    let (old, new) = (issued_web(""), host_with_web(""));
    old.run(&["backup", "backup.tar"]).expect_success();
    let repack = "gzip -k backup.tar; mkdir x; tar xpf backup.tar -C x; tar cf dots.tar --format=posix -C x .\n\
                  tar cf nested.tar x; echo >> x/certs/web/1/cert.pem; tar cf edited.tar -C x .";
    Process::run(
        command("sh")
            .args(["-ec", repack])
            .current_dir(old.path("")),
    )
    .expect_success();
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(6 << 30);
    header.set_cksum();
    File::options()
        .write(true)
        .open(old.write("huge.tar", header.as_bytes()))
        .unwrap()
        .set_len(7 << 30)
        .unwrap();
    let restore = |file: &str| {
        // Far too little for the name that the huge header claims.
        let mut limited = command("prlimit");
        limited
            .args([
                "--data=500000000",
                env!("CARGO_BIN_EXE_certkeeper"),
                "restore",
            ])
            .arg(old.path(file));
        Process::run(limited.arg("--config").arg(new.path("config.toml")))
    };

    for (file, cause) in [
        ("backup.tar.gz", "`gzip -d`"),
        ("nested.tar", "does not belong in a backup"),
        ("edited.tar", "certs/web/1/cert.pem"),
        ("huge.tar", "damaged"),
    ] {
        restore(file).expect_code(1).expect_text(cause);
    }
    restore("dots.tar").expect_success();
    assert_eq!(new.assert_matching_pair("web"), old.leaf("web"));
}
