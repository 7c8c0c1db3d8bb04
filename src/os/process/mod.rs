//! Runs the operator's commands.

mod tail;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command as Process};

use self::tail::Tail;
use super::procfs::{descends_from, parent_of};
use super::secret;
use super::sync::{KeyedMutex, blocking};
use crate::model::text::span;
use crate::model::{Command, Problem, Program};

/// The same as systemd gives a unit to start or reload.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// So that a busy host is not blamed on the file system.
const LEAST_TIME_TO_START: Duration = Duration::from_secs(2);
/// With these, a child could speak to systemd in our name, or a nested certkeeper would crash on our cue,
/// or hand on another batch's names.
const PRIVATE_VARIABLES: &[&str] = &[
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    #[cfg(debug_assertions)]
    "CERTKEEPER_CRASH_AT",
    "CERTKEEPER_CERTIFICATES",
];
/// cron's `PATH` lacks the `sbin` folders, where servers live.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];

#[derive(Default)]
pub struct Job<'a> {
    /// Appended. A shell string gets them as `"$@"`, which is added unless it uses its arguments itself.
    pub args: &'a [String],
    pub env: &'a [(String, OsString)],
    pub stdin: &'a [u8],
    /// Zero stands for 90 seconds.
    pub timeout: Duration,
}

/// A command that ran to its end, successfully or not.
pub struct Ended {
    pub status: ExitStatus,
    output: Tail,
}

impl Ended {
    /// The end of its stdout and stderr, for parsing. It may hold secrets: show `failure` instead.
    pub fn output(&self) -> String {
        self.output.text()
    }

    /// How it ended and the end of its output, with known secrets blanked. It follows the command's name in an error.
    pub fn failure(&self) -> String {
        describe(self.status) + &self.output.excerpt()
    }
}

/// Runs a command that must succeed, and gives the end of its stdout and stderr.
/// At the time-out, or when the future is dropped, it is killed with its children.
pub async fn run(command: &Command, job: Job<'_>) -> Result<String, Problem> {
    let ended = run_to_end(command, job).await?;
    if ended.status.success() {
        Ok(ended.output())
    } else {
        Err(Problem::from(format!("`{command}` {}", ended.failure())))
    }
}

/// Like `run`, for a caller that judges the exit status itself.
pub async fn run_to_end(command: &Command, job: Job<'_>) -> Result<Ended, Problem> {
    let timeout = if job.timeout.is_zero() {
        DEFAULT_TIMEOUT
    } else {
        job.timeout
    };
    let (process, mut pipe) =
        prepare(command, &job).map_err(|error| cannot_run(command, &error))?;
    let mut running = start(command, process, timeout).await?;
    let mut output = Tail::default();
    let stdin = running.0.stdin.take();
    let talk = async {
        let feed = async {
            // A command need not read its input.
            if let Some(mut stdin) = stdin {
                let _ = stdin.write_all(job.stdin).await;
            }
        };
        tokio::join!(feed, output.follow(&mut pipe));
        std::future::pending().await
    };
    // The command's exit ends the wait, not the end of its output: a daemon that it started may hold the pipe.
    let ended = tokio::select! {
        biased;
        status = running.0.wait() => Some(status),
        () = tokio::time::sleep(timeout) => None,
        never = talk => never,
    };
    drop(running);
    if !output.drain(&pipe) && ended.is_some() {
        discard_the_rest(pipe);
    }
    if !output.0.is_empty() && !matches!(ended, Some(Ok(status)) if status.success()) {
        secret::read_all().await;
    }
    match ended {
        Some(Ok(status)) => Ok(Ended { status, output }),
        Some(Err(error)) => Err(Problem::from(format!(
            "cannot wait for `{command}`: {error}"
        ))),
        None => Err(Problem::from(format!(
            "`{command}` timed out after {}, and was killed{}",
            span(timeout),
            output.excerpt()
        ))),
    }
}

/// Checks that a command's program exists and is executable. Of a shell string, only the shell is known.
pub fn find(command: &Command) -> Result<PathBuf, Problem> {
    let program = match &command.program {
        Program::Argv(words) => words.first().map_or("", String::as_str),
        Program::Shell(_) => "sh",
    };
    let folders = if program.contains('/') {
        vec![command.directory.clone()]
    } else {
        search_path()
    };
    let mut failure = io::Error::from(Errno::ENOENT);
    for candidate in folders
        .iter()
        .map(|folder| working_folder(command).join(folder).join(program))
    {
        match fs::metadata(&candidate) {
            Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => {
                return Ok(candidate);
            }
            Ok(_) => failure = Errno::EACCES.into(),
            Err(_) => {}
        }
    }
    Err(Problem::from(cannot_run(command, &failure)))
}

/// Kills the command and all that it started, unless it has ended.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so the number is still ours.
        let Some(leader) = self.0.id() else { return };
        let group = Pid::from_raw(leader.cast_signed());
        // Children such as `timeout` and `setsid` leave the group. Stopped, it cannot start more while we look.
        let _ = killpg(group, Signal::SIGSTOP);
        // The numbers in a `/proc` of another pid namespace would name strangers.
        if parent_of(leader) == Some(std::process::id()) {
            let all = fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            let family: Vec<u32> = pids
                .filter(|pid| *pid == leader || descends_from(*pid, leader))
                .collect();
            for pid in family {
                let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            }
        }
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// On a thread of its own, since the program or its folder may lie on a mount that hangs.
/// If the caller has gone by the time that it starts, it is killed at once.
async fn start(
    command: &Command,
    mut process: Process,
    timeout: Duration,
) -> Result<Running, Problem> {
    static STARTING: LazyLock<KeyedMutex<Command>> = LazyLock::new(KeyedMutex::default);
    let started = async {
        // The thread keeps the lock, so a command that cannot start costs one thread, however often it is tried.
        let (turn, command) = (STARTING.lock(command.clone()).await, command.clone());
        blocking(move || {
            let _turn = turn;
            let child = process.current_dir(working_folder(&command)).spawn();
            child
                .map(Running)
                .map_err(|error| cannot_run(&command, &error))
                .map_err(Problem::from)
        })
        .await
    };
    match tokio::time::timeout(timeout.max(LEAST_TIME_TO_START), started).await {
        Ok(running) => running,
        Err(_) => Err(Problem::from(format!(
            "`{command}` timed out before it started; check the file system that it is on"
        ))),
    }
}

/// Stdout and stderr share a pipe, which keeps their lines in order.
fn prepare(command: &Command, job: &Job<'_>) -> io::Result<(Process, pipe::Receiver)> {
    let mut process = match &command.program {
        Program::Argv(words) => {
            let (program, args) = words.split_first().ok_or(Errno::ENOENT)?;
            let program = if program.contains('/') {
                command.directory.join(program)
            } else {
                program.into()
            };
            let mut process = Process::new(program);
            process.args(args);
            process
        }
        Program::Shell(line) => {
            let pass_on = !job.args.is_empty() && !uses_arguments(line);
            let line = if pass_on {
                format!("{} \"$@\"", line.trim_end())
            } else {
                line.clone()
            };
            let mut process = Process::new("sh");
            process.args(["-c", &line, "sh"]);
            process
        }
    };
    for name in PRIVATE_VARIABLES {
        process.env_remove(name);
    }
    let (reader, stdout) = io::pipe()?;
    let stderr = stdout.try_clone()?;
    process
        .args(job.args)
        .env(
            "PATH",
            env::join_paths(search_path()).map_err(io::Error::other)?,
        )
        .envs(job.env.iter().map(|(name, value)| (name, value)))
        .process_group(0)
        .stdin(if job.stdin.is_empty() {
            Stdio::null()
        } else {
            Stdio::piped()
        })
        .stdout(stdout)
        .stderr(stderr);
    Ok((process, pipe::Receiver::from_owned_fd(reader.into())?))
}

/// A daemon that writes to a pipe with no reader dies of SIGPIPE. `cat` reads for as long as the daemon
/// holds the pipe, also after certkeeper has exited.
fn discard_the_rest(pipe: pipe::Receiver) {
    let Ok(pipe) = pipe.into_blocking_fd() else {
        return;
    };
    let mut cat = Process::new("cat");
    cat.env_clear()
        .env("PATH", env::join_paths(search_path()).unwrap_or_default())
        .current_dir("/");
    if let Err(error) = cat
        .process_group(0)
        .stdin(pipe)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
    {
        tracing::debug!("cannot run `cat` to take a background process's output: {error}");
    }
}

fn uses_arguments(line: &str) -> bool {
    let is_argument = |c: char| matches!(c, '1'..='9' | '@' | '*');
    line.split('$')
        .skip(1)
        .any(|rest| rest.trim_start_matches('{').starts_with(is_argument))
}

fn working_folder(command: &Command) -> &Path {
    if command.directory.is_dir() {
        &command.directory
    } else {
        Path::new("/")
    }
}

fn search_path() -> Vec<PathBuf> {
    let inherited = env::var_os("PATH").filter(|path| !path.is_empty());
    let mut folders: Vec<PathBuf> = inherited.iter().flat_map(env::split_paths).collect();
    for folder in SYSTEM_FOLDERS.map(PathBuf::from) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

fn cannot_run(command: &Command, error: &io::Error) -> String {
    let has_spaces = matches!(&command.program, Program::Argv(words) if words.first().is_some_and(|w| w.contains(' ')));
    let fix = match error.kind() {
        ErrorKind::NotFound if has_spaces => "; in an array, each argument is a string of its own",
        ErrorKind::NotFound => {
            "; install it, or give its full path (for a script, check its `#!` line too)"
        }
        ErrorKind::PermissionDenied => "; make it executable for the user that certkeeper runs as",
        _ if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            "; start the script with a line such as `#!/bin/sh`"
        }
        _ => "",
    };
    format!("cannot run `{command}`: {error}{fix}")
}

fn describe(status: ExitStatus) -> String {
    match (
        status.code(),
        status
            .signal()
            .and_then(|number| Signal::try_from(number).ok()),
    ) {
        (Some(code), _) => format!("failed with exit status {code}"),
        (None, Some(signal)) => format!("was killed by {signal}"),
        (None, None) => format!("ended with {status}"),
    }
}
