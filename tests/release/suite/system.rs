//! A copy of this machine's system to install packages into. Like the tests that make namespaces, it needs root.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

/// In its mount namespace, all writes to `/etc`, `/usr` and `/var` go to memory. No systemd runs there.
pub struct System {
    holder: Process,
    pub host: Host,
}

impl System {
    pub fn new() -> Self {
        let host = Host::new();
        let script = "mount -t tmpfs run /run
            for top in etc usr var; do
                mkdir -p /run/layers/$top/upper /run/layers/$top/work
                mount -t overlay overlay /$top \
                    -o lowerdir=/$top,upperdir=/run/layers/$top/upper,workdir=/run/layers/$top/work
            done
            # Each of these would cost an install seconds.
            rm -rf /var/lib/man-db/auto-update /var/lib/apt/lists/*
            echo ready; exec sleep infinity";
        let mut holder = Process::spawn(command("unshare").args(["--mount", "sh", "-ec", script]));
        holder.wait_for_log("ready");
        Self { holder, host }
    }

    pub fn command(&self, name: &str) -> Command {
        let mut enter = command("nsenter");
        enter
            .args(["--mount", "--target", &self.holder.id().to_string()])
            .arg(program(name));
        enter.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        enter
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        Process::run(self.command("sh").args(["-ec", script]))
    }

    /// Where one of its files is, seen from outside.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.holder.id()).into()
    }
}
