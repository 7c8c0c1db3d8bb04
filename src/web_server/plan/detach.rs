//! Undoes the edits of some certificates, and mends what that does to the others.

use std::collections::BTreeSet;

use super::existing::Existing;
use super::twins::{are_twins, is_in_use};
use super::work::{Work, with_routes};
use super::{Refusals, tls_owners};
use crate::model::{Identifier, Problem};
use crate::web_server::draft::Draft;
use crate::web_server::editor::{Dialect, Job, leads_to_itself};
use crate::web_server::sites::{HTTP_PORT, Layout};
use crate::web_server::tree::Node;
use crate::web_server::wanted::Wanted;

/// What the directives that can redirect begin with, in both servers.
const REDIRECTS: [&str; 3] = ["return", "rewrite", "redirect"];

/// Undoes the edits of `owners`. One of the `others` that relied on their lines gets its own.
/// Returns warnings.
pub(in crate::web_server) fn detach(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    owners: &BTreeSet<String>,
    detached: &[Wanted],
    others: &[Wanted],
) -> Result<Vec<Problem>, Refusals> {
    let mut names = secured_by(&draft.layout, owners);
    let existing = Existing::new(&draft.layout, detached.iter().chain(others));
    let mut work = Work::default();
    for owner in owners {
        work.undone.add_all_of(owner);
    }

    let mut lacking = Vec::new();
    for other in others {
        lacking.push(lacking_names(&existing, other));
        if let Some(twin) = detached.iter().find(|twin| are_twins(other, twin))
            && is_in_use(&draft.layout, other)
        {
            work.add_tls_alone(&existing, other, twin)?;
        }
    }

    let routed = with_routes(&draft.layout, others);
    work.apply(dialect, draft, &routed)?;
    release_names(dialect, draft, others, &lacking)?;

    names.retain(|name| !draft.layout.has_tls_for(name));
    Ok(dead_redirects(&draft.layout, &names))
}

/// The names of a copy return to its original, which may have got another certificate since. That
/// one's lines are then written anew, so that these names have the operator's certificate again.
fn release_names(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    others: &[Wanted],
    lacked_before: &[BTreeSet<String>],
) -> Result<(), Refusals> {
    let layout = &draft.layout;
    let existing = Existing::new(layout, others.iter());
    let mut work = Work::default();
    for (other, before) in others.iter().zip(lacked_before) {
        if lacking_names(&existing, other).is_subset(before) {
            continue;
        }

        let is_twin = |twin: &&Wanted| are_twins(other, twin) && is_in_use(layout, twin);
        work.add_tls(&existing, other, others.iter().find(is_twin))?;
        let needs = other.needs(layout)?;
        work.routes.push(Job::from(other.remembering(&needs)));
    }

    if work.routes.is_empty() {
        return Ok(());
    }
    work.apply(dialect, draft, &[])
}

fn lacking_names(existing: &Existing<'_>, wanted: &Wanted) -> BTreeSet<String> {
    match wanted.needs(existing.layout) {
        Ok(needs) => existing.lines_of(wanted, &needs).names_lacking_in(wanted),
        Err(_) => BTreeSet::new(),
    }
}

/// The names of the sites that have TLS lines of these owners.
fn secured_by(layout: &Layout, owners: &BTreeSet<String>) -> Vec<Identifier> {
    let mut names = BTreeSet::new();
    for (index, site) in layout.sites.iter().enumerate() {
        let mut writers = tls_owners(layout, index).into_iter();
        if writers.any(|owner| owners.contains(owner)) {
            names.extend(site.identifiers());
        }
    }
    names.into_iter().collect()
}

/// A warning for each site that sends the visitors of these names to HTTPS, which they have lost.
fn dead_redirects(layout: &Layout, names: &[Identifier]) -> Vec<Problem> {
    let mut visited = BTreeSet::new();
    let mut warnings = Vec::new();
    for name in names {
        let mut servings = layout.named(name).unwrap_or_default();
        if servings.is_empty() {
            servings = layout.defaults(HTTP_PORT);
        }

        for serving in servings {
            let site = &layout.sites[serving.site];
            if site.has_tls() || !visited.insert(serving.site) {
                continue;
            }
            let mut nodes = site.node.distinct_descendants().into_iter();
            if let Some(node) = nodes.find(|node| is_own_redirect(layout, node, names)) {
                let what = format!(
                    "{} redirects to HTTPS, where {} no longer serves {name}",
                    layout.files.place_of(node),
                    layout.server
                );
                let fix = "remove the redirect, or give the site another certificate";
                warnings.push(Problem::new(what).with_fix(fix));
            }
        }
    }
    warnings
}

/// Whether the operator wrote it, and it leads to the request's host or one of `names` over HTTPS.
fn is_own_redirect(layout: &Layout, node: &Node, names: &[Identifier]) -> bool {
    let leads_there = |arg: &String| leads_to_itself(arg, names);
    let region = layout.files.region_of(node);
    REDIRECTS.iter().any(|start| node.name.starts_with(start))
        && node.args.iter().any(leads_there)
        && region.is_none_or(|region| !region.is_insertion())
}
