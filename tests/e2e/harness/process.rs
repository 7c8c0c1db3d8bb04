//! Child processes that cannot outlive their test.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use nix::sys::signal::Signal;
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use super::{is_listening, wait_for, wait_until};

/// How much of a log is shown when a test fails.
const LINES_SHOWN: usize = 60;

/// A running program, with its output captured. Dropping it kills its whole process group.
pub struct Process {
    label: String,
    child: Child,
    /// Leads the group, and kills it when its stdin closes: when the test process dies without unwinding.
    watchdog: Child,
    stdout: File,
    stderr: File,
    reported: bool,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let watchdog = Command::new("sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        // Files, not pipes: nobody has to drain them, and a grandchild cannot hold them open on us.
        let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        let label = label(command);
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .process_group(pid(&watchdog).as_raw())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{label}`: {error}"));
        Self {
            label,
            child,
            watchdog,
            stdout,
            stderr,
            reported: false,
        }
    }

    /// Runs a program to its end.
    #[track_caller]
    pub fn run(command: &mut Command) -> Output {
        Self::spawn(command).wait()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// All that it has written so far: stdout, then stderr.
    pub fn log(&self) -> String {
        contents(&self.stdout) + &contents(&self.stderr)
    }

    /// Waits until `condition` holds, and fails at once if the process ends before that.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let running = self.is_running();
            let holds = condition(self);
            assert!(
                holds || running,
                "`{}` ended while we waited until {what}",
                self.label
            );
            holds
        });
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, fragment: &str) {
        self.wait_until(&format!("{fragment:?} is logged"), |process| {
            process.log().contains(fragment)
        });
    }

    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16) {
        self.wait_until(&format!("port {port} is open"), |_| is_listening(port));
    }

    /// Signals the process itself, not its children.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "`{}` has already ended", self.label);
        kill(pid(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(&mut self) -> Output {
        self.signal(Signal::SIGKILL);
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = wait_for(&format!("`{}` ends", self.label), || {
            self.child.try_wait().unwrap()
        });
        self.reported = true;
        Output {
            label: self.label.clone(),
            status,
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The group's id cannot have been reused: its leader is not reaped until below.
        let _ = killpg(pid(&self.watchdog), Signal::SIGKILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
        if std::thread::panicking() && !self.reported {
            eprintln!("---- log of `{}`\n{}", self.label, tail(&self.log()));
        }
    }
}

/// What a program left behind. The `expect_…` methods chain.
pub struct Output {
    label: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn expect_success(self) -> Self {
        self.expect_code(0)
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit code {code} from {self}"
        );
        self
    }

    /// `fragment` must be in stdout or stderr, in any case of letters.
    #[track_caller]
    pub fn expect_text(self, fragment: &str) -> Self {
        assert!(
            self.text()
                .to_lowercase()
                .contains(&fragment.to_lowercase()),
            "expected {fragment:?} from {self}"
        );
        self
    }

    pub fn was_killed(&self) -> bool {
        self.status.signal() == Some(Signal::SIGKILL as i32)
    }

    /// Stdout, then stderr.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` ({})\n{}",
            self.label,
            self.status,
            tail(&self.text())
        )
    }
}

/// The last lines of a log, indented.
pub(super) fn tail(log: &str) -> String {
    let skipped = log.lines().count().saturating_sub(LINES_SHOWN);
    log.lines()
        .skip(skipped)
        .map(|line| format!("    {line:.400}\n"))
        .collect()
}

fn label(command: &Command) -> String {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let words: Vec<_> = [name]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    words.join(" ")
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().try_into().unwrap())
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
