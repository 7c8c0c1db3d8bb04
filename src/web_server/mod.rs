//! The configs of nginx and Apache: reading them as the servers do, and the edits of `attach` and `detach`.
//! Only a person's command edits. The daemon only reads.

mod apache;
mod commit;
mod draft;
mod editor;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod journal;
mod locate;
mod marks;
mod nginx;
mod plan;
mod self_test;
mod sites;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
mod wanted;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::commit::Transaction;
use self::draft::Draft;
use self::journal::{Attached, Journal};
use self::self_test::Expected;
pub use self::self_test::TEST_TOKEN;
use self::sites::{Layout, Site};
pub use self::survey::{ListedSite, attachment, list_sites, places_naming, served_pair};
use self::tree::Overlay;
use self::wanted::Wanted;
use crate::config::{Config, WebServer, own_webroot};
use crate::delivery::reload;
use crate::model::{CertificateName, Problem};
use crate::os::file;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub redirect: bool,
    pub dry_run: bool,
    /// Only the challenge route, and no TLS lines.
    pub route_only: bool,
}

#[derive(Default)]
pub struct Report {
    pub edited: Vec<PathBuf>,
    /// Only of a dry run.
    pub diff: String,
    pub problems: Vec<String>,
    /// Those whose TLS lines wait for the first issuance.
    pub deferred: Vec<CertificateName>,
    /// Those that are not running, and so were not reloaded.
    pub stopped: Vec<WebServer>,
    /// Those for which an interrupted edit was taken back first.
    pub recovered: Vec<WebServer>,
}

/// No `names` means all certificates that have `web_server`.
pub async fn attach(config: &Config, names: &[CertificateName], options: Options) -> Report {
    let mut report = Report::default();
    for server in WebServer::ALL {
        let served = config
            .certificates
            .values()
            .filter(|it| it.web_server == Some(server))
            .map(|it| it.name.clone());
        let chosen: Vec<_> = served
            .filter(|name| names.is_empty() || names.contains(name))
            .collect();
        if !chosen.is_empty() {
            let problems = edit(config, server, &chosen, (true, options), &mut report)
                .await
                .err();
            report.problems.extend(problems.into_iter().flatten());
        }
    }
    report
}

/// No `names` means all edits. A certificate need not be declared any more.
pub async fn detach(config: &Config, names: &[CertificateName], dry_run: bool) -> Report {
    let mut report = Report::default();
    for server in WebServer::ALL {
        let service = config.services.get(server.name()).map(|service| &**service);
        let journal = Journal::new(config, server);
        let has_marks = |layout: &Layout| {
            layout
                .files
                .sources
                .iter()
                .any(|source| !source.regions.is_empty())
        };
        if !journal.attached().files.is_empty()
            || !matches!(journal.unfinished(), Ok(None))
            || locate::cached_layout(server, service).is_ok_and(|layout| has_marks(&layout))
        {
            let problems = edit(
                config,
                server,
                names,
                (
                    false,
                    Options {
                        dry_run,
                        ..Options::default()
                    },
                ),
                &mut report,
            )
            .await;
            report.problems.extend(problems.err().into_iter().flatten());
        }
    }
    report
}

pub fn edited_files(config: &Config) -> Vec<(PathBuf, CertificateName)> {
    let all = WebServer::ALL
        .into_iter()
        .flat_map(|server| Journal::new(config, server).attached().files);
    let owned =
        all.filter_map(|(owner, paths)| Some((owner.parse::<CertificateName>().ok()?, paths)));
    owned
        .flat_map(|(owner, paths)| paths.into_iter().map(move |path| (path, owner.clone())))
        .collect()
}

fn read_layout(server: WebServer, main: &Path, overlay: &Overlay) -> Result<Layout, Problem> {
    match server {
        WebServer::Nginx => nginx::read(main, overlay),
        WebServer::Apache => apache::read(main, overlay),
    }
}

async fn edit(
    config: &Config,
    server: WebServer,
    names: &[CertificateName],
    (is_adding, options): (bool, Options),
    report: &mut Report,
) -> Result<(), Vec<String>> {
    let one = |error: String| vec![error];
    let service = config
        .services
        .get(server.name())
        .ok_or(vec![format!("there is no service {server}")])?;
    let (main, journal) = (
        locate::main_file(server, Some(service))
            .map_err(String::from)
            .map_err(one)?,
        Journal::new(config, server),
    );
    let mut transaction = None;
    if !options.dry_run {
        let (begun, has_recovered) = Transaction::begin(config, service, names, &journal, &main)
            .await
            .map_err(String::from)
            .map_err(one)?;
        report.recovered.extend(has_recovered.then_some(server));
        transaction = Some(begun);
    }
    let earlier = journal.attached();
    let edited: Vec<_> = earlier.files.values().flatten().cloned().collect();
    let mut draft = Draft::new(server, &main, &edited, earlier.lines.clone())
        .map_err(String::from)
        .map_err(one)?;
    let mut owners: BTreeSet<_> = draft
        .marks()
        .into_keys()
        .map(|mark| mark.owner)
        .chain(earlier.files.keys().cloned())
        .collect();
    owners.remove(marks::SHARED);
    let asked: BTreeSet<_> = if names.is_empty() {
        owners.clone()
    } else {
        names.iter().map(|it| it.to_string()).collect()
    };
    let wanted = |names: &BTreeSet<String>| -> Vec<_> {
        let declared = config
            .certificates
            .values()
            .filter(|it| it.web_server == Some(server) && names.contains(it.name.as_str()));
        declared
            .map(|certificate| Wanted::new(certificate, &config.state_dir, &draft.layout))
            .collect()
    };
    let (chosen, others, old_ports) = (
        wanted(&asked),
        wanted(&(&owners - &asked)),
        self_test::ports(&draft.layout),
    );
    let link = wanted::link_to(&config.state_dir, &draft.layout).filter(|_| !options.dry_run);
    if let Some(link) = link.as_ref().filter(|_| is_adding) {
        file::link(&config.state_dir, link).map_err(|error| one(error.to_string()))?;
    }
    let mut expected = Expected::default();
    if is_adding {
        let is_ready =
            |wanted: &Wanted, site: Option<&Site>| options.dry_run || is_ready(wanted, site);
        let deferred = plan::attach(&mut draft, (&chosen, &others), options, &is_ready)?;
        report
            .deferred
            .extend(deferred.into_iter().map(|wanted| wanted.name.clone()));
        expected = Expected::new(
            &old_ports,
            &draft.layout,
            &chosen,
            test_token_path(&config.state_dir).exists(),
        );
    } else {
        plan::detach(&mut draft, &asked, &others)
            .map_err(String::from)
            .map_err(one)?;
    }

    let changes = draft.changes(is_adding);
    let paths: Vec<_> = changes.iter().map(|change| change.path.clone()).collect();
    match transaction {
        None => report
            .diff
            .extend(changes.iter().map(draft::Change::unified_diff)),
        Some(transaction) => {
            let attached = attached_in(
                &draft,
                others.iter().chain(chosen.iter().filter(|_| is_adding)),
            );
            report
                .stopped
                .extend(reload::is_stopped(service).await.then_some(server));
            let result = match changes.is_empty() {
                true if attached == earlier => Ok(()),
                true => journal.set_attached(&attached),
                false => {
                    transaction
                        .commit(changes, &attached, &expected, is_adding)
                        .await
                }
            };
            link.filter(|_| journal.attached().files.is_empty())
                .iter()
                .for_each(|link| drop(file::remove(link)));
            result.map_err(String::from).map_err(one)?;
        }
    }
    report.edited.extend(paths);
    Ok(())
}

/// A certificate that only relies on another's route has no file, but is attached. What all sites share is listed
/// under the first certificate.
fn attached_in<'a>(draft: &Draft, all: impl Iterator<Item = &'a Wanted>) -> Attached {
    let mut attached = Attached {
        lines: draft.own_lines.clone(),
        ..Attached::default()
    };
    attached
        .files
        .extend(all.map(|wanted| (wanted.name.to_string(), BTreeSet::new())));
    for (mark, paths) in draft.marks().into_iter().rev() {
        let first = attached
            .files
            .keys()
            .next()
            .filter(|_| mark.owner == marks::SHARED)
            .cloned();
        attached
            .files
            .entry(first.unwrap_or(mark.owner))
            .or_default()
            .extend(paths.into_iter().map(Path::to_owned));
    }
    attached
}

/// A site never trades a certificate that works for the self-signed placeholder.
fn is_ready(wanted: &Wanted, site: Option<&Site>) -> bool {
    let Some(ours) = survey::leaf_at(&wanted.fullchain) else {
        return false;
    };
    let is_issued = wanted
        .fullchain
        .parent()
        .and_then(|current| current.read_link().ok())
        .is_some_and(|it| it != Path::new("0"));
    let theirs = site.and_then(|site| survey::leaf_at(site.certificates.first()?));
    is_issued || theirs.is_none_or(|theirs| theirs.fingerprint == ours.fingerprint)
}

pub fn test_token_path(state_dir: &Path) -> PathBuf {
    own_webroot(state_dir)
        .join(editor::CHALLENGE_PATH.trim_matches('/'))
        .join(TEST_TOKEN)
}
