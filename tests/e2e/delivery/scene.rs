//! Hosts with a local issuer, and ways to look at their files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// The one name of the certificate `web`.
pub const NAME: &str = "example.test";
/// A day, for [`Host::set_clock`].
pub const DAYS: i64 = 24 * 3600;

/// A host that declares `web` from the local issuer. `more` goes on in that certificate's section.
pub fn host_with_web(more: &str) -> Host {
    let host = Host::new();
    declare_web(&host, more);
    host
}

/// Like [`host_with_web`], with revision 1 issued and delivered.
#[track_caller]
pub fn issued_web(more: &str) -> Host {
    let host = host_with_web(more);
    host.renew();
    host
}

pub fn declare_web(host: &Host, more: &str) {
    host.configure_local(&web(more));
}

pub fn web(more: &str) -> String {
    format!("{}{more}\n", certificate("web", &[NAME]))
}

/// An output of `web`. More keys may be appended.
pub fn output(path: &str, format: &str) -> String {
    format!("[[certificate.web.output]]\npath = {path:?}\nformat = {format:?}\n")
}

/// A service that notes each try in `NAME.tries`, fails while `NAME.broken` exists, and otherwise
/// copies the certificate of `web` to `NAME.pem`.
pub fn loading_service(name: &str) -> String {
    // A reload that a crash has orphaned may still be running beside the next one.
    format!(
        "[service.{name}]\ncommand = '''set -e; echo try >> {name}.tries\n\
         if [ -e {name}.broken ]; then echo 'out of order' >&2; exit 1; fi\n\
         cp state/certs/web/cert.pem {name}.$$; mv {name}.$$ {name}.pem'''\n"
    )
}

/// The [`loading_service`] has the current certificate of `web`.
#[track_caller]
pub fn assert_loaded(host: &Host, service: &str) {
    assert_eq!(
        Certificate::read(host.path(format!("{service}.pem"))),
        host.leaf("web"),
        "what {service} has loaded"
    );
}

/// A shell line that notes its arrival in the file `waiting`, and goes on once `go` exists.
pub const WAIT_FOR_GO: &str =
    "touch waiting; until [ -e go ] || [ ! -e config.toml ]; do sleep 0.05; done";

/// The local issuer's trust bundle.
#[track_caller]
pub fn trust_bundle(host: &Host) -> String {
    host.read(host.state("ca/local/ca.pem"))
}

pub fn exists(host: &Host, path: impl AsRef<Path>) -> bool {
    host.path(path).symlink_metadata().is_ok()
}

#[track_caller]
pub fn delete(host: &Host, path: impl AsRef<Path>) {
    fs::remove_file(host.path(path)).unwrap();
}

/// Owner, group and mode.
#[track_caller]
pub fn access(path: impl AsRef<Path>) -> (u32, u32, u32) {
    let found = fs::metadata(path).unwrap();
    (found.uid(), found.gid(), found.mode() & 0o7777)
}

/// The `error` of an entry in `status --json` holds each fragment, in any case of letters.
#[track_caller]
pub fn assert_error(entry: &Value, fragments: &[&str]) {
    let error = entry["error"].as_str().unwrap_or_default().to_lowercase();
    for fragment in fragments {
        assert!(
            error.contains(&fragment.to_lowercase()),
            "expected {fragment:?} in the error of {entry:#}"
        );
    }
}

#[track_caller]
pub fn require_root() {
    assert!(
        nix::unistd::geteuid().is_root(),
        "this test acts as other users, so it must run as root"
    );
}

/// A program that runs as this user, with no other group.
#[track_caller]
pub fn command_as(name: &str, user: u32, group: u32) -> Command {
    require_root();
    let mut command = command(name);
    command.uid(user).gid(group).current_dir("/");
    command
}

/// Runs a command that dies at its `step`th durable step, and says whether it had that many.
#[cfg(debug_assertions)]
#[track_caller]
pub fn crash_at(step: usize, host: &Host, args: &[&str]) -> bool {
    let output = Process::run(
        host.command(args)
            .env("CERTKEEPER_CRASH_AT", step.to_string()),
    );
    eprint!("---- crash at step {step}: {output}");
    let crashed = output.was_killed();
    if !crashed {
        output.expect_success();
    }
    crashed
}

/// Calls `trial` with 1, 2, 3, … until it reports that the step was past the last one.
#[cfg(debug_assertions)]
#[track_caller]
pub fn for_every_step(trial: impl Fn(usize) -> bool) {
    let last = (1..500).find(|&step| !trial(step));
    assert!(
        last.is_some_and(|step| step > 2),
        "the crash hook stopped firing at step {last:?}"
    );
}
