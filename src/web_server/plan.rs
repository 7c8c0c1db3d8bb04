//! The rounds of edits that attach certificates. Each adds only what is missing, so a second run changes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Options;
use super::apache::Apache;
use super::draft::Draft;
use super::editor::{Dialect, Editor};
use super::marks::{Edit, Kind};
use super::nginx::Nginx;
use super::sites::{Layout, Site};
use super::wanted::{Needs, Wanted};
use crate::config::WebServer;
use crate::model::Problem;
use crate::pki::covers;

/// Whether the certificate's files may take the place of those that a site has, or be given to a site without TLS.
pub(super) type IsReady<'a> = &'a dyn Fn(&Wanted, Option<&Site>) -> bool;

/// Returns the certificates whose TLS lines have to wait. `others` are attached already, and keep their routes.
pub(super) fn attach<'w>(
    draft: &mut Draft,
    (chosen, others): (&'w [Wanted], &[Wanted]),
    options: Options,
    is_ready: IsReady<'_>,
) -> Result<Vec<&'w Wanted>, Vec<String>> {
    let (mut unrouted, mut unsecured, mut deferred) = (HashSet::new(), Vec::new(), Vec::new());
    let (layout, mut problems) = (&draft.layout, Vec::new());
    for wanted in chosen {
        let needs = match wanted.needs(layout) {
            Ok(needs) => needs,
            Err(error) => {
                problems.push(format!("{}: {error}", wanted.name));
                continue;
            }
        };
        if !needs.unreachable.is_empty() || !wanted.unrouted(layout, &needs).is_empty() {
            unrouted.insert(wanted.name.as_str());
        }
        let astray = wanted.astray(layout, &needs);
        if wanted.has_tls
            && !options.route_only
            && !(astray.is_empty() && needs.unsecured.is_empty())
        {
            let is_ready = is_ready(wanted, None)
                && astray
                    .keys()
                    .all(|it| is_ready(wanted, Some(&layout.sites[*it])));
            if is_ready {
                &mut unsecured
            } else {
                &mut deferred
            }
            .push(wanted);
        }
    }
    problems.extend(shared_name(chosen, others).filter(|_| !options.route_only));
    if !problems.is_empty() {
        return Err(problems);
    }
    let redone: HashSet<_> = unsecured
        .iter()
        .map(|wanted| wanted.name.as_str())
        .collect();
    let mut edit = || {
        draft.undo(|mark| match mark.kind {
            Kind::Route => unrouted.contains(mark.owner.as_str()),
            Kind::Tls => redone.contains(mark.owner.as_str()),
            Kind::Redirect => false,
        })?;
        add_routes(draft, chosen.iter().chain(others))?;
        add_tls(draft, &unsecured)?;
        let is_secured =
            |wanted: &&Wanted| wanted.has_tls && !deferred.iter().any(|it| it.name == wanted.name);
        add_redirects(
            draft,
            chosen
                .iter()
                .filter(is_secured)
                .filter(|_| options.redirect),
        )?;
        draft.undo_unused()
    };
    edit().map_err(|error| vec![error.to_string()])?;
    Ok(deferred)
}

/// `others` may have relied on a route of one of the `owners`.
pub(super) fn detach(
    draft: &mut Draft,
    owners: &BTreeSet<String>,
    others: &[Wanted],
) -> Result<(), Problem> {
    let is_routed = |wanted: &&Wanted| {
        wanted
            .needs(&draft.layout)
            .is_ok_and(|it| wanted.unrouted(&draft.layout, &it).is_empty())
    };
    let routed: Vec<_> = others.iter().filter(is_routed).collect();
    draft.undo(|mark| owners.contains(&mark.owner))?;
    add_routes(draft, routed.into_iter())?;
    draft.undo_unused()
}

/// A site has one certificate, so two would take it from each other for ever.
fn shared_name(chosen: &[Wanted], others: &[Wanted]) -> Option<String> {
    let mut owners = HashMap::new();
    for (wanted, is_chosen) in others
        .iter()
        .map(|it| (it, false))
        .chain(chosen.iter().map(|it| (it, true)))
    {
        for name in wanted.names().into_iter().filter(|_| wanted.has_tls) {
            if let Some(other) = owners
                .insert(name.clone(), &wanted.name)
                .filter(|_| is_chosen)
            {
                return Some(format!(
                    "{}: {name} is also in the certificate {other}, and a site has only one; take the name or \
                     `web_server` off one of them",
                    wanted.name
                ));
            }
        }
    }
    None
}

fn add_routes<'w>(draft: &mut Draft, all: impl Iterator<Item = &'w Wanted>) -> Result<(), Problem> {
    let mut done = HashSet::new();
    let edits = round(&draft.layout, all, Kind::Route, |dialect, editor, needs| {
        let layout = editor.layout;
        for site in editor
            .wanted
            .unrouted(layout, needs)
            .into_keys()
            .filter(|site| done.insert(*site))
        {
            dialect.route(editor, &layout.sites[site]);
        }
        needs
            .unreachable
            .iter()
            .for_each(|(site, names)| dialect.plain_site(editor, &layout.sites[*site], names));
        Ok(())
    })?;
    draft.apply(edits)
}

fn add_tls(draft: &mut Draft, all: &[&Wanted]) -> Result<(), Problem> {
    // Loading Apache's module can open the port, and so it takes two rounds.
    for _ in 0..2 {
        let is_new = |wanted: &&Wanted| {
            wanted
                .needs(&draft.layout)
                .is_ok_and(|needs| !needs.unsecured.is_empty())
        };
        let first = all.iter().copied().find(is_new).into_iter();
        let edits = round(&draft.layout, first, Kind::Tls, |dialect, editor, _| {
            dialect.enable_tls(editor)
        })?;
        draft.apply(edits)?;
    }
    let edits = round(
        &draft.layout,
        all.iter().copied(),
        Kind::Tls,
        |dialect, editor, needs| {
            let (layout, own_names) = (editor.layout, editor.wanted.names());
            for (site, (names, addresses)) in &needs.unsecured {
                if let Some(plain) = addresses
                    .iter()
                    .find(|it| layout.groups.get(it).is_some_and(|it| !it.listen.is_tls))
                {
                    return Err(Problem::from(format!(
                        "{} serves {plain} without TLS; move those sites to another port",
                        layout.server
                    )));
                }
                dialect.add_tls(editor, &layout.sites[*site], names, addresses);
            }
            for (site, names) in editor.wanted.astray(layout, needs) {
                let site = &layout.sites[site];
                let is_covered = |name: &super::sites::Pattern| {
                    name.identifier()
                        .map_or(name.is_exact(), |it| covers(&own_names, &it))
                };
                if site.node.body.is_none()
                    || (site.is_named() && site.names.iter().all(is_covered))
                {
                    dialect.repoint(editor, site);
                } else if let Err(why) = dialect.split(editor, site, &names) {
                    let place = layout.files.place_of(&site.node);
                    return Err(Problem::from(format!(
                        "the site at {place} also serves other names, and {why}; give {} a block of its own",
                        names[0]
                    )));
                }
            }
            Ok(())
        },
    )?;
    draft.apply(edits)
}

fn add_redirects<'w>(
    draft: &mut Draft,
    all: impl Iterator<Item = &'w Wanted>,
) -> Result<(), Problem> {
    let edits = round(
        &draft.layout,
        all,
        Kind::Redirect,
        |dialect, editor, needs| {
            let layout = editor.layout;
            needs
                .redirects
                .iter()
                .try_for_each(|((site, port), names)| {
                    dialect.redirect(editor, &layout.sites[*site], names, *port)
                })
        },
    )?;
    draft.apply(edits)
}

/// A certificate that has no site gets no edit. That was reported, if it was asked for.
fn round<'w>(
    layout: &Layout,
    all: impl Iterator<Item = &'w Wanted>,
    kind: Kind,
    mut edit: impl FnMut(&dyn Dialect, &mut Editor<'_>, &Needs<'_>) -> Result<(), Problem>,
) -> Result<Vec<Edit>, Problem> {
    let dialect: &dyn Dialect = if layout.server == WebServer::Nginx {
        &Nginx
    } else {
        &Apache
    };
    let mut edits = Vec::new();
    for wanted in all {
        let (mut editor, Ok(needs)) = (Editor::new(layout, wanted, kind), wanted.needs(layout))
        else {
            continue;
        };
        edit(dialect, &mut editor, &needs).map_err(|error| format!("{}: {error}", wanted.name))?;
        edits.extend(editor.edits);
    }
    Ok(edits)
}
