//! `--link`: keeping the old client's paths up to date in its place.

use std::path::PathBuf;

use super::take_over::{TakeOver, our_folder};
use crate::command::CommandError;
use crate::config::draft::NewFiles;
use crate::daemon::owner::invocation::saving;
use crate::import::{Note, TreeEntry, draft_link, link};
use crate::model::{CertificateName, Problem};

/// A certificate that is ready to be linked.
struct Link<'a> {
    entry: &'a TreeEntry,
    name: CertificateName,
    our_folder: PathBuf,
}

pub(super) async fn link(take_over: &mut TakeOver<'_>) -> Result<(), CommandError> {
    let invocation = take_over.invocation;
    let mut draft = NewFiles::default();
    let links = choose(take_over, &mut draft);
    if links.is_empty() {
        return Ok(());
    }

    if let Some(diagnostic) = take_over.base.try_with(&draft.files).problems.first() {
        let problem = Problem::new(diagnostic.summary())
            .context("nothing was linked, since the config would not load");
        take_over.problems.push(problem);
        return Ok(());
    }
    saving::register(invocation, created_paths(&links, &draft)).await?;

    // In this order, a crash loses no original, and leaves no path that neither client renews.
    for Link { entry, .. } in &links {
        link::keep_originals(entry)?;
    }
    saving::write(invocation, take_over.base, &draft).await?;
    for Link {
        entry, our_folder, ..
    } in &links
    {
        if let Err(cause) = link::link(entry, our_folder) {
            let context = format!("{}: not linked", entry.label);
            take_over.problems.push(cause.context(context));
        }
    }

    saving::reload(invocation).await
}

/// Drafts the config of those that can be linked, and notes for the others why they cannot.
fn choose<'a>(take_over: &mut TakeOver<'a>, draft: &mut NewFiles) -> Vec<Link<'a>> {
    let tree = take_over.tree;
    let command = take_over.command_line("--link");
    let config = &take_over.plan.config;
    let mut links = Vec::new();
    let mut left_behind = Vec::new();

    for (entry, outcome) in tree.entries.iter().zip(&mut take_over.plan.outcomes) {
        let Ok(imported) = outcome else {
            continue;
        };
        let our_folder = our_folder(config, &imported.name);

        let readiness = if !imported.obstacles.is_empty() && !link::is_linked(entry) {
            Err(Problem::new("certkeeper cannot renew it yet"))
        } else if take_over.options.dry_run {
            continue;
        } else {
            link::check(entry, &our_folder)
                .and_then(|()| draft_link((tree, entry), imported, (take_over.base, config), draft))
        };

        if let Err(reason) = readiness {
            imported.notes.push(Note::action(format!(
                "it is left with {}: {reason}. Once that is fixed, run: {command}",
                tree.client
            )));
            left_behind.push(&entry.label);
            continue;
        }
        links.push(Link {
            entry,
            name: imported.name.clone(),
            our_folder,
        });
    }

    take_over.fail_for("not linked", left_behind);
    links
}

/// Each with its owner, for `certkeeper files`.
fn created_paths(links: &[Link<'_>], draft: &NewFiles) -> Vec<(PathBuf, String)> {
    let mut paths = Vec::new();
    for Link { entry, name, .. } in links {
        for path in link::created_paths(entry) {
            paths.push((path, format!("certificate.{name}")));
        }
    }
    paths.extend(draft.owners());
    paths
}
