//! The rounds of edits: routes, TLS, redirects. Each sees the config as the one before has left it.

use std::collections::HashSet;

use super::{Refusal, Refusals, redirects_in};
use crate::config::WebServer;
use crate::model::Problem;
use crate::web_server::draft::Draft;
use crate::web_server::editor::{Dialect, Editor, Job, Sharing, spaced};
use crate::web_server::marks::Kind;
use crate::web_server::needs::{Needs, names_by_site};
use crate::web_server::sites::Layout;
use crate::web_server::tree::{Node, stored};

/// `others` get only the route on port 80 that they have had.
pub(super) fn add_routes(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    chosen: &[Job],
    others: &[Job],
) -> Result<(), Refusals> {
    for (jobs, are_chosen) in [(chosen, true), (others, false)] {
        dialect.prepare(draft, Kind::Route, jobs)?;

        // One route serves all the certificates of a site.
        let mut routed = HashSet::new();
        round(draft, jobs, Kind::Route, |editor, needs| {
            let layout = editor.layout;
            let mut sites = editor.wanted.sites_without_route(layout, needs);
            if are_chosen {
                sites.extend(editor.wanted.tls_sites_without_route(layout, needs));
                extend_plain_sites(editor, needs);
            }

            for site in sites.into_keys().filter(|site| routed.insert(*site)) {
                dialect.add_route(editor, &layout.sites[site]);
            }
            for (site, names) in &needs.unreachable {
                dialect.add_plain_site(editor, &layout.sites[*site], names);
            }
        })?;
    }
    Ok(())
}

/// Our own block for port 80 gets the names with TLS that reach it only as the default.
fn extend_plain_sites(editor: &mut Editor<'_>, needs: &Needs<'_>) {
    let layout = editor.layout;
    let wanted = editor.wanted;
    let unnamed = needs.routed.iter().filter(|(name, serving)| {
        serving.group.site_for(&name.to_string()).is_none() && layout.has_tls_for(name)
    });
    let is_own = |site: usize| layout.owner_of_plain_site(site) == Some(wanted.name.as_str());

    for (site, names) in names_by_site(unnamed, is_own) {
        let block = &layout.sites[site].node;
        let names = spaced(names);
        if layout.server == WebServer::Apache {
            editor.at_top(block, vec![format!("ServerAlias {names}")]);
        } else if let Some(node) = block.all("server_name").next() {
            let line = format!("server_name {} {names};", spaced(&node.args));
            editor.replace(node, vec![stored(&line)]);
        }
    }
}

pub(super) fn add_tls(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    jobs: &[Job],
) -> Result<(), Refusals> {
    dialect.prepare(draft, Kind::Tls, jobs)?;

    let mut secured = HashSet::new();
    round(draft, jobs, Kind::Tls, |editor, needs| {
        secure_plain_sites(dialect, editor, needs, &mut secured);
        replace_certificates(dialect, editor, needs);
    })
}

fn secure_plain_sites(
    dialect: &dyn Dialect,
    editor: &mut Editor<'_>,
    needs: &Needs<'_>,
    secured: &mut HashSet<usize>,
) {
    let layout = editor.layout;
    for (site, tls) in &needs.unsecured {
        for address in &tls.addresses {
            let group = layout.groups.get(address);
            if group.is_some_and(|group| !group.listen.is_tls) {
                let what = format!("{} serves {address} without TLS", layout.server);
                editor.refuse(Problem::new(what).with_fix("move those sites to another port"));
            }
        }

        let sharing = if secured.insert(*site) {
            Sharing::Alone
        } else {
            Sharing::WithAnother
        };
        dialect.add_tls(editor, &layout.sites[*site], tls, sharing);
    }
}

/// A site with names that the certificate does not cover is split in two.
fn replace_certificates(dialect: &dyn Dialect, editor: &mut Editor<'_>, needs: &Needs<'_>) {
    let layout = editor.layout;
    for (index, names) in editor.wanted.sites_with_other_certificate(layout, needs) {
        let site = &layout.sites[index];
        let is_covered = site.is_named() && editor.wanted.covers_all(&layout.names_left_to(site));
        let earlier = editor.earlier.copy_for(&names);
        let has_amended_copy = earlier.is_some_and(|copy| copy.has_more_than(layout, site));

        if site.is_main_server() || (is_covered && !has_amended_copy) {
            dialect.replace_certificate(editor, site);
        } else {
            dialect.split(editor, site, &names);
        }
    }
}

/// A redirect that is as it should be stays where it is.
pub(super) fn set_redirects(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    redirected: &[Job],
) -> Result<(), Refusals> {
    dialect.prepare(draft, Kind::Redirect, redirected)?;

    let layout = &draft.layout;
    let outdated: Vec<_> = redirected
        .iter()
        .filter(|job| !has_redirects(dialect, layout, job))
        .collect();
    let owners: HashSet<_> = outdated
        .iter()
        .map(|job| job.wanted.name.as_str())
        .collect();
    draft.undo(|_, region| {
        region.mark.kind == Kind::Redirect && owners.contains(region.mark.owner.as_str())
    })?;

    round(draft, outdated, Kind::Redirect, |editor, needs| {
        let layout = editor.layout;
        for (redirect, names) in &needs.redirects {
            let lines = dialect.redirect_lines(layout, redirect, names);
            add_redirect(editor, &layout.sites[redirect.site].node, lines);
        }
    })
}

/// In a block of ours, neither the redirect nor the route before it has comments of its own.
fn add_redirect(editor: &mut Editor<'_>, block: &Node, lines: Vec<String>) {
    let files = &editor.layout.files;
    if files.region_of(block).is_none() {
        editor.at_top(block, lines);
        return;
    }

    let text = files.text_of(block);
    if lines.iter().all(|line| text.contains(line.trim_ascii())) {
        return;
    }

    let webroot = stored(&editor.wanted.webroot.to_string_lossy());
    let is_route = |node: &Node| files.text_of(node).contains(&webroot);
    let route_end = block.children.iter().rposition(is_route);
    match route_end.and_then(|last| block.children.get(last + 1)) {
        Some(next) => editor.before(next, lines),
        None => editor.at_top(block, lines),
    }
}

fn has_redirects(dialect: &dyn Dialect, layout: &Layout, job: &Job) -> bool {
    let Ok(needs) = job.wanted.needs(layout) else {
        return false;
    };
    let owner = job.wanted.name.as_str();

    let mut wanted = Vec::new();
    for (redirect, names) in &needs.redirects {
        let lines = dialect.redirect_lines(layout, redirect, names);
        wanted.extend(lines.iter().map(|line| line.trim_ascii().to_owned()));
    }

    // A site that has lost its names may still have a redirect.
    let marks = layout
        .files
        .sources
        .iter()
        .flat_map(|source| &source.regions);
    let regions =
        marks.filter(|region| region.mark.kind == Kind::Redirect && region.mark.owner == owner);
    let sites = needs.sites().into_iter();
    let found: Vec<_> = sites
        .flat_map(|site| redirects_in(layout, site, owner))
        .collect();
    found == wanted && regions.count() == needs.redirects.len()
}

/// Collects each certificate's edits against the same layout, and then applies them all.
fn round<'j>(
    draft: &mut Draft,
    jobs: impl IntoIterator<Item = &'j Job>,
    kind: Kind,
    mut edit: impl FnMut(&mut Editor<'_>, &Needs<'_>),
) -> Result<(), Refusals> {
    let layout = &draft.layout;
    let mut edits = Vec::new();
    let mut refusals = Vec::new();
    for job in jobs {
        let mut editor = Editor::new(layout, job, kind);
        match job.wanted.needs(layout) {
            Ok(needs) => edit(&mut editor, &needs),
            // Its site was one of ours, whose original is gone.
            Err(problem) if kind == Kind::Tls => editor.refuse(problem),
            Err(_) => {}
        }

        match editor.finish() {
            Ok(more) => edits.extend(more),
            Err(problem) => refusals.push(Refusal::of(&job.wanted.name, problem)),
        }
    }

    Refusals::unless_empty(refusals)?;
    Ok(draft.apply(&edits)?)
}
