//! Lets a command find the daemon's state directory when the config that names it is broken or unreadable.
//! The daemon listens on an abstract socket named after its config file, and says nothing but that path.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use crate::model::Fingerprint;

/// Only a convenience, so it gives up quietly if the name is taken.
pub async fn advertise_state_dir(config: PathBuf, state_dir: PathBuf) -> io::Result<()> {
    let listener = std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(
        name(&config),
    )?)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(socket2::SockRef::from(&stream).send(state_dir.as_os_str().as_bytes()))
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Anyone can take an abstract name, so only root, ourselves or the config's owner is believed.
pub async fn find(config: &Path) -> Option<PathBuf> {
    let socket = socket2::Socket::new(
        socket2::Domain::UNIX,
        socket2::Type::STREAM.nonblocking(),
        None,
    )
    .ok()?;
    socket
        .connect(&socket2::SockAddr::unix(format!("\0{}", name(config))).ok()?)
        .ok()?;
    let stream = UnixStream::from_std(socket.into()).ok()?;
    let peer = stream.peer_cred().ok()?.uid();
    let owner = std::fs::metadata(config).ok().map(|found| found.uid());
    if ![Some(0), Some(nix::unistd::geteuid().as_raw()), owner].contains(&Some(peer)) {
        return None;
    }
    let mut path = Vec::new();
    tokio::time::timeout(
        Duration::from_secs(2),
        stream.take(4096).read_to_end(&mut path),
    )
    .await
    .ok()?
    .ok()?;
    Some(PathBuf::from(OsString::from_vec(path))).filter(|path| path.is_absolute())
}

fn name(config: &Path) -> String {
    let path = std::path::absolute(config).unwrap_or_else(|_| config.to_owned());
    format!(
        "certkeeper/{}",
        Fingerprint::of(path.as_os_str().as_bytes())
    )
}
