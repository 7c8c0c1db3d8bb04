//! The owner's end of the control socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::command::wire::{self, HEARTBEAT, Hello, PROTOCOL, RELEASE, RESTART_FIX, Reply};
use crate::command::{CommandOutcome, Progress, Request, Submission};
use crate::engine::Handle;
use crate::model::Problem;
use crate::monitor::alert;
use crate::os::file::{self, At, FileError};
use crate::os::{procfs, users};

/// How long a caller may take to send its request, or to read the outcome.
const CALLER_LIMIT: Duration = Duration::from_secs(60);
/// How long answers that are on their way get, once the owner stops.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);
/// `accept` fails while the process is out of descriptors, and must not spin meanwhile.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type Stream = BufReader<UnixStream>;

/// The caller holds the lock, so a socket that is already there is dead.
pub fn bind(path: &Path) -> Result<UnixListener, FileError> {
    file::if_present(fs::remove_file(path).at("delete", path))?;
    let listener =
        wire::with_short_path(path, |path| UnixListener::bind(path)).at("listen on", path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).at("set the mode of", path)?;
    Ok(listener)
}

/// Answers commands until `stop`. Each of `rebound` takes the place of the listener.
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
                Ok((stream, _)) => {
                    connections.spawn(serve_caller(stream, handle.clone()));
                }
                Err(_) => sleep(ACCEPT_RETRY).await,
            },
            Some(new) = rebound.recv() => listener = new,
            Some(_) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }

    drop(listener);
    let all_answered = async { while connections.join_next().await.is_some() {} };
    let _ = timeout(SHUTDOWN_LIMIT, all_answered).await;
    connections.shutdown().await;
}

async fn serve_caller(stream: UnixStream, handle: Handle) -> io::Result<()> {
    // The socket's mode was set only after it was bound, so the peer is checked as well.
    let peer = stream.peer_cred()?;
    if peer.uid() != 0 && peer.uid() != users::effective_user_id() {
        return Ok(());
    }

    let from_hook = peer
        .pid()
        .is_some_and(|pid| procfs::descends_from(pid.unsigned_abs(), process::id()));
    let hello = Hello {
        protocol: PROTOCOL,
        release: RELEASE.into(),
        daemon: handle.is_daemon(),
        config: handle.config().path.clone(),
        from_hook,
    };
    let mut stream = BufReader::new(stream);
    wire::send(&mut stream, &hello).await?;

    let outcome = match wire::receive::<Submission>(&mut stream, CALLER_LIMIT).await {
        Ok(submission) if from_hook && !is_safe_in_hook(&submission.request) => Some(refuse_hook()),
        Ok(submission) => run_with_heartbeat(&mut stream, &handle, submission).await?,
        Err(error) if error.kind() == ErrorKind::InvalidData => Some(refuse_unknown_request()),
        Err(error) => return Err(error),
    };

    // With no outcome, hanging up makes the caller ask the next owner.
    let Some(outcome) = outcome else {
        return Ok(());
    };
    let reply = Reply::Outcome(outcome.into());
    timeout(CALLER_LIMIT, wire::send(&mut stream, &reply)).await?
}

/// `None` if the engine stopped first.
async fn run_with_heartbeat(
    stream: &mut Stream,
    handle: &Handle,
    submission: Submission,
) -> io::Result<Option<CommandOutcome>> {
    let (sender, progress) = watch::channel(Progress::default());
    let work = async {
        match submission.request {
            Request::AlertTest => Some(alert::test_from_daemon(handle).await),
            _ => handle.ask(submission, sender).await,
        }
    };

    tokio::pin!(work);
    loop {
        tokio::select! {
            outcome = &mut work => return Ok(outcome),
            () = sleep(HEARTBEAT / 4) => {
                let progress = *progress.borrow();
                wire::send(stream, &Reply::Progress(progress)).await?;
            }
        }
    }
}

/// Any other request would wait for the very hook that has sent it.
fn is_safe_in_hook(request: &Request) -> bool {
    request.only_reads() || matches!(request, Request::Reload)
}

fn refuse_hook() -> CommandOutcome {
    let problem = Problem::new(
        "this command was started by a hook of certkeeper's, and would wait for that hook to end",
    );
    CommandOutcome::failure(
        problem.with_fix("a hook may only call `status`, `files`, `history` and `check`"),
    )
}

fn refuse_unknown_request() -> CommandOutcome {
    let problem = Problem::new(format!(
        "the running certkeeper, release {RELEASE}, does not know this request"
    ));
    CommandOutcome::failure(problem.with_fix(RESTART_FIX))
}
