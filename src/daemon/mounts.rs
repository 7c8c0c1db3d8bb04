//! Inspects the outputs when a mount comes or goes, since that can hide an output, or uncover an
//! old one.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::time::sleep;

use crate::engine::Handle;
use crate::os::sync::blocking;
use crate::plan::certificate_set::ManagedCertificate;

/// The least pause between two inspections. A host with containers mounts something all the time.
const PAUSE: Duration = Duration::from_secs(5);

/// Without `/proc` it returns, and the routine inspection finds the same, only later.
pub(super) async fn follow(handle: Handle) {
    let Some(table) = MountTable::open().await else {
        return;
    };
    while table.changed().await.is_ok() {
        handle.inspect(has_outputs).await;
        sleep(PAUSE).await;
    }
}

fn has_outputs(managed: &ManagedCertificate) -> bool {
    let certificate = managed.certificate.as_ref();
    certificate.is_some_and(|certificate| !certificate.outputs.is_empty())
}

/// It is no pipe, but that is tokio's way to wait for a descriptor without `unsafe`.
struct MountTable(pipe::Receiver);

impl MountTable {
    async fn open() -> Option<Self> {
        let open = || Ok(File::open("/proc/self/mountinfo"));
        let file = blocking(open).await.ok()?.ok()?;
        let table = Self(pipe::Receiver::from_file_unchecked(file).ok()?);

        // It is readable from the start, which is no change.
        table.changed().await.ok()?;
        Some(table)
    }

    /// The kernel wakes the table's readers at each change. Nothing need be read.
    async fn changed(&self) -> io::Result<()> {
        self.0.readable().await?;
        // This makes tokio wait for the next wake-up.
        let _ = self.0.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
