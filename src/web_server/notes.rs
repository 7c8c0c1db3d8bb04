//! Where the sites have moved on from a certificate, with the command that catches up.

use super::copy::{has_outdated_lines, lacks_ipv6};
use super::editor::{redirects_to_https, spaced};
use super::inspect::leaf_at;
use super::needs::Needs;
use super::plan::redirects_in;
use super::sites::{Layout, Pattern};
use super::wanted::Wanted;
use crate::model::{Identifier, Problem, text};
use crate::pki::covers;

/// How many of a site's names a message lists.
pub(super) const NAMES_SHOWN: usize = 3;

pub(super) fn of(layout: &Layout, wanted: &Wanted, needs: &Needs<'_>) -> Vec<Problem> {
    let sites = needs.sites().into_iter();
    sites
        .flat_map(|site| of_site(layout, wanted, needs, site))
        .collect()
}

pub(super) fn of_site(
    layout: &Layout,
    wanted: &Wanted,
    needs: &Needs<'_>,
    site: usize,
) -> Vec<Problem> {
    let mut notes = Vec::new();
    if !wanted.has_tls {
        return notes;
    }

    let attach = format!("certkeeper attach {}", wanted.name);
    let mut note = |fault: &str, command: &str| {
        let what = format!(
            "the {} site at {} {fault}",
            layout.server,
            layout.place_of(site)
        );
        notes.push(Problem::new(what).with_fix(format!("run: {command}")));
    };

    let lacking = lacking_names(layout, wanted, site);
    if !lacking.is_empty() {
        let names = text::some_of(&lacking, NAMES_SHOWN);
        let command = expand_command(wanted.name.as_str(), &lacking);
        note(
            &format!("has {names}, which the certificate lacks"),
            &command,
        );
    }
    if wanted.is_used_by(&layout.sites[site]) && has_outdated_lines(layout, site) {
        note(outdated_fault(layout, site), &attach);
    }

    let should_redirect = wanted.redirect == Some(true)
        && needs.unsecured.is_empty()
        && needs.redirects.keys().any(|redirect| redirect.site == site);
    if should_redirect
        && redirects_in(layout, site, wanted.name.as_str()).is_empty()
        && !redirects_to_https(layout, &layout.sites[site])
    {
        note("does not redirect to HTTPS", &attach);
    }
    notes
}

fn outdated_fault(layout: &Layout, site: usize) -> &'static str {
    if layout.is_copy(site) {
        "is certkeeper's copy of a site that has changed since it was copied"
    } else if lacks_ipv6(layout, site) {
        "listens on [::]:80, but has HTTPS only over IPv4"
    } else {
        "has the lines of an include that has changed since it was copied"
    }
}

pub(super) fn expand_command(certificate: &str, names: &[Identifier]) -> String {
    format!("certkeeper add {certificate} {} --expand", spaced(names))
}

/// A TLS site's names that get this certificate although it is not for them, or a plain site's that
/// have no TLS at all. A wildcard needs DNS, and so is left to the operator.
fn lacking_names(layout: &Layout, wanted: &Wanted, index: usize) -> Vec<Identifier> {
    let site = &layout.sites[index];
    let own = wanted.names();
    let is_used = wanted.is_used_by(site) && site.has_tls();
    let has_own_name = site.identifiers().iter().any(|name| covers(&own, name));
    if !is_used && (site.has_tls() || !has_own_name) {
        return Vec::new();
    }

    let names = layout.names_left_to(site);
    let mut names: Vec<_> = names.iter().filter_map(Pattern::identifier).collect();
    names.retain(|name| {
        is_domain(name) && !covers(&own, name) && (is_used || !layout.has_tls_for(name))
    });
    names
}

/// Whether HTTP can prove it, and most CAs will certify it.
pub(super) fn is_domain(name: &Identifier) -> bool {
    !name.is_wildcard() && !name.is_address()
}

/// If a site keeps a certificate of another's beside ours: which, and the key type to replace it.
pub(super) fn kept_pair(layout: &Layout, wanted: &Wanted, needs: &Needs<'_>) -> Option<Problem> {
    let sites = needs.sites().into_iter().map(|site| &layout.sites[site]);
    let mut paths = sites
        .filter(|site| wanted.is_used_by(site))
        .flat_map(|site| &site.certificates);
    let (path, key_type) = paths.find_map(|path| {
        let key_type = leaf_at(path)?.key_type?;
        let is_other =
            key_type.is_rsa() != wanted.pair.is_rsa && !path.ends_with("current/fullchain.pem");
        is_other.then_some((path, key_type))
    })?;

    let suffix = if key_type.is_rsa() { "rsa" } else { "ecdsa" };
    let what = format!(
        "the site keeps {}, which certkeeper does not renew",
        text::path(path)
    );
    Some(Problem::new(what).with_fix(format!(
        "to replace it, run: certkeeper add {}-{suffix} {} --{} --key-type {}",
        wanted.name,
        spaced(wanted.names()),
        layout.server.name(),
        key_type.name()
    )))
}
