//! A machine that runs certkeeper: a folder with a config and a state directory.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::{Certificate, Output, Pebble, Process, command, free_port, wait_for};

/// Settings of the machine that runs the tests, which must not reach certkeeper.
const FOREIGN_VARIABLES: [&str; 11] = [
    "CERTKEEPER_CRASH_AT",
    "STATE_DIRECTORY",
    "NOTIFY_SOCKET",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

/// A `[certificate.NAME]` section. More keys may be appended.
pub fn certificate(name: &str, names: &[&str]) -> String {
    format!("[certificate.{name:?}]\nnames = {names:?}\n")
}

/// Every file and link under a folder, sorted. Links are not followed.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            files.extend(files_under(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

/// How certkeeper is started.
#[derive(Default)]
pub struct Launcher {
    /// Another release, in place of this build.
    pub binary: Option<PathBuf>,
    /// A program and its arguments that go before the binary, such as `setpriv` or `nsenter`.
    pub wrapper: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Where the test finds the state directory, if certkeeper sees it in another mount namespace.
    pub state_seen_at: Option<PathBuf>,
}

/// Paths given to its methods are relative to its folder, which every user may enter.
pub struct Host {
    pub launcher: Launcher,
    dir: TempDir,
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

/// Files and config.
impl Host {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("ck").tempdir().unwrap();
        open_to_others(dir.path());
        Self {
            launcher: Launcher::default(),
            dir,
        }
    }

    /// A host whose config declares the certificate `web`, for `example.test`, from `ca`.
    pub fn with_web(ca: &Pebble) -> Self {
        let host = Self::new();
        host.configure(ca, &certificate("web", &["example.test"]));
        host
    }

    /// Writes `config.toml`: the state directory, `[http01]` and `[tlsalpn01]` on the ports where
    /// `ca` validates, and `[issuer.pebble]`. `toml` is merged over that, key by key, so it may hold
    /// top-level keys and add to those sections.
    pub fn configure(&self, ca: &Pebble, toml: &str) {
        self.write_merged(
            &ca.issuer_section("pebble"),
            (ca.http_port, ca.tls_port),
            toml,
        );
    }

    /// Like [`Self::configure`], with `[issuer.local]` of the built-in kind in the place of Pebble.
    pub fn configure_local(&self, toml: &str) {
        self.write_merged(
            "[issuer.local]\nkind = \"local\"\n",
            (free_port(), free_port()),
            toml,
        );
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Writes a file by one rename, so that a watching daemon never sees half of it.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        self.write_with_mode(relative, contents, 0o644)
    }

    /// Writes an executable `sh` script, which runs in the host's folder and stops at an error.
    pub fn script(&self, relative: impl AsRef<Path>, body: &str) -> PathBuf {
        self.write_with_mode(
            relative,
            format!("#!/bin/sh\nset -e\ncd {:?}\n{body}\n", self.dir.path()),
            0o755,
        )
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// The lines of a file that a hook appends to; none if it was never written.
    pub fn lines(&self, relative: impl AsRef<Path>) -> Vec<String> {
        fs::read_to_string(self.path(relative))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// A `[service.NAME]` section whose reloads can be read with [`Self::reloads`].
    pub fn recording_service(&self, name: &str) -> String {
        let script = self.script(
            format!("reload-{name}"),
            &format!("echo \"$CERTKEEPER_CERTIFICATES\" >> {name}.reloads"),
        );
        format!("[service.{name}]\ncommand = [{script:?}]\n")
    }

    /// For each reload of a [`Self::recording_service`], the certificates that it was told of.
    pub fn reloads(&self, service: &str) -> Vec<String> {
        self.lines(format!("{service}.reloads"))
    }

    fn write_merged(&self, issuer: &str, (http_port, tls_port): (u16, u16), toml: &str) {
        let state_dir = self.path("state");
        let base = format!(
            "state_dir = {state_dir:?}\n\
             http01.listen = [\"127.0.0.1:{http_port}\"]\n\
             tlsalpn01.listen = [\"127.0.0.1:{tls_port}\"]\n\
             {issuer}"
        );
        let mut config: Table = base.parse().unwrap();
        merge(
            &mut config,
            toml.parse()
                .unwrap_or_else(|error| panic!("the test's config is not TOML: {error}")),
        );
        self.write("config.toml", config.to_string());
    }

    fn write_with_mode(
        &self,
        relative: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
        mode: u32,
    ) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let draft = tempfile::NamedTempFile::new_in(self.dir.path())
            .unwrap()
            .into_temp_path();
        fs::write(&draft, contents).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(mode)).unwrap();
        draft.persist(&path).unwrap();
        path
    }
}

/// Running the binary.
impl Host {
    /// certkeeper with these arguments and the host's config, for [`Process::spawn`] or [`Process::run`].
    pub fn command(&self, args: &[&str]) -> Command {
        let this_build = || env!("CARGO_BIN_EXE_certkeeper").into();
        let binary = OsString::from(self.launcher.binary.clone().unwrap_or_else(this_build));
        let mut words = self.launcher.wrapper.iter().chain([&binary]);
        let mut certkeeper = Command::new(words.next().unwrap());
        certkeeper
            .args(words)
            .args(args)
            .current_dir(self.dir.path());
        for variable in FOREIGN_VARIABLES {
            certkeeper.env_remove(variable);
        }
        certkeeper
            .env("CERTKEEPER_CONFIG", self.path("config.toml"))
            .envs(self.launcher.env.iter().cloned());
        certkeeper
    }

    /// Runs a command to its end. What it printed is shown if the test fails.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        let output = self.spawn(args).wait();
        eprint!("---- {output}");
        output
    }

    /// `renew`, which must succeed.
    #[track_caller]
    pub fn renew(&self) -> Output {
        self.run(&["renew"]).expect_success()
    }

    /// `renew --force NAME`.
    #[track_caller]
    pub fn force(&self, name: &str) -> Output {
        self.run(&["renew", "--force", name])
    }

    /// Starts its commands under this umask from now on.
    pub fn set_umask(&mut self, umask: u32) {
        self.launcher
            .wrapper
            .extend(["sh", "-c", &format!("umask {umask:03o}; exec \"$@\""), "sh"].map(Into::into));
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Starts `run`, and returns once it holds the state's lock.
    #[track_caller]
    pub fn daemon(&self) -> Process {
        let mut daemon = self.spawn(&["run"]);
        daemon.wait_until("the daemon holds the lock", |daemon| {
            holds_the_lock(daemon.id())
        });
        daemon
    }

    /// Moves the wall clock of everything that this host starts from now on, and, after the first
    /// call, of what is already running. The monotonic clock goes on as it does in a suspend.
    pub fn set_clock(&mut self, seconds_from_now: i64) {
        let file = self.write("clock", format!("{seconds_from_now:+}\n"));
        if self
            .launcher
            .env
            .iter()
            .any(|(name, _)| name == "LD_PRELOAD")
        {
            return;
        }
        // The wrapper knows where its library is, but would stand between us and the process.
        // It fails if a killed process with the same id has left its semaphore behind.
        let library = wait_for("faketime names its library", || {
            let output = Process::run(command("faketime").args([
                "-m",
                "-f",
                "+0",
                "printenv",
                "LD_PRELOAD",
            ]));
            Some(output.stdout.trim().to_owned()).filter(|library| !library.is_empty())
        });
        self.launcher.env.extend([
            ("LD_PRELOAD".into(), library.into()),
            ("FAKETIME_TIMESTAMP_FILE".into(), file.into()),
            ("FAKETIME_NO_CACHE".into(), "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC".into(), "1".into()),
            ("NO_FAKE_STAT".into(), "1".into()),
        ]);
    }
}

/// Looking at the result.
impl Host {
    /// A path in the state directory.
    pub fn state(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.launcher
            .state_seen_at
            .clone()
            .unwrap_or_else(|| self.path("state"))
            .join(relative)
    }

    /// `STATE/certs/NAME/FILE`.
    pub fn file(&self, name: &str, file: &str) -> PathBuf {
        self.state("certs").join(name).join(file)
    }

    /// The revision that `current` points at; 0 if there is none.
    pub fn revision(&self, name: &str) -> u64 {
        let target = fs::read_link(self.file(name, "current")).unwrap_or_default();
        target.to_string_lossy().parse().unwrap_or(0)
    }

    #[track_caller]
    pub fn leaf(&self, name: &str) -> Certificate {
        Certificate::read(self.file(name, "cert.pem"))
    }

    /// All of `status --json`, whose exit code must agree with its `healthy`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let output = self.spawn(&["status", "--json"]).wait();
        let status = output.json();
        output.expect_code(if status["healthy"] == true { 0 } else { 1 });
        status
    }

    /// One certificate's entry in `status --json`; `null` if it has none.
    #[track_caller]
    pub fn status_of(&self, name: &str) -> Value {
        let status = self.status();
        let mut certificates = status["certificates"].as_array().into_iter().flatten();
        certificates
            .find(|entry| entry["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// Returns the certificate's entry.
    #[track_caller]
    pub fn assert_state(&self, name: &str, state: &str) -> Value {
        let entry = self.status_of(name);
        assert!(
            entry["state"] == state,
            "{name} should be {state}: {entry:#}"
        );
        entry
    }

    /// Returns the certificate's entry.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        self.wait_for_status(name, &format!("is {state}"), |entry| {
            entry["state"] == state
        })
    }

    /// Waits until the certificate is `ok` at this revision or a later one.
    #[track_caller]
    pub fn wait_for_revision(&self, name: &str, revision: u64) -> Value {
        let reached =
            |entry: &Value| entry["state"] == "ok" && entry["revision"].as_u64() >= Some(revision);
        self.wait_for_status(name, &format!("is ok at revision {revision}"), reached)
    }

    /// Waits until the certificate's entry meets `condition`, and returns it.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut last = Value::Null;
        wait_for(&format!("{name} {what}"), || {
            let entry = self.status_of(name);
            if entry != last {
                eprintln!("---- status: {entry}");
                last = entry.clone();
            }
            condition(&entry).then_some(entry)
        })
    }

    /// The four files are there, and belong together. Returns the leaf.
    #[track_caller]
    pub fn assert_matching_pair(&self, name: &str) -> Certificate {
        // Resolved once, so that a renewal in the meantime does not mix two revisions here.
        let revision = self.file(name, &self.revision(name).to_string());
        let read = |file: &str| self.read(revision.join(file));
        let leaf = Certificate::from_pem(&read("cert.pem"));
        assert!(
            leaf.matches_key(&read("privkey.pem")),
            "the key of {name} does not match its certificate"
        );
        let parts = Certificate::all_from_pem(&(read("cert.pem") + &read("chain.pem")));
        assert_eq!(
            Certificate::all_from_pem(&read("fullchain.pem")),
            parts,
            "the fullchain.pem of {name}"
        );
        for file in ["cert.pem", "chain.pem", "fullchain.pem", "privkey.pem"] {
            let target = fs::read_link(self.file(name, file)).ok();
            assert_eq!(
                target,
                Some(Path::new("current").join(file)),
                "the link {name}/{file}"
            );
        }
        leaf
    }

    /// The key matches, and the chain verifies against the CA's root. Returns the leaf.
    #[track_caller]
    pub fn assert_issued_by(&self, name: &str, ca: &Pebble) -> Certificate {
        let leaf = self.assert_matching_pair(name);
        Certificate::assert_chain(&self.file(name, "fullchain.pem"), &ca.root());
        leaf
    }
}

pub(super) fn open_to_others(dir: &Path) {
    fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(below)), toml::Value::Table(above)) => merge(below, above),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Asks the kernel, because trying the lock ourselves would race with the daemon for it.
/// A new process shows our own locks for a moment, so the file's name counts too.
fn holds_the_lock(pid: u32) -> bool {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut descriptors = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    descriptors.any(|entry| {
        let info =
            fs::read_to_string(process.join("fdinfo").join(entry.file_name())).unwrap_or_default();
        info.contains("FLOCK")
            && fs::read_link(entry.path()).is_ok_and(|file| file.ends_with("lock"))
    })
}
