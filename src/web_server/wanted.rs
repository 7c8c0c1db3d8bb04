//! What a certificate wants of its server's config, and what of that is missing.

use std::collections::BTreeSet;
use std::iter;
use std::path::{Path, PathBuf};

use super::needs::{NamesBySite, Needs, WantedName, names_by_site};
use super::sites::{HTTP_PORT, HTTPS_PORT, Layout, Pattern, Serving, Site};
use crate::config::{Certificate, WebServer, own_webroot};
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki::covers;
use crate::store::files::StateDir;

/// The longest chain of links that is followed. A limit also ends a loop of links.
const LINK_LIMIT: usize = 8;

/// A certificate, as far as its server's config is concerned. Paths are as that spells them.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: CertificateName,
    names: Vec<WantedName>,
    /// Whether the sites are to use it, and not only to answer its challenges.
    pub has_tls: bool,
    /// `None` leaves a redirect as it is.
    pub redirect: Option<bool>,
    pub webroot: PathBuf,
    pub pair: Pair,
    /// That of a certificate for all these names with the other algorithm.
    pub twin: Option<Pair>,
    /// The files that hold the current chain.
    chains: Vec<PathBuf>,
    /// The names that a default site may serve, since they were served before our lines were undone.
    served_before: BTreeSet<Identifier>,
}

/// The files of a certificate and its key.
#[derive(Clone)]
pub(super) struct Pair {
    pub fullchain: PathBuf,
    pub key: PathBuf,
    pub is_rsa: bool,
}

/// The link by which the server's config names the state directory, if it needs one. Neither
/// server can take every character in a path, even in quotes.
pub(super) fn state_link(state_dir: &Path, layout: &Layout) -> Option<PathBuf> {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+@,= ".contains(character);
    if state_dir
        .to_str()
        .is_some_and(|path| path.chars().all(is_plain))
    {
        return None;
    }
    Some(layout.folder.join("certkeeper-state"))
}

impl Wanted {
    pub fn new(certificate: &Certificate, state_dir: &Path, layout: &Layout) -> Self {
        Self::with_link(certificate, state_dir, state_link(state_dir, layout))
    }

    pub fn with_link(certificate: &Certificate, state_dir: &Path, link: Option<PathBuf>) -> Self {
        let spelled = link.unwrap_or_else(|| state_dir.to_owned());
        let current_file = |state: &Path, file: &str| {
            let folder = StateDir::new(state).folder(&certificate.name);
            folder.path().join("current").join(file)
        };

        let fullchain = current_file(&spelled, "fullchain.pem");
        let mut chains = vec![current_file(state_dir, "fullchain.pem"), fullchain.clone()];
        chains.extend(certificate.outputs.iter().map(|output| output.path.clone()));

        let names = certificate.request.names.iter().map(|name| WantedName {
            identifier: name.clone(),
            needs_route: certificate.challenge.route(name).is_some(),
        });
        Self {
            name: certificate.name.clone(),
            names: names.collect(),
            has_tls: !certificate.challenge_only,
            redirect: certificate.redirect,
            webroot: own_webroot(&spelled),
            pair: Pair {
                fullchain,
                key: current_file(&spelled, "privkey.pem"),
                is_rsa: certificate.request.key_type.is_rsa(),
            },
            twin: None,
            chains,
            served_before: BTreeSet::new(),
        }
    }

    /// The same certificate, for a config in which our lines no longer name its names.
    pub fn remembering(&self, needs: &Needs<'_>) -> Self {
        let served = needs.public.iter().map(|(name, _)| name.clone());
        Self {
            served_before: served.collect(),
            ..self.clone()
        }
    }

    pub fn retain_names(&mut self, is_kept: impl Fn(&Identifier) -> bool) {
        self.names.retain(|name| is_kept(&name.identifier));
    }

    /// For files that are not there: no site counts as using them.
    pub fn forget_files(&mut self) {
        self.chains.clear();
    }

    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        iter::once(&self.pair).chain(&self.twin)
    }

    /// Whether it is valid for all these names of a site. One such as `_` needs no certificate.
    pub fn covers_all(&self, names: &[Pattern]) -> bool {
        let own = self.names();
        names.iter().all(|pattern| match pattern.identifier() {
            Some(name) => covers(&own, &name),
            // An expression may match any name.
            None => pattern.is_exact(),
        })
    }

    pub fn names(&self) -> Vec<Identifier> {
        self.names
            .iter()
            .map(|name| name.identifier.clone())
            .collect()
    }

    /// Whether the site names one of our chains, also through links, as after an import.
    pub fn is_used_by(&self, site: &Site) -> bool {
        site.certificates
            .iter()
            .flat_map(|path| {
                iter::successors(Some(path.clone()), |link| link_target(link)).take(LINK_LIMIT)
            })
            .any(|path| self.chains.iter().any(|ours| is_same_file(ours, &path)))
    }

    pub fn needs<'a>(&self, layout: &'a Layout) -> Result<Needs<'a>, Problem> {
        let mut found = Vec::new();
        let mut own_sites = Vec::new();
        for name in self.served_names(layout) {
            let servings = layout.named(&name.identifier)?;
            own_sites.extend(servings.iter().map(|serving| serving.site));
            found.push((name, servings));
        }

        let mut needs = Needs::default();
        for (name, mut servings) in found {
            if servings.is_empty() {
                servings = self.default_sites(layout, &name, &own_sites);
            }
            for serving in layout.named_over_quic(&name.identifier)? {
                needs.over_quic.push((name.identifier.clone(), serving));
            }
            if !servings.is_empty() {
                needs.add(layout, &name, servings);
            } else if name.needs_route {
                return Err(no_site(layout, &name.identifier));
            }
        }

        if needs.secured.is_empty()
            && needs.unsecured.is_empty()
            && let Some(first) = self.names.first()
        {
            return Err(no_site(layout, &first.identifier));
        }
        Ok(needs)
    }

    /// The default sites, if they may serve a name that no site has. Such a name is more likely a
    /// slip than meant for another site's catch-all.
    fn default_sites<'a>(
        &self,
        layout: &'a Layout,
        name: &WantedName,
        own_sites: &[usize],
    ) -> Vec<Serving<'a>> {
        let defaults = [layout.defaults(HTTP_PORT), layout.defaults(HTTPS_PORT)].concat();
        if site_with_unknown_name(layout).is_some() {
            return Vec::new();
        }
        if self.served_before.contains(&name.identifier) && !name.identifier.is_address() {
            return layout.defaults(HTTP_PORT);
        }

        let is_meant = name.identifier.is_address()
            || defaults
                .iter()
                .any(|serving| own_sites.contains(&serving.site))
            || !layout.sites.iter().any(Site::is_named);
        let needs_only_route = name.needs_route && !self.has_tls;

        if is_meant || needs_only_route {
            defaults
        } else {
            Vec::new()
        }
    }

    /// Its own names, and the names of sites that one of its wildcards covers.
    fn served_names(&self, layout: &Layout) -> Vec<WantedName> {
        let mut names = self.names.clone();
        let own = self.names();

        let covered: BTreeSet<_> = own
            .iter()
            .filter(|name| name.is_wildcard())
            .flat_map(|wildcard| layout.names_under(&wildcard.base()))
            .filter(|name| !own.contains(name))
            .cloned()
            .collect();
        for identifier in covered {
            names.push(WantedName {
                identifier,
                needs_route: false,
            });
        }
        names
    }

    fn has_route(&self, layout: &Layout, site: usize) -> bool {
        layout.sites[site].mentions(&self.webroot) && !self.has_broken_route(layout, site)
    }

    /// Whether the site has a route whose module is no longer loaded.
    pub fn has_broken_route(&self, layout: &Layout, site: usize) -> bool {
        let webroot = self.webroot.to_string_lossy();
        let mut conditions = layout.sites[site].node.all("rewritecond");
        conditions.any(|node| node.arg(0).contains(&*webroot)) && !layout.has_mod_rewrite()
    }

    pub fn sites_without_route(&self, layout: &Layout, needs: &Needs<'_>) -> NamesBySite {
        names_by_site(&needs.routed, |site| !self.has_route(layout, site))
    }

    pub fn tls_sites_without_route(&self, layout: &Layout, needs: &Needs<'_>) -> NamesBySite {
        names_by_site(&needs.routed_over_tls, |site| !self.has_route(layout, site))
    }

    pub fn sites_with_other_certificate(&self, layout: &Layout, needs: &Needs<'_>) -> NamesBySite {
        let servings = needs.secured.iter().chain(&needs.over_quic);
        names_by_site(servings, |site| !self.is_used_by(&layout.sites[site]))
    }
}

fn link_target(link: &Path) -> Option<PathBuf> {
    let folder = link.parent()?.canonicalize().ok()?;
    Some(folder.join(link.read_link().ok()?))
}

/// The last two parts are compared as written: `current` is a link, and a path into one revision
/// does not follow a renewal.
fn is_same_file(ours: &Path, other: &Path) -> bool {
    if ours == other {
        return true;
    }

    let mut last_parts = ours.iter().rev().zip(other.iter().rev()).take(2);
    let real_folder = |path: &Path| path.parent()?.parent()?.canonicalize().ok();
    last_parts.all(|(one, other)| one == other)
        && real_folder(ours).is_some_and(|folder| Some(folder) == real_folder(other))
}

/// A site whose name is a variable that we do not know. It may be the site for any name.
fn site_with_unknown_name(layout: &Layout) -> Option<(usize, &Pattern)> {
    layout.sites.iter().enumerate().find_map(|(index, site)| {
        let name = site.names.iter().find(|name| name.text.contains("${"))?;
        Some((index, name))
    })
}

fn no_site(layout: &Layout, name: &Identifier) -> Problem {
    let server = layout.server;
    let directive = match server {
        WebServer::Nginx => "`server_name`",
        WebServer::Apache => "`ServerName` or `ServerAlias`",
    };
    let mut what = format!("{server} has no site for {name}");
    if let Some((site, unknown)) = site_with_unknown_name(layout) {
        what += &format!(
            ", unless it is the one at {}, whose name {} has a variable that certkeeper does not know",
            layout.place_of(site),
            unknown.text
        );
    }
    Problem::new(what).with_fix(format!(
        "add the name to a site's {directive}. `certkeeper sites` lists the sites"
    ))
}
