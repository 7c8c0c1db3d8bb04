//! Starting programs, waiting for them, and reading what they cost.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, killpg};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Only a broken run gets near it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Runs in `folder`, which is also its home, and inherits no proxy or other setting.
pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", folder);
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// What a tool prints.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(
            started.elapsed() < PATIENCE,
            "waited {PATIENCE:?} in vain until {what}"
        );
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// User and system time, in seconds.
pub fn cpu_of(who: UsageWho) -> Result<f64> {
    let usage = getrusage(who)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// The load average over the last minute.
pub fn load() -> Result<f64> {
    Ok(fs::read_to_string("/proc/loadavg")?
        .split(' ')
        .next()
        .unwrap_or_default()
        .parse()?)
}

/// A running program, with its output in `output.log` of its folder. Dropping it kills it.
pub struct Process {
    child: Child,
    pid: Pid,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = command
            .get_current_dir()
            .context("a command has no folder")?
            .join("output.log");
        let file = File::options().create(true).append(true).open(&log)?;
        command
            .stdout(file.try_clone()?)
            .stderr(file)
            .process_group(0);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self {
            pid: Pid::from_raw(child.id().try_into()?),
            child,
            log,
        })
    }

    /// Waits for its success, and gives the time of its exit.
    pub fn finish(mut self, limit: Duration) -> Result<Instant> {
        let (done, is_done) = mpsc::channel::<()>();
        let pid = self.pid;
        let watchdog = thread::spawn(move || {
            is_done.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)
                && killpg(pid, Signal::SIGKILL).is_ok()
        });
        let (status, ended) = (self.child.wait()?, Instant::now());
        drop(done);
        ensure!(
            !watchdog.join().unwrap_or(false),
            "stopped after {} s; see {}",
            limit.as_secs(),
            self.log.display()
        );
        ensure!(status.success(), "{status}; see {}", self.log.display());
        Ok(ended)
    }

    /// Lets a daemon end in good order.
    pub fn stop(self) -> Result<()> {
        killpg(self.pid, Signal::SIGTERM)?;
        self.finish(PATIENCE).map(drop)
    }

    pub fn wait_until(
        &mut self,
        what: &str,
        mut is_so: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let waited = wait_until(what, || match self.child.try_wait()? {
            Some(status) => bail!("it ended ({status}) before {what}"),
            None => is_so(),
        });
        waited.with_context(|| format!("see {}", self.log.display()))
    }

    pub fn wait_for_port(&mut self, port: u16) -> Result<()> {
        self.wait_until(&format!("port {port} is open"), || {
            Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())
        })
    }

    /// Returns once it has used under 1 % of a core for a second.
    pub fn wait_until_quiet(&mut self) -> Result<()> {
        let pid = self.pid;
        self.wait_until("it is quiet", || {
            let before = cpu_of_process(pid)?;
            thread::sleep(Duration::from_secs(1));
            Ok(cpu_of_process(pid)? - before < 0.01)
        })
    }

    /// Seconds so far, over all its threads.
    pub fn cpu(&self) -> Result<f64> {
        cpu_of_process(self.pid)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// Without the pages of its program and libraries, which the kernel can drop and read again.
    pub fn anonymous_mib(&self) -> Result<f64> {
        self.memory("RssAnon:")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// To files and sockets, so far.
    pub fn written_mib(&self) -> Result<f64> {
        let counts = fs::read_to_string(format!("/proc/{}/io", self.pid))?;
        let bytes = counts
            .lines()
            .find_map(|line| line.strip_prefix("wchar: "))
            .context("the kernel counts no writes")?;
        Ok(bytes.parse::<f64>()? / f64::from(1 << 20))
    }

    /// All that it has logged so far.
    pub fn read_log(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    pub fn count_in_log(&self, phrase: &'static str) -> Result<LogCount> {
        Ok(LogCount {
            file: File::open(&self.log)?,
            phrase,
            unread: Vec::new(),
            count: 0,
        })
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kib
            .with_context(|| format!("it has ended; see {}", self.log.display()))?
            .parse::<f64>()?
            / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(self.pid, Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Counts a phrase in a growing log, reading each line once.
pub struct LogCount {
    file: File,
    phrase: &'static str,
    unread: Vec<u8>,
    count: usize,
}

impl LogCount {
    pub fn now(&mut self) -> Result<usize> {
        self.file.read_to_end(&mut self.unread)?;
        let end = self
            .unread
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1);
        self.count += String::from_utf8_lossy(self.unread.drain(..end).as_slice())
            .matches(self.phrase)
            .count();
        Ok(self.count)
    }
}

fn cpu_of_process(pid: Pid) -> Result<f64> {
    Ok(Duration::from(clock_getcpuclockid(pid)?.now()?).as_secs_f64())
}
