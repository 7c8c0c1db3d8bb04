//! A small disk for the state directory, which can fill up or turn read-only.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use super::{Host, Process, command, program};

/// A tmpfs in a mount namespace of its own, so the machine's mounts are never touched.
pub struct Disk {
    /// Keeps the namespace alive.
    _holder: Process,
    enter: Vec<OsString>,
    mount_point: PathBuf,
    filler: PathBuf,
}

impl Disk {
    /// Puts the host's state directory on a new disk. Its commands then run in that namespace.
    pub fn mount_for(host: &mut Host) -> Self {
        let mount_point = host.path("state");
        fs::create_dir(&mount_point).unwrap();
        let is_root = nix::unistd::geteuid().is_root();

        let mut unshare = command("unshare");
        unshare
            .arg("--mount")
            .args((!is_root).then_some("--map-root-user"));
        let script = r#"mount -t tmpfs -o size=16m,mode=755 tmpfs "$0" && echo mounted && exec sleep infinity"#;
        let mut holder = Process::spawn(unshare.args(["sh", "-c", script]).arg(&mount_point));
        holder.wait_until("the disk is mounted", |holder| {
            holder.log().starts_with("mounted")
        });

        let mut enter = vec![
            program("nsenter").into(),
            format!("--target={}", holder.id()).into(),
            "--mount".into(),
        ];
        if !is_root {
            enter.extend(["--user".into(), "--preserve-credentials".into()]);
        }
        let seen_at = PathBuf::from(format!(
            "/proc/{}/root{}",
            holder.id(),
            mount_point.display()
        ));
        let filler = seen_at.join("filler");
        host.launcher.wrapper = enter.clone();
        host.launcher.state_seen_at = Some(seen_at);
        Self {
            _holder: holder,
            enter,
            mount_point,
            filler,
        }
    }

    /// Takes every free byte.
    pub fn fill(&self) {
        let mut filler = File::options()
            .create(true)
            .append(true)
            .open(&self.filler)
            .unwrap();
        // Bounded, so that a mistake here could never fill a real disk.
        let error = io::copy(&mut io::repeat(0).take(32 << 20), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(&self.filler).unwrap();
    }

    /// The kernel refuses to make it read-only while a file on it is open for writing.
    pub fn set_read_only(&self, read_only: bool) {
        let mut remount = Command::new(&self.enter[0]);
        remount.args(&self.enter[1..]).args([
            "mount",
            "-o",
            if read_only {
                "remount,bind,ro"
            } else {
                "remount,bind,rw"
            },
        ]);
        Process::run(remount.arg(&self.mount_point)).expect_success();
    }
}
