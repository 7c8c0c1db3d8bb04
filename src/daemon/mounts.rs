//! A mount that comes or goes hides an output, or uncovers an old one.

use std::fs::File;
use std::time::Duration;

use tokio::net::unix::pipe;

use crate::engine::Handle;

/// A host with containers mounts something all the time.
const PAUSE: Duration = Duration::from_secs(5);

/// Without `/proc`, the routine inspection finds the same, only later.
pub(super) async fn follow(handle: Handle) {
    // No pipe, but tokio's way to wait for a descriptor without `unsafe`. Each change of the table wakes it.
    let Ok(table) =
        File::open("/proc/self/mountinfo").and_then(pipe::Receiver::from_file_unchecked)
    else {
        return;
    };
    let mut is_first = true;
    while table.readable().await.is_ok() {
        let _ = table.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
        if std::mem::take(&mut is_first) {
            continue;
        }
        handle
            .inspect(|managed| {
                managed
                    .certificate
                    .as_ref()
                    .is_some_and(|it| !it.outputs.is_empty())
            })
            .await;
        tokio::time::sleep(PAUSE).await;
    }
}
