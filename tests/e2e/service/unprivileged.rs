//! Root's commands on a state that another user owns. Like the tests that make namespaces, these need root.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use crate::harness::*;

const NOBODY: u32 = 65534;

#[test]
fn root_leaves_nothing_that_the_daemon_cannot_use() {
    let (ca, mut host) = (Pebble::start(), Host::new());
    host.configure(&ca, &certificate("web", &["example.test"]));
    fs::create_dir(host.state("")).unwrap();
    chown(host.state(""), Some(NOBODY), Some(NOBODY)).unwrap();
    host.set_umask(0o077);

    host.renew();
    host.force("web").expect_success();
    host.write("conf.d/added.toml", certificate("added", &["added.test"]));
    host.renew();
    host.run(&["rollback", "web"]).expect_success();
    host.run(&["backup", "backup.tar"]).expect_success();
    assert_owned_by_nobody(&host);

    let mut daemon = Process::spawn(&mut as_nobody(&host, "run"));
    daemon.wait_until("it listens", |_| host.state("control.sock").exists());
    host.run(&["renew", "--force", "--all"]).expect_success();
    host.wait_for_revision("added", 2);
    host.assert_issued_by("web", &ca);
    daemon.stop().expect_success();
    assert_owned_by_nobody(&host);
    assert_eq!(ca.issued(), 5);
}

/// From a copy, as the build folder may be closed to other users.
fn as_nobody(host: &Host, verb: &str) -> Command {
    let binary = host.path("certkeeper");
    Process::run(
        command("install")
            .arg(env!("CARGO_BIN_EXE_certkeeper"))
            .arg(&binary),
    )
    .expect_success();
    let mut setpriv = command("setpriv");
    setpriv.args([
        format!("--reuid={NOBODY}"),
        format!("--regid={NOBODY}"),
        "--clear-groups".into(),
    ]);
    setpriv
        .arg(binary)
        .arg(verb)
        .env_clear()
        .env("CERTKEEPER_CONFIG", host.path("config.toml"));
    setpriv
}

#[track_caller]
fn assert_owned_by_nobody(host: &Host) {
    let state = host.state("");
    for file in files_under(&state) {
        for path in file.ancestors().take_while(|path| path.starts_with(&state)) {
            assert_eq!(
                fs::symlink_metadata(path).unwrap().uid(),
                NOBODY,
                "{}",
                path.display()
            );
        }
    }
}
