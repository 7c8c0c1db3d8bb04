//! `import --undo`. The paths go back even when the config is broken or gone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::report::Report;
use super::{saving, sendable};
use crate::cli::{CliError, Invocation};
use crate::command::Request;
use crate::config::Config;
use crate::import::link::Undone;
use crate::import::{Origins, Tree, link};
use crate::model::{CertificateName, text};
use crate::os::file;
use crate::store::files::StateDir;
use crate::web_server;

/// Returns what could not be done.
pub async fn run(
    tree: &Tree,
    dry_run: bool,
    invocation: &Invocation,
    report: &mut Report,
) -> Result<Vec<String>, CliError> {
    let (origins, config) = (Origins::read(&invocation.config), invocation.load().ok());
    let state = config
        .as_ref()
        .map(|config| StateDir::new(&config.state_dir))
        .filter(StateDir::exists);
    let mut problems = Vec::new();
    if !dry_run {
        // First, or a daemon would write the paths again.
        let link_files: Vec<PathBuf> = tree
            .entries
            .iter()
            .filter_map(|it| origins.link_file(tree, it))
            .map(Into::into)
            .collect();
        link_files
            .iter()
            .try_for_each(|path| file::remove(path).and_then(|_| file::sync_parent(path)))?;
        let released = tree
            .entries
            .iter()
            .flat_map(link::created_paths)
            .chain(link_files)
            .collect();
        if state.is_some()
            && let Err(failure) = saving::register(Vec::new(), released, invocation).await
        {
            problems.push(format!(
                "`certkeeper files` may still list the old paths: {}",
                failure.message
            ));
        }
    }
    let mut returned = Vec::new();
    for entry in tree.entries.iter().filter(|entry| link::is_linked(entry)) {
        let (label, name) = (&entry.label, origins.name(tree, entry));
        let ours = state
            .as_ref()
            .zip(name.as_ref())
            .map(|(state, name)| state.folder(name).path().to_owned());
        match if dry_run { Ok(None) } else { link::undo_from(entry, ours.as_deref()) } {
            Ok(Some(Undone::Restored)) => report.line(0, format!("{label}: its own files are back in place")),
            Ok(Some(Undone::HandedBack)) => report.line(
                0,
                format!(
                    "{label}: the old client manages this certificate again, with the pair that certkeeper renewed"
                ),
            ),
            Ok(None) => report.line(0, format!("{label}: its paths would be given back")),
            Err(reason) => problems.push(format!("{label}: still linked: {reason}")),
        }
        returned.push(name.map_or(label.clone(), |name| name.to_string()));
    }
    if let Some(config) = config.filter(|_| state.is_some()) {
        let names: Vec<_> = tree
            .entries
            .iter()
            .filter_map(|entry| origins.name(tree, entry))
            .collect();
        problems.extend(detach(&config, &names, dry_run, report).await);
        if !dry_run {
            problems.extend(hand_back_accounts(tree, &config, invocation, report).await?);
        }
    }
    if report.is_empty() && problems.is_empty() {
        report.line(
            0,
            format!(
                "Nothing in {} is linked to certkeeper.",
                tree.folder.display()
            ),
        );
    } else if !dry_run && !returned.is_empty() {
        report.after_undo(tree.client, &returned);
    }
    Ok(problems)
}

/// Sites that `attach` has pointed at our files since are not the import's doing.
async fn detach(
    config: &Config,
    names: &[CertificateName],
    dry_run: bool,
    report: &mut Report,
) -> Vec<String> {
    let is_ours = |name: &&CertificateName| {
        config
            .certificates
            .get(*name)
            .is_some_and(|it| it.challenge_only)
    };
    let names: Vec<_> = names.iter().filter(|name| is_ours(name)).cloned().collect();
    if names.is_empty() {
        return Vec::new();
    }
    let done = web_server::detach(config, &names, dry_run).await;
    done.diff
        .lines()
        .filter(|_| dry_run)
        .for_each(|line| report.line(0, line));
    done.edited
        .iter()
        .filter(|_| !dry_run)
        .for_each(|path| report.line(0, format!("Restored {}", text::path(path))));
    done.problems
}

async fn hand_back_accounts(
    tree: &Tree,
    config: &Config,
    invocation: &Invocation,
    report: &mut Report,
) -> Result<Vec<String>, CliError> {
    let cas = tree
        .entries
        .iter()
        .filter_map(|entry| Some(&entry.found.as_ref().ok()?.ca));
    let accounts: BTreeMap<_, _> = cas
        .filter_map(|ca| ca.account.as_ref().ok())
        .map(|it| (&it.url, it))
        .collect();
    let mut problems = Vec::new();
    for account in accounts.into_values() {
        for issuer in config
            .issuers
            .values()
            .filter(|issuer| issuer.acme().is_some())
        {
            let (account, issuer) = (sendable(&issuer.directory(), account), issuer.name.clone());
            let outcome = invocation
                .ask(Request::TransferAccount {
                    issuer,
                    account,
                    back: true,
                })
                .await?;
            outcome.lines.iter().for_each(|line| report.line(0, line));
            problems.extend(outcome.problems);
        }
    }
    Ok(problems)
}
