//! Signals the process that wrote a pid file, and never one that has only inherited its number.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tokio::time::{Instant, sleep};

use super::{Outcome, SURVIVAL};
use crate::model::{Problem, Timestamp};
use crate::os::file::{At, if_present};
use crate::os::procfs;
use crate::os::sync::blocking;

/// The number comes first. PostgreSQL's file, with the most after it, is about 100 bytes.
const LIMIT: u64 = 4096;
/// Some file systems keep times in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// How long a process with no handler is watched. It may still live: it can take signals with `sigwait`.
const SURVIVAL_WITHOUT_HANDLER: Duration = Duration::from_secs(1);
/// How long a supervisor gets to start the server again, or a server to hand over to its successor.
const COMEBACK: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);

/// Sends the signal, and sees whether the server lives through it.
pub(super) async fn signal(path: &Path, signal: Signal) -> Result<Outcome, Problem> {
    let Some(pid) = look_up(path).await? else {
        return Ok(Outcome::WasStopped);
    };
    let number = pid.as_raw().cast_unsigned();
    let watch = if procfs::catches(number, signal as i32) {
        SURVIVAL
    } else {
        SURVIVAL_WITHOUT_HANDLER
    };
    if !send(pid, Some(signal), path)? {
        return Ok(Outcome::WasStopped);
    }
    let has_ended = || async { procfs::inspect(number).is_none_or(|process| process.is_zombie) };
    let is_back = || async { look_up(path).await.is_ok_and(|pid| pid.is_some()) };
    Ok(
        if within(watch, has_ended).await && !within(COMEBACK, is_back).await {
            Outcome::Ended
        } else {
            Outcome::Running
        },
    )
}

/// Checks that a signal could be sent.
pub(super) async fn check(path: &Path) -> Result<(), Problem> {
    look_up(path)
        .await?
        .map_or(Ok(()), |pid| send(pid, None, path).map(drop))
}

/// `find`, off the async thread.
pub(super) async fn look_up(path: &Path) -> Result<Option<Pid>, Problem> {
    let path = path.to_owned();
    blocking(move || find(&path)).await
}

async fn within<F: Future<Output = bool>>(limit: Duration, condition: impl Fn() -> F) -> bool {
    let began = Instant::now();
    while began.elapsed() < limit {
        sleep(POLL).await;
        if condition().await {
            return true;
        }
    }
    false
}

/// Says whether the process was still there.
fn send(pid: Pid, signal: Option<Signal>, path: &Path) -> Result<bool, Problem> {
    match kill(pid, signal) {
        Ok(()) => Ok(true),
        Err(Errno::ESRCH) => Ok(false),
        Err(error) => Err(Problem::from(format!(
            "cannot signal process {pid} of {}: {}; run certkeeper as its user or as root, or reload it by `unit`",
            path.display(),
            error.desc()
        ))),
    }
}

/// The server's process, or `None` if it is not running.
pub fn find(path: &Path) -> Result<Option<Pid>, Problem> {
    let Some(file) =
        if_present(PidFile::read(path).at("read", path)).map_err(|error| error.to_string())?
    else {
        return Ok(None);
    };
    // `nginx -t` leaves an empty one.
    let Some(word) = file.text.split_whitespace().next() else {
        return Ok(None);
    };
    // To kill(2), zero and negative numbers are whole groups of processes.
    let Some(number) = word.parse::<i32>().ok().filter(|number| *number > 0) else {
        return Err(Problem::from(format!(
            "{} does not start with a process id; point `pid_file` at the server's own",
            path.display()
        )));
    };
    let pid = Pid::from_raw(number);
    let Some(process) = procfs::inspect(number.cast_unsigned()) else {
        return match kill(pid, None) {
            Err(Errno::ESRCH) => Ok(None),
            _ => Err(Problem::from(format!(
                "/proc hides process {pid} of {}, so it cannot be checked; reload it by `unit` or `command`",
                path.display()
            ))),
        };
    };
    let may_name_it = |author: &u32| {
        *author == 0 || *author == geteuid().as_raw() || process.users.contains(author)
    };
    let objection = if process.is_zombie {
        return Ok(None);
    } else if number == 1 {
        "is the init process"
    } else if pid == Pid::this() {
        "is certkeeper itself"
    } else if process.is_thread {
        "is a thread of another program"
    } else if process.started > file.written + CLOCK_SLACK {
        "started after the file was written"
    } else if !file.authors.iter().all(may_name_it) {
        "belongs to another user than the file"
    } else {
        return Ok(Some(pid));
    };
    Err(Problem::from(format!(
        "the pid file {} is stale: process {pid} ({}) {objection}, and was not signalled; restart the service, or delete the file",
        path.display(),
        process.name
    )))
}

struct PidFile {
    text: String,
    written: Timestamp,
    /// Who chose the number: the file's owner, and that of a symlink to it.
    authors: [u32; 2],
}

impl PidFile {
    fn read(path: &Path) -> io::Result<Self> {
        let link = fs::symlink_metadata(path)?;
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(path)?;
        let found = file.metadata()?;
        let mut bytes = Vec::new();
        file.take(LIMIT).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(Self {
            text,
            written: found.modified()?.into(),
            authors: [found.uid(), link.uid()],
        })
    }
}
