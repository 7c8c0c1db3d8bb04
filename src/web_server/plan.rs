//! The rounds of edits that attach certificates. Each adds only what is missing, so a second run
//! changes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::apache::Apache;
use super::draft::Draft;
use super::editor::{Dialect, Editor};
use super::marks::Kind;
use super::nginx::Nginx;
use super::sites::{Layout, Pattern, Site};
use super::wanted::{Needs, Wanted};
use crate::config::WebServer;
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki::covers;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub redirect: bool,
    pub dry_run: bool,
    /// Only the challenge route, and no TLS lines.
    pub route_only: bool,
}

/// Whether the certificate's files may take the place of those that a site has. Without a site:
/// whether they may be given to one that has no TLS.
pub(super) type IsReady<'a> = &'a dyn Fn(&Wanted, Option<&Site>) -> bool;

/// What the chosen certificates lack.
#[derive(Default)]
struct PendingEdits<'w> {
    routes: HashSet<&'w str>,
    tls: Vec<&'w Wanted>,
    /// These lack TLS lines too, but their files are not ready.
    deferred: Vec<CertificateName>,
}

/// Returns the certificates whose TLS lines have to wait. `others` are attached already, and keep
/// their routes.
pub(super) fn attach(
    draft: &mut Draft,
    chosen: &[Wanted],
    others: &[Wanted],
    options: Options,
    is_ready: IsReady<'_>,
) -> Result<Vec<CertificateName>, Vec<Problem>> {
    let mut pending = PendingEdits::default();
    let mut problems = Vec::new();
    for wanted in chosen {
        if let Err(problem) = pending.add(&draft.layout, wanted, options, is_ready) {
            problems.push(problem.context(&wanted.name));
        }
    }
    if !options.route_only {
        problems.extend(check_shared_names(chosen, others).err());
    }
    if !problems.is_empty() {
        return Err(problems);
    }

    pending
        .apply(draft, chosen, others, options)
        .map_err(|problem| vec![problem])?;
    Ok(pending.deferred)
}

/// Undoes the edits of `owners`. One of the `others` that relied on their route gets its own.
pub(super) fn detach(
    draft: &mut Draft,
    owners: &BTreeSet<String>,
    others: &[Wanted],
) -> Result<(), Problem> {
    let layout = &draft.layout;
    let is_routed = |wanted: &&Wanted| {
        wanted
            .needs(layout)
            .is_ok_and(|needs| wanted.sites_without_route(layout, &needs).is_empty())
    };
    let routed: Vec<_> = others.iter().filter(is_routed).collect();

    draft.undo(|mark| owners.contains(&mark.owner))?;
    add_routes(draft, routed)?;
    draft.undo_unused()
}

impl<'w> PendingEdits<'w> {
    fn add(
        &mut self,
        layout: &Layout,
        wanted: &'w Wanted,
        options: Options,
        is_ready: IsReady<'_>,
    ) -> Result<(), Problem> {
        let needs = wanted.needs(layout)?;
        if !needs.unreachable.is_empty() || !wanted.sites_without_route(layout, &needs).is_empty() {
            self.routes.insert(wanted.name.as_str());
        }
        if !wanted.has_tls || options.route_only {
            return Ok(());
        }

        let to_replace = wanted.sites_with_other_certificate(layout, &needs);
        if to_replace.is_empty() && needs.unsecured.is_empty() {
            return Ok(());
        }

        let may_replace = |site: &usize| is_ready(wanted, Some(&layout.sites[*site]));
        if is_ready(wanted, None) && to_replace.keys().all(may_replace) {
            self.tls.push(wanted);
        } else {
            self.deferred.push(wanted.name.clone());
        }
        Ok(())
    }

    fn apply(
        &self,
        draft: &mut Draft,
        chosen: &[Wanted],
        others: &[Wanted],
        options: Options,
    ) -> Result<(), Problem> {
        // Lines that are incomplete are undone, and then written anew.
        let tls: HashSet<_> = self.tls.iter().map(|wanted| wanted.name.as_str()).collect();
        draft.undo(|mark| match mark.kind {
            Kind::Route => self.routes.contains(mark.owner.as_str()),
            Kind::Tls => tls.contains(mark.owner.as_str()),
            Kind::Redirect => false,
        })?;

        add_routes(draft, chosen.iter().chain(others))?;
        add_tls(draft, &self.tls)?;
        if options.redirect {
            let has_tls_now =
                |wanted: &&Wanted| wanted.has_tls && !self.deferred.contains(&wanted.name);
            add_redirects(draft, chosen.iter().filter(has_tls_now))?;
        }
        draft.undo_unused()
    }
}

/// A site has one certificate, so two would take it from each other for ever.
fn check_shared_names(chosen: &[Wanted], others: &[Wanted]) -> Result<(), Problem> {
    let mut owners = HashMap::new();
    for wanted in others.iter().filter(|wanted| wanted.has_tls) {
        for name in wanted.names() {
            owners.insert(name, &wanted.name);
        }
    }

    for wanted in chosen.iter().filter(|wanted| wanted.has_tls) {
        for name in wanted.names() {
            if let Some(other) = owners.insert(name.clone(), &wanted.name) {
                let what =
                    format!("{name} is also in the certificate {other}, and a site has only one");
                return Err(Problem::new(what)
                    .with_fix("take the name or `web_server` off one of them")
                    .context(&wanted.name));
            }
        }
    }
    Ok(())
}

fn add_routes<'w>(
    draft: &mut Draft,
    certificates: impl IntoIterator<Item = &'w Wanted>,
) -> Result<(), Problem> {
    // One route serves all the certificates of a site.
    let mut routed = HashSet::new();
    round(
        draft,
        certificates,
        Kind::Route,
        |dialect, editor, needs| {
            let layout = editor.layout;
            for site in editor.wanted.sites_without_route(layout, needs).into_keys() {
                if routed.insert(site) {
                    dialect.add_route(editor, &layout.sites[site]);
                }
            }
            for (site, names) in &needs.unreachable {
                dialect.add_plain_site(editor, &layout.sites[*site], names);
            }
            Ok(())
        },
    )
}

fn add_tls(draft: &mut Draft, certificates: &[&Wanted]) -> Result<(), Problem> {
    // The port has a round of its own, since to load Apache's module can open it.
    let first = first_with_new_tls_site(&draft.layout, certificates);
    round(draft, first, Kind::Tls, |dialect, editor, _| {
        dialect.load_tls_module(editor)
    })?;

    let first = first_with_new_tls_site(&draft.layout, certificates);
    round(draft, first, Kind::Tls, |dialect, editor, _| {
        dialect.open_tls_port(editor);
        Ok(())
    })?;

    round(
        draft,
        certificates.iter().copied(),
        Kind::Tls,
        |dialect, editor, needs| {
            secure_plain_sites(dialect, editor, needs)?;
            replace_certificates(dialect, editor, needs)
        },
    )
}

fn first_with_new_tls_site<'w>(layout: &Layout, certificates: &[&'w Wanted]) -> Option<&'w Wanted> {
    certificates.iter().copied().find(|wanted| {
        wanted
            .needs(layout)
            .is_ok_and(|needs| !needs.unsecured.is_empty())
    })
}

fn secure_plain_sites(
    dialect: &dyn Dialect,
    editor: &mut Editor<'_>,
    needs: &Needs<'_>,
) -> Result<(), Problem> {
    let layout = editor.layout;
    for (site, tls) in &needs.unsecured {
        for address in &tls.addresses {
            if layout
                .groups
                .get(address)
                .is_some_and(|group| !group.listen.is_tls)
            {
                let what = format!("{} serves {address} without TLS", layout.server);
                return Err(Problem::new(what).with_fix("move those sites to another port"));
            }
        }
        dialect.add_tls(editor, &layout.sites[*site], &tls.names, &tls.addresses);
    }
    Ok(())
}

/// A site with names that the certificate does not cover is split in two.
fn replace_certificates(
    dialect: &dyn Dialect,
    editor: &mut Editor<'_>,
    needs: &Needs<'_>,
) -> Result<(), Problem> {
    let layout = editor.layout;
    let own_names = editor.wanted.names();
    for (index, names) in editor.wanted.sites_with_other_certificate(layout, needs) {
        let site = &layout.sites[index];
        if site.is_main_server() || covers_site(&own_names, site) {
            dialect.replace_certificate(editor, site);
        } else if let Err(reason) = dialect.split(editor, site, &names) {
            let place = layout.place_of(index);
            let what = format!("the site at {place} also serves other names, and {reason}");
            let fix = format!("give {} a block of its own", names[0]);
            return Err(Problem::new(what).with_fix(fix));
        }
    }
    Ok(())
}

fn covers_site(names: &[Identifier], site: &Site) -> bool {
    let is_covered = |pattern: &Pattern| match pattern.identifier() {
        Some(name) => covers(names, &name),
        // A name such as `_` needs no certificate. An expression may match any name.
        None => pattern.is_exact(),
    };
    site.is_named() && site.names.iter().all(is_covered)
}

fn add_redirects<'w>(
    draft: &mut Draft,
    certificates: impl IntoIterator<Item = &'w Wanted>,
) -> Result<(), Problem> {
    round(
        draft,
        certificates,
        Kind::Redirect,
        |dialect, editor, needs| {
            let layout = editor.layout;
            for (redirect, names) in &needs.redirects {
                dialect.add_redirect(
                    editor,
                    &layout.sites[redirect.site],
                    names,
                    redirect.tls_port,
                );
            }
            Ok(())
        },
    )
}

/// Collects each certificate's edits against the same layout, and then applies them all.
fn round<'w>(
    draft: &mut Draft,
    certificates: impl IntoIterator<Item = &'w Wanted>,
    kind: Kind,
    mut edit: impl FnMut(&dyn Dialect, &mut Editor<'_>, &Needs<'_>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let layout = &draft.layout;
    let dialect: &dyn Dialect = match layout.server {
        WebServer::Nginx => &Nginx,
        WebServer::Apache => &Apache,
    };

    let mut edits = Vec::new();
    for wanted in certificates {
        // A certificate that has no site gets no edit. If it was asked for, that was reported.
        let Ok(needs) = wanted.needs(layout) else {
            continue;
        };
        let mut editor = Editor::new(layout, wanted, kind);
        edit(dialect, &mut editor, &needs).map_err(|problem| problem.context(&wanted.name))?;
        edits.extend(editor.edits);
    }
    draft.apply(&edits)
}
