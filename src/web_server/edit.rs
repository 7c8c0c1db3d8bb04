//! `attach` and `detach`, one server at a time: lock its config, draft the edits, commit them.
//!
//! They block. Only commands call them, and a command's own engine ends with each request.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::commit::Transaction;
use super::draft::{Direction, Draft};
use super::journal::{Attached, Change, Journal};
use super::plan::{self, Options};
use super::self_test::{self, SelfTest, test_token_path};
use super::sites::{Layout, Site};
use super::wanted::{self, Wanted};
use super::{inspect, locate, marks};
use crate::config::{Config, WebServer};
use crate::delivery::reload;
use crate::model::{CertificateName, Problem};
use crate::os::file;

/// What a certificate's `current` link points to while it has only a placeholder.
const PLACEHOLDER_REVISION: &str = "0";

#[derive(Default)]
pub struct Report {
    pub edited: Vec<PathBuf>,
    /// Only of a dry run.
    pub diff: String,
    pub problems: Vec<Problem>,
    /// The certificates whose TLS lines wait for the first issuance.
    pub deferred: Vec<CertificateName>,
    /// The servers that are not running, and so were not reloaded.
    pub stopped: Vec<WebServer>,
    /// The servers for which an interrupted edit was undone first.
    pub recovered: Vec<WebServer>,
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

        let edit = ServerEdit {
            config,
            server,
            names: &chosen,
            direction: Direction::Attach,
            options,
        };
        edit.run(&mut report).await;
    }
    report
}

/// No `names` means all edits. A certificate need not be declared any more.
pub async fn detach(config: &Config, names: &[CertificateName], dry_run: bool) -> Report {
    let options = Options {
        dry_run,
        ..Options::default()
    };

    let mut report = Report::default();
    for server in WebServer::ALL {
        if may_have_edits(config, server) {
            let edit = ServerEdit {
                config,
                server,
                names,
                direction: Direction::Detach,
                options,
            };
            edit.run(&mut report).await;
        }
    }
    report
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
    if !journal.attached().files.is_empty() || !matches!(journal.unfinished(), Ok(None)) {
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

/// One command's work on one server's config.
struct ServerEdit<'a> {
    config: &'a Config,
    server: WebServer,
    names: &'a [CertificateName],
    direction: Direction,
    options: Options,
}

/// Why an edit failed. Each certificate may have a reason of its own.
struct EditErrors(Vec<Problem>);

impl From<Problem> for EditErrors {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// What a finished draft leads to.
struct PlannedEdit {
    changes: Vec<Change>,
    /// The journal's content after the edit.
    attached: Attached,
    self_test: SelfTest,
}

impl ServerEdit<'_> {
    async fn run(&self, report: &mut Report) {
        if let Err(EditErrors(problems)) = self.try_run(report).await {
            report.problems.extend(problems);
        }
    }

    async fn try_run(&self, report: &mut Report) -> Result<(), EditErrors> {
        let server = self.server;
        let service = locate::service_in(&self.config.services, server)
            .ok_or_else(|| Problem::new(format!("there is no service {server}")))?;
        let main = locate::main_file(server, Some(service))?;
        let journal = Journal::new(self.config, server);

        if self.options.dry_run {
            let earlier = journal.attached();
            let draft = Draft::new(server, &main, &earlier)?;
            let planned = self.plan(draft, &earlier, report)?;
            for change in planned.changes {
                report.diff.push_str(&change.unified_diff());
                report.edited.push(change.path);
            }
            return Ok(());
        }

        let transaction =
            Transaction::begin(self.config, service, self.names, &journal, &main).await?;
        if transaction.recover().await? {
            report.recovered.push(server);
        }

        let earlier = journal.attached();
        let draft = Draft::new(server, &main, &earlier)?;
        let state_link = wanted::state_link(&self.config.state_dir, &draft.layout);
        if self.direction == Direction::Attach
            && let Some(link) = &state_link
        {
            file::link(&self.config.state_dir, link).map_err(Problem::from)?;
        }

        let PlannedEdit {
            changes,
            attached,
            self_test,
        } = self.plan(draft, &earlier, report)?;
        if reload::is_stopped(service).await {
            report.stopped.push(server);
        }

        let paths: Vec<_> = changes.iter().map(|change| change.path.clone()).collect();
        let result = if !changes.is_empty() {
            transaction
                .commit(changes, &attached, &self_test, self.direction)
                .await
        } else if attached != earlier {
            journal.set_attached(&attached)
        } else {
            Ok(())
        };

        if let Some(link) = &state_link
            && journal.attached().files.is_empty()
        {
            // A link that stays does no harm.
            let _ = file::remove(link);
        }
        result?;
        report.edited.extend(paths);
        Ok(())
    }

    fn plan(
        &self,
        mut draft: Draft,
        earlier: &Attached,
        report: &mut Report,
    ) -> Result<PlannedEdit, EditErrors> {
        let owners = owners(&draft, earlier);
        let asked = if self.names.is_empty() {
            owners.clone()
        } else {
            self.names.iter().map(ToString::to_string).collect()
        };
        let others = self.wanted(&(&owners - &asked), &draft.layout);

        if self.direction == Direction::Detach {
            plan::detach(&mut draft, &asked, &others)?;
            return Ok(PlannedEdit {
                changes: draft.changes(self.direction),
                attached: attached_in(&draft, others.iter()),
                self_test: SelfTest::default(),
            });
        }

        let chosen = self.wanted(&asked, &draft.layout);
        let old_ports = self_test::ports(&draft.layout);
        let is_ready =
            |wanted: &Wanted, site: Option<&Site>| self.options.dry_run || is_ready(wanted, site);
        let deferred = plan::attach(&mut draft, &chosen, &others, self.options, &is_ready)
            .map_err(EditErrors)?;
        report.deferred.extend(deferred);

        let mut self_test = SelfTest::of_new_ports(&old_ports, &draft.layout);
        if test_token_path(&self.config.state_dir).exists() {
            self_test.add_routes(&draft.layout, &chosen);
        }
        Ok(PlannedEdit {
            changes: draft.changes(self.direction),
            attached: attached_in(&draft, others.iter().chain(&chosen)),
            self_test,
        })
    }

    /// Those of the named certificates that are declared with this server.
    fn wanted(&self, names: &BTreeSet<String>, layout: &Layout) -> Vec<Wanted> {
        self.config
            .certificates
            .values()
            .filter(|certificate| certificate.web_server == Some(self.server))
            .filter(|certificate| names.contains(certificate.name.as_str()))
            .map(|certificate| Wanted::new(certificate, &self.config.state_dir, layout))
            .collect()
    }
}

/// The certificates that are attached, by the comments in the config or by the journal.
fn owners(draft: &Draft, journal: &Attached) -> BTreeSet<String> {
    let mut owners: BTreeSet<_> = draft.marks().into_keys().map(|mark| mark.owner).collect();
    owners.extend(journal.files.keys().cloned());
    owners.remove(marks::SHARED);
    owners
}

/// The journal's content for a draft.
fn attached_in<'a>(draft: &Draft, certificates: impl Iterator<Item = &'a Wanted>) -> Attached {
    let mut attached = Attached {
        lines: draft.own_lines.clone(),
        ..Attached::default()
    };

    // A certificate that only relies on another's route has no file, but is attached.
    for wanted in certificates {
        attached
            .files
            .insert(wanted.name.to_string(), BTreeSet::new());
    }

    // What all sites share sorts first. It is entered last, under the first certificate.
    for (mark, paths) in draft.marks().into_iter().rev() {
        let owner = match attached.files.keys().next() {
            Some(first) if mark.owner == marks::SHARED => first.clone(),
            _ => mark.owner,
        };
        let files = attached.files.entry(owner).or_default();
        files.extend(paths.into_iter().map(Path::to_owned));
    }
    attached
}

/// A site never trades a certificate that works for the self-signed placeholder.
fn is_ready(wanted: &Wanted, site: Option<&Site>) -> bool {
    let Some(ours) = inspect::leaf_at(&wanted.fullchain) else {
        return false;
    };

    let revision = wanted
        .fullchain
        .parent()
        .and_then(|current| current.read_link().ok());
    if revision.is_some_and(|revision| revision != Path::new(PLACEHOLDER_REVISION)) {
        return true;
    }

    let theirs = site.and_then(|site| inspect::leaf_at(site.certificates.first()?));
    theirs.is_none_or(|theirs| theirs.fingerprint == ours.fingerprint)
}
