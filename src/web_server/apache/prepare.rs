//! What Apache needs outside its sites, before a round of edits: modules, and port 443.

use std::collections::BTreeSet;

use super::modules::{self, Module, Position};
use super::port_80::redirects_challenges;
use super::sites::listened;
use crate::config::WebServer;
use crate::model::Problem;
use crate::web_server::draft::Draft;
use crate::web_server::editor::{Editor, Job};
use crate::web_server::marks::Kind;
use crate::web_server::needs::NewTlsSite;
use crate::web_server::sites::{ANY, Address, HTTP_PORT, HTTPS_PORT, Layout, Site};
use crate::web_server::sockets;
use crate::web_server::tree::stored;

pub(super) fn prepare(draft: &mut Draft, kind: Kind, jobs: &[Job]) -> Result<(), Problem> {
    let Some(job) = jobs.first() else {
        return Ok(());
    };
    let load_rewrite = |editor: &mut Editor<'_>| modules::load_if_harmless(editor, Module::Rewrite);

    match kind {
        Kind::Route
            if jobs
                .iter()
                .any(|job| route_needs_rewrite(&draft.layout, job)) =>
        {
            edit(draft, job, kind, load_rewrite)
        }
        Kind::Route => Ok(()),
        Kind::Redirect => edit(draft, job, kind, load_rewrite),
        Kind::Tls => prepare_tls(draft, job, jobs),
    }
}

/// Otherwise a redirect of the operator's would have to be changed.
fn route_needs_rewrite(layout: &Layout, job: &Job) -> bool {
    let Ok(needs) = job.wanted.needs(layout) else {
        return false;
    };
    let mut sites = job.wanted.sites_without_route(layout, &needs);
    sites.extend(job.wanted.tls_sites_without_route(layout, &needs));
    sites
        .keys()
        .any(|site| redirects_challenges(&layout.sites[*site]))
}

/// Each step has a round of its own, since to load mod_ssl can open the port, and wake sites.
fn prepare_tls(draft: &mut Draft, job: &Job, jobs: &[Job]) -> Result<(), Problem> {
    if new_sites(&draft.layout, jobs).is_empty() {
        return Ok(());
    }

    let any_address = Address::new(ANY, HTTPS_PORT);
    let position = match sockets::other_holder(WebServer::Apache, &any_address) {
        Some(_) => Position::BeforeSites,
        None => Position::WithOthers,
    };
    edit(draft, job, Kind::Tls, |editor| {
        modules::load_ssl(editor, position);
    })?;

    edit(draft, job, Kind::Tls, |editor| {
        let layout = editor.layout;
        let sites = new_sites(layout, jobs);
        open_port(editor, &sites, position);

        if sites
            .iter()
            .any(|(job, _, _)| job.earlier.allows("Protocols h2"))
        {
            modules::load_if_harmless(editor, Module::Http2);
        }
        if sites
            .iter()
            .any(|(job, site, tls)| would_become_default(layout, job, site, tls))
        {
            modules::load_if_harmless(editor, Module::Macro);
        }
    })
}

/// Whether a copy right after the site would take the place of another address's default site.
pub(super) fn would_become_default(
    layout: &Layout,
    job: &Job,
    site: &Site,
    tls: &NewTlsSite,
) -> bool {
    let mut addresses = tls.addresses.iter();
    addresses.any(|address| {
        let group = layout.groups.get(address);
        !job.earlier.default_at.contains(address)
            && group.is_some_and(|group| layout.precedes_default(site, group))
    })
}

fn new_sites<'a>(layout: &'a Layout, jobs: &'a [Job]) -> Vec<(&'a Job, &'a Site, NewTlsSite)> {
    let mut sites = Vec::new();
    for job in jobs {
        let unsecured = job.wanted.needs(layout).map(|needs| needs.unsecured);
        for (site, tls) in unsecured.unwrap_or_default() {
            sites.push((job, &layout.sites[site], tls));
        }
    }
    sites
}

/// Port 443 is opened where port 80 is. Beside another program, it is only opened for the sites.
fn open_port(editor: &mut Editor<'_>, sites: &[(&Job, &Site, NewTlsSite)], position: Position) {
    let listened = listened(&editor.layout.root);
    let on_port = |port: u16| listened.iter().filter(move |address| address.port == port);
    let has_any_address = |port: u16| on_port(port).any(Address::is_wildcard);
    if has_any_address(HTTPS_PORT) {
        return;
    }

    let mut missing = BTreeSet::new();
    for address in sites.iter().flat_map(|(_, _, tls)| &tls.addresses) {
        let is_alone = position == Position::BeforeSites || on_port(HTTPS_PORT).next().is_some();
        if !address.is_wildcard() && (is_alone || !has_any_address(HTTP_PORT)) {
            missing.insert(address.clone());
        } else if on_port(HTTPS_PORT).next().is_some() {
            // The operator has chosen the addresses.
        } else if has_any_address(HTTP_PORT) || on_port(HTTP_PORT).next().is_none() {
            missing.insert(Address::new(ANY, HTTPS_PORT));
        } else {
            missing.extend(on_port(HTTP_PORT).map(|plain| plain.with_port(HTTPS_PORT)));
        }
    }
    missing.retain(|address| !listened.contains(address));

    let line = |address: &Address| {
        stored(&format!(
            "Listen {}",
            address.to_string().trim_start_matches("*:")
        ))
    };
    let lines: Vec<_> = missing.iter().map(line).collect();
    if !lines.is_empty() {
        editor.shared(|editor| editor.at_end_of_main_file(lines));
    }
}

fn edit(
    draft: &mut Draft,
    job: &Job,
    kind: Kind,
    make: impl FnOnce(&mut Editor<'_>),
) -> Result<(), Problem> {
    let mut editor = Editor::new(&draft.layout, job, kind);
    make(&mut editor);
    let edits = editor.finish()?;
    draft.apply(&edits)
}
