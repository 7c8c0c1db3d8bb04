//! Lets a command find the daemon's state directory when the config that names it is broken or
//! unreadable. The daemon listens on an abstract socket that is named after its config file, and
//! says nothing but that path.

use std::ffi::OsString;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use crate::command::wire;
use crate::model::Fingerprint;
use crate::os::users;

/// `accept` fails while the process is out of descriptors, and must not spin meanwhile.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
/// A daemon answers at once, and a command can do without the answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// The kernel's limit for a path.
const PATH_LIMIT: u64 = 4096;

/// Returns only if the name is taken. This is a convenience, so the daemon may ignore that.
pub async fn advertise_state_dir(config: PathBuf, state_dir: PathBuf) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(socket_name(&config))?;
    let listener = net::UnixListener::bind_addr(&address)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;

    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        // One send that cannot wait, so that no caller holds up the next.
        let _ = SockRef::from(&stream).send(state_dir.as_os_str().as_bytes());
    }
}

/// The state directory of the daemon that runs with this config.
pub async fn find(config: &Path) -> Option<PathBuf> {
    let address = format!("\0{}", socket_name(config));
    let stream = wire::connect(Path::new(&address)).ok()?;
    if !is_trusted(stream.peer_cred().ok()?.uid(), config) {
        return None;
    }

    let mut answer = Vec::new();
    let mut stream = stream.take(PATH_LIMIT);
    let read = timeout(ANSWER_LIMIT, stream.read_to_end(&mut answer)).await;
    read.ok()?.ok()?;

    let state_dir = PathBuf::from(OsString::from_vec(answer));
    state_dir.is_absolute().then_some(state_dir)
}

/// Anyone can take an abstract name, so only root, this user or the config's owner is believed.
fn is_trusted(peer: u32, config: &Path) -> bool {
    peer == 0
        || peer == users::effective_user_id()
        || fs::metadata(config).is_ok_and(|metadata| metadata.uid() == peer)
}

fn socket_name(config: &Path) -> String {
    let path = path::absolute(config).unwrap_or_else(|_| config.to_owned());
    let fingerprint = Fingerprint::of(path.as_os_str().as_bytes());
    format!("certkeeper/{fingerprint}")
}
