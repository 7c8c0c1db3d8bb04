//! Runs the operator's commands.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Child;

use super::procfs::{descends_from, parent_of};
use crate::model::text::{one_line, span};
use crate::model::{Command, Program};

/// The same as systemd gives a unit to start or reload.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// Bytes of output that are kept, from the end, where a program says why it failed.
const KEPT: usize = 16 * 1024;
/// Characters of output in an error: a few lines of `nginx -t`.
const SHOWN: usize = 800;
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
const SYSTEM_FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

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
    /// The end of its stdout and stderr.
    pub fn output(&self) -> String {
        self.output.text()
    }

    /// How it ended and its last words, to follow the command's name in an error.
    pub fn failure(&self) -> String {
        describe(self.status) + &self.output.excerpt()
    }
}

/// Runs a command that must succeed, and gives the end of its stdout and stderr.
/// At the time-out, or when the future is dropped, it is killed with its children.
pub async fn run(command: &Command, job: Job<'_>) -> Result<String, String> {
    let ended = run_to_end(command, job).await?;
    if ended.status.success() { Ok(ended.output()) } else { Err(format!("`{command}` {}", ended.failure())) }
}

/// Like `run`, for a caller that judges the exit status itself.
pub async fn run_to_end(command: &Command, job: Job<'_>) -> Result<Ended, String> {
    let timeout = if job.timeout.is_zero() { DEFAULT_TIMEOUT } else { job.timeout };
    let (mut running, mut pipe) = start(command, &job).map_err(|error| cannot_run(command, &error))?;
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
    let held_open = !output.drain(&pipe);
    if held_open && ended.is_some() {
        discard_the_rest(pipe);
    }
    match ended {
        Some(Ok(status)) => Ok(Ended { status, output }),
        Some(Err(error)) => Err(format!("cannot wait for `{command}`: {error}")),
        None => Err(format!("`{command}` timed out after {}, and was killed{}", span(timeout), output.excerpt())),
    }
}

/// Checks that a command's program exists and is executable. Of a shell string, only the shell is known.
pub fn find(command: &Command) -> Result<PathBuf, String> {
    let program = match &command.program {
        Program::Argv(words) => words.first().map_or("", String::as_str),
        Program::Shell(_) => "sh",
    };
    let folders = if program.contains('/') { vec![command.directory.clone()] } else { search_path() };
    let mut failure = io::Error::from(Errno::ENOENT);
    for candidate in folders.iter().map(|folder| working_folder(command).join(folder).join(program)) {
        match fs::metadata(&candidate) {
            Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => return Ok(candidate),
            Ok(_) => failure = Errno::EACCES.into(),
            Err(_) => {}
        }
    }
    Err(cannot_run(command, &failure))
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
            let family: Vec<u32> = pids.filter(|pid| *pid == leader || descends_from(*pid, leader)).collect();
            for pid in family {
                let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            }
        }
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// The end of a command's output.
#[derive(Default)]
struct Tail(Vec<u8>);

impl Tail {
    async fn follow(&mut self, pipe: &mut pipe::Receiver) {
        let mut chunk = vec![0; KEPT];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            self.push(&chunk[..length]);
        }
    }

    /// Takes what is in the pipe now, and says whether that was the end.
    fn drain(&mut self, pipe: &pipe::Receiver) -> bool {
        // The most that a pipe holds. Beyond that, somebody is still writing.
        const PIPE_LIMIT: usize = 1024 * 1024;
        let mut chunk = vec![0; KEPT];
        for _ in 0..=PIPE_LIMIT / KEPT {
            // Not through tokio, which may not have seen yet that the pipe is readable.
            match nix::unistd::read(pipe, &mut chunk) {
                Ok(0) => return true,
                Ok(length) => self.push(&chunk[..length]),
                Err(_) => break,
            }
        }
        false
    }

    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    fn excerpt(&self) -> String {
        let text = self.text();
        match text.trim_end().char_indices().rev().nth(SHOWN) {
            Some((cut, _)) => format!(": …{}", one_line(&text[cut..], SHOWN + 1)),
            None if text.trim().is_empty() => String::new(),
            None => format!(": {}", one_line(&text, SHOWN)),
        }
    }
}

fn start(command: &Command, job: &Job<'_>) -> io::Result<(Running, pipe::Receiver)> {
    let folder = working_folder(command);
    let mut process = match &command.program {
        Program::Argv(words) => {
            let (program, args) = words.split_first().ok_or(Errno::ENOENT)?;
            let program = if program.contains('/') { command.directory.join(program) } else { program.into() };
            let mut process = tokio::process::Command::new(program);
            process.args(args);
            process
        }
        Program::Shell(line) => {
            let pass_on = !job.args.is_empty() && !uses_arguments(line);
            let line = if pass_on { format!("{} \"$@\"", line.trim_end()) } else { line.clone() };
            let mut process = tokio::process::Command::new("sh");
            process.args(["-c", &line, "sh"]);
            process
        }
    };
    for name in PRIVATE_VARIABLES {
        process.env_remove(name);
    }
    let (reader, writer) = io::pipe()?;
    let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
    process
        .args(job.args)
        .env("PATH", env::join_paths(search_path()).map_err(io::Error::other)?)
        .envs(job.env.iter().map(|(name, value)| (name, value)))
        .current_dir(folder)
        .process_group(0)
        .stdin(if job.stdin.is_empty() { Stdio::null() } else { Stdio::piped() })
        .stdout(writer.try_clone()?)
        .stderr(writer);
    Ok((Running(process.spawn()?), pipe))
}

/// A daemon that writes to a pipe with no reader dies of SIGPIPE. `cat` reads for as long as the daemon
/// holds the pipe, also after certkeeper has exited.
fn discard_the_rest(pipe: pipe::Receiver) {
    let Ok(pipe) = pipe.into_blocking_fd() else { return };
    let mut cat = tokio::process::Command::new("cat");
    cat.env_clear().env("PATH", env::join_paths(search_path()).unwrap_or_default()).current_dir("/");
    if let Err(error) = cat.process_group(0).stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        tracing::debug!("cannot run `cat` to take a background process's output: {error}");
    }
}

fn uses_arguments(line: &str) -> bool {
    let is_argument = |c: char| matches!(c, '1'..='9' | '@' | '*');
    line.split('$').skip(1).any(|rest| rest.trim_start_matches('{').starts_with(is_argument))
}

fn working_folder(command: &Command) -> &Path {
    if command.directory.is_dir() { &command.directory } else { Path::new("/") }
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
        ErrorKind::NotFound => "; install it, or give its full path (for a script, check its `#!` line too)",
        ErrorKind::PermissionDenied => "; make it executable for the user that certkeeper runs as",
        _ if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            "; start the script with a line such as `#!/bin/sh`"
        }
        _ => "",
    };
    format!("cannot run `{command}`: {error}{fix}")
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().and_then(|number| Signal::try_from(number).ok())) {
        (Some(code), _) => format!("failed with exit status {code}"),
        (None, Some(signal)) => format!("was killed by {signal}"),
        (None, None) => format!("ended with {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::procfs::inspect;

    fn shell(line: &str, directory: &Path) -> Command {
        Command { program: Program::Shell(line.into()), directory: directory.into() }
    }

    async fn until(what: &str, condition: impl Fn() -> bool) {
        for _ in 0..6000 {
            if condition() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("gave up waiting until {what}");
    }

    #[tokio::test]
    async fn arguments_stay_text() {
        let args = ["a b".to_owned(), "$(false);".to_owned()];
        let job = || Job { args: &args, ..Job::default() };
        let gone = Path::new("/no/such/folder");
        assert_eq!(run(&shell("pwd; printf '<%s>'\n", gone), job()).await.unwrap(), "/\n<a b><$(false);>");
        assert_eq!(run(&shell("echo \"${2}\"", gone), job()).await.unwrap(), "$(false);\n");
    }

    #[tokio::test]
    async fn a_relative_program_starts_at_the_config() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", folder.path().join("hook")).unwrap();
        let argv = |words: &[&str]| Command {
            program: Program::Argv(words.iter().map(|word| word.to_string()).collect()),
            directory: folder.path().into(),
        };
        let stdin = vec![b'x'; 300_000];
        let job = Job { stdin: &stdin, env: &[("WORD".into(), "bytes".into())], ..Job::default() };
        let hook = argv(&["./hook", "-c", "echo $(wc -c) $WORD"]);
        assert_eq!(run(&hook, job).await.unwrap(), "300000 bytes\n");
        assert!(find(&hook).is_ok());
        let missing = argv(&["./missing", "token"]);
        let error = run(&missing, Job::default()).await.unwrap_err();
        assert!(error.contains("./missing") && !error.contains("token"), "{error}");
        assert_eq!(find(&missing), Err(error));
    }

    #[tokio::test]
    async fn a_failure_shows_the_end_of_the_output() {
        let command = shell("yes | head -c 3000000; printf 'the \\033cause' >&2; exit 3", Path::new("/"));
        let error = run(&command, Job::default()).await.unwrap_err();
        assert!(error.contains("exit status 3") && error.ends_with("the \\u{1b}cause"), "{error}");
        assert!(error.len() < 1000);
    }

    #[tokio::test]
    async fn endless_output_does_not_put_off_the_time_out() {
        let job = Job { timeout: Duration::from_millis(200), ..Job::default() };
        assert!(run(&shell("yes", Path::new("/")), job).await.unwrap_err().contains("timed out"));
    }

    #[tokio::test]
    async fn a_dropped_command_takes_its_children_along() {
        let folder = tempfile::tempdir().unwrap();
        let line = "sleep 300 & a=$!; setsid sleep 300 & echo $$ $a $! > new; mv new pids; wait";
        let (command, list) = (shell(line, folder.path()), folder.path().join("pids"));
        let mut running = Box::pin(run(&command, Job::default()));
        tokio::select! {
            result = &mut running => panic!("{result:?}"),
            () = until("it has started", || list.exists()) => {}
        }
        let pids: Vec<u32> = fs::read_to_string(&list).unwrap().split_whitespace().flat_map(str::parse).collect();
        assert!(descends_from(pids[2], std::process::id()) && !descends_from(std::process::id(), pids[2]));
        drop(running);
        until("all have ended", || pids.iter().all(|pid| inspect(*pid).is_none_or(|found| found.is_zombie))).await;
    }

    #[tokio::test]
    async fn a_daemon_outlives_the_command_and_can_still_write() {
        let folder = tempfile::tempdir().unwrap();
        let daemon =
            "until [ -e go ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done; head -c 300000 /dev/zero && touch alive";
        let output = run(&shell(&format!("({daemon}) & echo started"), folder.path()), Job::default()).await;
        assert_eq!(output.unwrap(), "started\n");
        fs::write(folder.path().join("go"), "").unwrap();
        until("the daemon has written", || folder.path().join("alive").exists()).await;
    }
}
