//! What a certificate wants of its server's config, and what of that is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::path::{Path, PathBuf};

use super::sites::{ANY, ANY_IPV6, Address, HTTP_PORT, HTTPS_PORT, Layout, Serving, Site};
use crate::config::{Certificate, WebServer, own_webroot};
use crate::model::{CertificateName, Identifier, Problem};
use crate::store::files::StateDir;

/// The longest chain of links that is followed. A limit also ends a loop of links.
const LINK_LIMIT: usize = 8;

/// Names, by the index of their site in the layout.
pub(super) type NamesBySite = BTreeMap<usize, Vec<Identifier>>;

/// A certificate, as far as its server's config is concerned.
pub(super) struct Wanted {
    pub name: CertificateName,
    names: Vec<WantedName>,
    /// Whether the sites are to use it, and not only to answer its challenges.
    pub has_tls: bool,
    /// These three paths are as the server's config spells them.
    pub webroot: PathBuf,
    pub fullchain: PathBuf,
    pub key: PathBuf,
    /// The files that hold the current chain.
    chains: Vec<PathBuf>,
}

#[derive(Clone)]
struct WantedName {
    identifier: Identifier,
    /// Whether the server has to answer its challenge.
    needs_route: bool,
}

/// Where a certificate's names are served, and where they should be.
#[derive(Default)]
pub(super) struct Needs<'a> {
    /// Where each name's challenge arrives.
    pub routed: Vec<(Identifier, Serving<'a>)>,
    /// The names that nothing serves without TLS, by a site that serves them with it.
    pub unreachable: NamesBySite,
    /// Where each name is served over TLS.
    pub secured: Vec<(Identifier, Serving<'a>)>,
    /// The names that have no TLS, by their plain site.
    pub unsecured: BTreeMap<usize, NewTlsSite>,
    pub redirects: BTreeMap<Redirect, Vec<Identifier>>,
}

#[derive(Default)]
pub(super) struct NewTlsSite {
    pub names: Vec<Identifier>,
    pub addresses: Vec<Address>,
}

/// A plain site, and the port that it should redirect to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Redirect {
    pub site: usize,
    pub tls_port: u16,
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
        let spelled = state_link(state_dir, layout).unwrap_or_else(|| state_dir.to_owned());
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
            webroot: own_webroot(&spelled),
            fullchain,
            key: current_file(&spelled, "privkey.pem"),
            chains,
        }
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
            if !servings.is_empty() {
                needs.add(layout, &name, servings);
            } else if name.needs_route {
                return Err(no_site(layout.server, &name.identifier));
            }
        }

        if needs.secured.is_empty()
            && needs.unsecured.is_empty()
            && let Some(first) = self.names.first()
        {
            return Err(no_site(layout.server, &first.identifier));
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
        let is_meant = matches!(name.identifier, Identifier::Ip(_))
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

    pub fn sites_without_route(&self, layout: &Layout, needs: &Needs<'_>) -> NamesBySite {
        names_by_site(&needs.routed, |site| {
            !layout.sites[site].mentions(&self.webroot)
        })
    }

    pub fn sites_with_other_certificate(&self, layout: &Layout, needs: &Needs<'_>) -> NamesBySite {
        names_by_site(&needs.secured, |site| !self.is_used_by(&layout.sites[site]))
    }
}

impl<'a> Needs<'a> {
    fn add(&mut self, layout: &'a Layout, wanted: &WantedName, servings: Vec<Serving<'a>>) {
        let name = &wanted.identifier;
        let (tls, plain): (Vec<_>, Vec<_>) = servings
            .into_iter()
            .partition(|serving| serving.group.listen.is_tls);
        let mut on_port_80 = plain.clone();
        on_port_80.retain(|serving| serving.group.listen.address.port == HTTP_PORT);
        let defaults = if on_port_80.is_empty() {
            layout.defaults(HTTP_PORT)
        } else {
            Vec::new()
        };

        if wanted.needs_route {
            for serving in plain.iter().chain(&defaults) {
                self.routed.push((name.clone(), *serving));
            }
            if plain.is_empty()
                && defaults.is_empty()
                && let Some(first) = tls.first()
            {
                self.unreachable
                    .entry(first.site)
                    .or_default()
                    .push(name.clone());
            }
        }

        // The plain sites that the name's visitors reach.
        let public = [on_port_80, plain, defaults]
            .into_iter()
            .find(|servings| !servings.is_empty())
            .unwrap_or_default();
        let tls_port = redirect_port(&tls);
        for serving in &public {
            let redirect = Redirect {
                site: serving.site,
                tls_port,
            };
            push_new(self.redirects.entry(redirect).or_default(), name);
        }

        if tls.is_empty() {
            self.add_unsecured(layout, name, &public);
        }
        self.secured
            .extend(tls.into_iter().map(|serving| (name.clone(), serving)));
    }

    /// Each TLS address goes to the first plain site that leads to it.
    fn add_unsecured(&mut self, layout: &Layout, name: &Identifier, plain: &[Serving<'_>]) {
        let mut taken = BTreeSet::new();
        for serving in plain {
            for address in tls_addresses(layout, &serving.group.listen.address) {
                if taken.insert(address.clone()) {
                    let site = self.unsecured.entry(serving.site).or_default();
                    push_new(&mut site.names, name);
                    push_new(&mut site.addresses, &address);
                }
            }
        }
    }
}

/// Port 443, unless the name has TLS only on other ports.
fn redirect_port(tls: &[Serving<'_>]) -> u16 {
    let port = |serving: &Serving<'_>| serving.group.listen.address.port;
    if tls.iter().any(|serving| port(serving) == HTTPS_PORT) {
        return HTTPS_PORT;
    }
    tls.first().map_or(HTTPS_PORT, port)
}

/// Where the names of a plain address get TLS. A new address never takes connections away from the
/// sites of another.
fn tls_addresses(layout: &Layout, plain: &Address) -> BTreeSet<Address> {
    let exists = |address: &Address| layout.groups.contains_key(address);

    let same_host = plain.with_port(HTTPS_PORT);
    let any_host = if plain.is_ipv6() { ANY_IPV6 } else { ANY };
    let mut candidates = vec![same_host.clone(), Address::new(any_host, HTTPS_PORT)];
    if layout.server == WebServer::Apache {
        // Apache's `*` is for IPv6 too.
        candidates.push(Address::new(ANY, HTTPS_PORT));
    }
    let mut addresses = BTreeSet::from([candidates.into_iter().find(exists).unwrap_or(same_host)]);

    // A wildcard also serves the hosts that have sites of their own only on port 443.
    if plain.is_wildcard() {
        for other in layout.groups.keys() {
            if other.port == HTTPS_PORT
                && other.is_ipv6() == plain.is_ipv6()
                && !exists(&other.with_port(plain.port))
            {
                addresses.insert(other.clone());
            }
        }
    }
    addresses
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

fn names_by_site(
    servings: &[(Identifier, Serving<'_>)],
    is_included: impl Fn(usize) -> bool,
) -> NamesBySite {
    let mut sites = NamesBySite::new();
    for (name, serving) in servings {
        if is_included(serving.site) {
            push_new(sites.entry(serving.site).or_default(), name);
        }
    }
    sites
}

fn push_new<T: Clone + PartialEq>(items: &mut Vec<T>, item: &T) {
    if !items.contains(item) {
        items.push(item.clone());
    }
}

fn no_site(server: WebServer, name: &Identifier) -> Problem {
    let directive = match server {
        WebServer::Nginx => "`server_name`",
        WebServer::Apache => "`ServerName` or `ServerAlias`",
    };
    Problem::new(format!("{server} has no site for {name}")).with_fix(format!(
        "add the name to a site's {directive}. `certkeeper sites` lists the sites"
    ))
}
