//! The owner's end of the control socket.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::command::wire::{HEARTBEAT, Hello, PROTOCOL, RELEASE, Reply};
use crate::command::{Asked, Outcome, Progress, Request, wire};
use crate::engine::Handle;
use crate::os::file::{At, FileError};
use crate::os::{file, procfs};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const BACKUP_LIMIT: Duration = Duration::from_secs(600);
/// How long answers that are on their way get, once the owner stops.
const FAREWELL: Duration = Duration::from_secs(2);

/// The caller holds the lock, so a socket that is already there is dead.
pub fn bind(path: &Path) -> Result<UnixListener, FileError> {
    file::if_present(fs::remove_file(path).at("delete", path))?;
    let listener =
        wire::with_short_path(path, |path| UnixListener::bind(path)).at("listen on", path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).at("set the mode of", path)?;
    Ok(listener)
}

/// Each of `rebound` takes the place of the listener.
pub async fn serve(
    mut listener: UnixListener,
    mut rebound: mpsc::Receiver<UnixListener>,
    handle: Handle,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, handle.clone()))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(new) = rebound.recv() => listener = new,
            Some(_) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    let _ = tokio::time::timeout(FAREWELL, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
    connections.shutdown().await;
}

async fn converse(stream: UnixStream, handle: Handle) -> io::Result<()> {
    // The socket's mode was set only after it was bound, so the peer is checked as well.
    let peer = stream.peer_cred()?;
    if peer.uid() != 0 && peer.uid() != nix::unistd::geteuid().as_raw() {
        return Ok(());
    }
    let from_hook = peer
        .pid()
        .is_some_and(|pid| procfs::descends_from(pid.unsigned_abs(), std::process::id()));
    let mut stream = BufReader::new(stream);
    let hello = Hello {
        protocol: PROTOCOL,
        release: RELEASE.into(),
        daemon: handle.is_daemon(),
        config: handle.config().path.clone(),
        from_hook,
    };
    wire::send(&mut stream, &hello).await?;

    let refusal = match wire::receive::<Asked>(&mut stream, REQUEST_TIMEOUT).await {
        Ok(asked) if !from_hook || asked.request.only_reads() || matches!(asked.request, Request::Reload) => {
            return answer(stream, &handle, asked).await;
        }
        Ok(_) => {
            "this command was started by a hook of certkeeper's, and would wait for that hook to end; a hook may only \
                  call `status`, `files`, `history` and `check`"
                .to_owned()
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            format!(
                "the running certkeeper, release {RELEASE}, does not know this request; restart it, so that both are the same release"
            )
        }
        Err(error) => return Err(error),
    };
    wire::send(
        &mut stream,
        &Reply::Outcome(Outcome::problem(refusal).into()),
    )
    .await
}

async fn answer(
    mut stream: BufReader<UnixStream>,
    handle: &Handle,
    asked: Asked,
) -> io::Result<()> {
    let is_backup = matches!(asked.request, Request::Export);
    let (sender, progress) = watch::channel(Progress::default());
    let work = async {
        match asked.request {
            Request::AlertTest => Some(crate::monitor::alert::test_from_daemon(handle).await),
            _ => handle.ask(asked, sender).await,
        }
    };
    tokio::pin!(work);
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome,
            () = tokio::time::sleep(HEARTBEAT / 4) => {
                let progress = *progress.borrow();
                wire::send(&mut stream, &Reply::Progress(progress)).await?;
            }
        }
    };
    // With no outcome, hanging up makes the caller ask the next owner.
    let Some(outcome) = outcome else {
        return Ok(());
    };
    tokio::time::timeout(
        REQUEST_TIMEOUT,
        wire::send(&mut stream, &Reply::Outcome(outcome.into())),
    )
    .await??;
    if is_backup {
        // `Connection::end_standstill` waits for its last byte to come back.
        let byte = tokio::time::timeout(BACKUP_LIMIT, stream.read_u8()).await??;
        wire::send(&mut stream, &byte).await?;
    }
    Ok(())
}
