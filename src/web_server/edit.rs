//! `attach` and `detach`, one server at a time.
//!
//! They block. Only commands call them, and a command's own engine ends with each request.

use std::fs::File;
use std::path::PathBuf;

use super::commit::Transaction;
use super::control::Server;
use super::draft::Direction;
use super::journal::{Attached, Journal, Unfinished};
use super::plan::{Refusals, Scope};
use super::server_edit::ServerEdit;
use super::{locate, tree};
use crate::config::{Config, WebServer};
use crate::model::{CertificateName, Problem, Service, text};

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub mode: Mode,
    pub scope: Scope,
    /// Also for a certificate without `redirect`.
    pub redirect: bool,
    /// Keeps an edit after which a site answers differently.
    pub force: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Only gives the diff.
    Preview,
    /// Also checks the ports, and the config as it is.
    Check,
    /// Has the server test the edit, and puts it back before anything is reloaded.
    Trial,
    #[default]
    Apply,
}

#[derive(Default)]
pub struct Report {
    pub edited: Vec<PathBuf>,
    /// Only if nothing is written.
    pub diff: String,
    pub problems: Vec<Problem>,
    /// Those that are known to be due to one certificate.
    pub refused: Vec<(CertificateName, Problem)>,
    /// Whether the edits could be drafted, so that a problem is the server's and not one of usage.
    pub has_planned: bool,
    pub warnings: Vec<Problem>,
    /// The certificates whose TLS lines wait for the first issuance.
    pub deferred: Vec<CertificateName>,
    /// The servers that are not running, and so were not reloaded.
    pub stopped: Vec<WebServer>,
    /// What there is to say of an interrupted edit that was undone first.
    pub recovered: Vec<Problem>,
    /// By a signal.
    pub was_interrupted: bool,
    pub receipts: Vec<Receipt>,
}

/// What it takes to put an edit back byte for byte.
pub struct Receipt {
    pub(super) server: WebServer,
    pub(super) edit: Unfinished,
    /// The journal's content after the edit.
    pub(super) attached: Attached,
}

/// No `names` means all certificates that have `web_server`.
pub async fn attach(config: &Config, names: &[CertificateName], options: Options) -> Report {
    let mut report = Report::default();
    for server in WebServer::ALL {
        let chosen: Vec<_> = config
            .certificates
            .values()
            .filter(|certificate| certificate.web_server == Some(server))
            .map(|certificate| certificate.name.clone())
            .filter(|name| names.is_empty() || names.contains(name))
            .collect();
        if chosen.is_empty() {
            continue;
        }

        edit(
            config,
            server,
            &chosen,
            Direction::Attach,
            options,
            &mut report,
        )
        .await;
    }
    report
}

/// No `names` means all edits. A certificate need not be declared any more.
pub async fn detach(config: &Config, names: &[CertificateName], dry_run: bool) -> Report {
    let options = Options {
        mode: if dry_run { Mode::Preview } else { Mode::Apply },
        ..Options::default()
    };

    let mut report = Report::default();
    for server in WebServer::ALL {
        if may_have_edits(config, server) {
            edit(
                config,
                server,
                names,
                Direction::Detach,
                options,
                &mut report,
            )
            .await;
        }
    }
    report
}

/// Undoes an edit that a crash has left unproved, and returns what to say of that.
pub async fn recover(config: &Config, server: WebServer) -> Result<Vec<Problem>, Problem> {
    let journal = Journal::new(config, server);
    if !journal.has_unfinished() {
        return Ok(Vec::new());
    }

    let (service, main) = locate_server(config, server)?;
    let server = Server::new(config, server, service, &main);
    Transaction::begin(server, &journal).await?.recover().await
}

/// A warning for each server whose last edit was cut off before it was proved.
pub fn unfinished_edits(config: &Config) -> Vec<Problem> {
    let is_left_over = |server: &WebServer| {
        // A command that is still at work has the lock.
        let is_unlocked = |main: PathBuf| {
            File::open(main.with_file_name("")).is_ok_and(|folder| folder.try_lock_shared().is_ok())
        };
        Journal::new(config, *server).has_unfinished()
            && locate_server(config, *server).is_ok_and(|(_, main)| is_unlocked(main))
    };
    let warning = |server| {
        let what = format!("an edit of the config of {server} was cut off before it was proved");
        Problem::new(what).with_fix("run the same command again, or any `attach` or `detach`")
    };
    WebServer::ALL
        .into_iter()
        .filter(is_left_over)
        .map(warning)
        .collect()
}

/// Puts back what `attach` did. Fails, and changes nothing, if anybody has edited those files since.
pub async fn revert(config: &Config, receipt: &Receipt) -> Result<(), Problem> {
    let kind = receipt.server;
    let (service, main) = locate_server(config, kind)?;
    let journal = Journal::new(config, kind);
    let transaction =
        Transaction::begin(Server::new(config, kind, service, &main), &journal).await?;

    let Unfinished { changes, attached } = &receipt.edit;
    for change in changes {
        if tree::read(&change.path)? != change.after {
            return Err(Problem::new(format!(
                "{} has been edited since",
                text::path(&change.path)
            )));
        }
    }
    if journal.attached() != receipt.attached {
        return Err(Problem::new(format!(
            "another command has edited the config of {kind} since"
        )));
    }

    if changes.is_empty() {
        return journal.set_attached(attached);
    }
    journal.set_unfinished(&receipt.edit)?;
    transaction.take_back(&receipt.edit).await
}

async fn edit(
    config: &Config,
    kind: WebServer,
    names: &[CertificateName],
    direction: Direction,
    options: Options,
    report: &mut Report,
) {
    let run = async {
        let (service, main) = locate_server(config, kind)?;
        let edit = ServerEdit {
            server: Server {
                names,
                ..Server::new(config, kind, service, &main)
            },
            direction,
            options,
        };
        edit.run(report).await
    };

    if let Err(Refusals(refusals)) = run.await {
        for refusal in refusals {
            let named = refusal
                .certificate
                .map(|name| (name, refusal.problem.clone()));
            report.refused.extend(named);
            report.problems.push(refusal.problem);
        }
    }
}

fn locate_server(config: &Config, server: WebServer) -> Result<(&Service, PathBuf), Problem> {
    let service = locate::service_in(&config.services, server)
        .ok_or_else(|| Problem::new(format!("there is no service {server}")))?;
    Ok((service, locate::main_file(server, Some(service))?))
}

/// The files of the servers' configs that hold our lines, each with the certificate they are for.
pub fn edited_files(config: &Config) -> Vec<(PathBuf, CertificateName)> {
    let mut files = Vec::new();
    for server in WebServer::ALL {
        for (owner, paths) in Journal::new(config, server).attached().files {
            if let Ok(name) = owner.parse::<CertificateName>() {
                files.extend(paths.into_iter().map(|path| (path, name.clone())));
            }
        }
    }
    files
}

fn may_have_edits(config: &Config, server: WebServer) -> bool {
    let journal = Journal::new(config, server);
    if !journal.attached().files.is_empty() || journal.has_unfinished() {
        return true;
    }

    let service = locate::service_in(&config.services, server);
    let Ok(layout) = locate::cached_layout(server, service) else {
        return false;
    };
    layout
        .files
        .sources
        .iter()
        .any(|source| !source.regions.is_empty())
}
