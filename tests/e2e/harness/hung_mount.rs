//! A mount that never answers, like a dead NFS server.

use std::fs::File;
use std::path::Path;

use super::command;

/// A FUSE file system whose server reads no request. Only for use in [`super::isolated`], which has its own mounts.
pub struct HungMount {
    /// Closing it fails every request that waits.
    device: File,
    mount_point: std::path::PathBuf,
}

impl HungMount {
    pub fn over(folder: &Path) -> Self {
        let device = File::options()
            .read(true)
            .write(true)
            .open("/dev/fuse")
            .unwrap();
        let mut mount = command("mount");
        mount.args([
            "--no-mtab",
            "--internal-only",
            "--no-canonicalize",
            "-t",
            "fuse",
        ]);
        mount
            .args(["-o", "fd=0,rootmode=40000,user_id=0,group_id=0", "hung"])
            .arg(folder);
        assert!(
            mount
                .stdin(device.try_clone().unwrap())
                .status()
                .unwrap()
                .success()
        );
        Self {
            device,
            mount_point: folder.to_owned(),
        }
    }

    /// Shows the folder beneath again.
    pub fn remove(self) {
        let mut unmount = command("umount");
        assert!(
            unmount
                .args(["--lazy", "--no-canonicalize"])
                .arg(&self.mount_point)
                .status()
                .unwrap()
                .success()
        );
        drop(self.device);
    }
}
