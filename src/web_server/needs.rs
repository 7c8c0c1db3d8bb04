//! Where a certificate's names are served, and where they should be.

pub(super) mod guard;

use std::collections::{BTreeMap, BTreeSet};

use super::sites::{ANY, ANY_IPV6, Address, HTTP_PORT, HTTPS_PORT, Layout, Serving};
use super::sockets;
use crate::config::WebServer;
use crate::model::Identifier;

/// Names, by the index of their site in the layout.
pub(super) type NamesBySite = BTreeMap<usize, Vec<Identifier>>;

#[derive(Clone)]
pub(super) struct WantedName {
    pub identifier: Identifier,
    /// Whether the server has to answer its challenge.
    pub needs_route: bool,
}

#[derive(Default)]
pub(super) struct Needs<'a> {
    /// Where each name's challenge arrives.
    pub routed: Vec<(Identifier, Serving<'a>)>,
    /// Where it arrives after a redirect to HTTPS, as a CDN makes one.
    pub routed_over_tls: Vec<(Identifier, Serving<'a>)>,
    /// The names that nothing serves without TLS, by a site that serves them with it.
    pub unreachable: NamesBySite,
    /// The plain sites that each name's visitors reach.
    pub public: Vec<(Identifier, Serving<'a>)>,
    /// Those, and all other sites that serve it without TLS.
    plain: Vec<(Identifier, Serving<'a>)>,
    /// Where each name is served over TLS.
    pub secured: Vec<(Identifier, Serving<'a>)>,
    pub over_quic: Vec<(Identifier, Serving<'a>)>,
    /// The names that have no TLS, by their plain site.
    pub unsecured: BTreeMap<usize, NewTlsSite>,
    pub redirects: BTreeMap<Redirect, Vec<Identifier>>,
    /// The names whose TLS port no visitor can reach.
    pub unredirected: Vec<Identifier>,
}

#[derive(Default)]
pub(super) struct NewTlsSite {
    pub names: Vec<Identifier>,
    pub addresses: Vec<Address>,
    /// Where these names are served without TLS.
    plain_addresses: Vec<Address>,
}

/// A port of a plain site, and the port that it should redirect to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Redirect {
    pub site: usize,
    pub plain_port: u16,
    pub tls_port: u16,
}

impl<'a> Needs<'a> {
    /// Each name at each of its TCP addresses.
    pub fn servings(&self) -> impl Iterator<Item = &(Identifier, Serving<'a>)> {
        self.plain.iter().chain(&self.secured)
    }

    /// All sites that serve one of the names.
    pub fn sites(&self) -> BTreeSet<usize> {
        let servings = self.servings().chain(&self.over_quic);
        servings.map(|(_, serving)| serving.site).collect()
    }

    pub fn add(&mut self, layout: &'a Layout, wanted: &WantedName, servings: Vec<Serving<'a>>) {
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
            for serving in &tls {
                self.routed_over_tls.push((name.clone(), *serving));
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

        for serving in plain.iter().chain(&defaults) {
            self.plain.push((name.clone(), *serving));
        }
        let public = [on_port_80, plain, defaults]
            .into_iter()
            .find(|servings| !servings.is_empty())
            .unwrap_or_default();
        for serving in &public {
            self.public.push((name.clone(), *serving));
            self.add_redirect(layout, name, serving, &tls);
        }

        if tls.is_empty() {
            self.add_unsecured(layout, name, &public);
        }
        self.secured
            .extend(tls.into_iter().map(|serving| (name.clone(), serving)));
    }

    fn add_redirect(
        &mut self,
        layout: &Layout,
        name: &Identifier,
        plain: &Serving<'_>,
        tls: &[Serving<'_>],
    ) {
        let address = &plain.group.listen.address;
        let Some(tls_port) = redirect_port(layout, address, tls) else {
            push_new(&mut self.unredirected, name);
            return;
        };

        if tls_port == HTTPS_PORT && layout.owner_of_plain_site(plain.site).is_some() {
            // That block does nothing but redirect.
            return;
        }

        let redirect = Redirect {
            site: plain.site,
            plain_port: address.port,
            tls_port,
        };
        push_new(self.redirects.entry(redirect).or_default(), name);
    }

    /// Each TLS address goes to the first plain site that leads to it.
    fn add_unsecured(&mut self, layout: &Layout, name: &Identifier, plain: &[Serving<'_>]) {
        let mut takers = BTreeMap::new();
        for serving in plain {
            let plain_address = &serving.group.listen.address;
            for address in tls_addresses(layout, plain_address) {
                let taker = *takers.entry(address.clone()).or_insert(serving.site);
                if taker == serving.site {
                    let site = self.unsecured.entry(serving.site).or_default();
                    push_new(&mut site.names, name);
                    push_new(&mut site.addresses, &address);
                    push_new(&mut site.plain_addresses, plain_address);
                }
            }
        }
    }
}

/// Port 443, unless the name has TLS only on other ports. One on loopback is for a proxy on this
/// host, and not for the visitors of `plain`.
fn redirect_port(layout: &Layout, plain: &Address, tls: &[Serving<'_>]) -> Option<u16> {
    let addresses = || tls.iter().map(|serving| &serving.group.listen.address);
    if tls.is_empty() || addresses().any(|address| address.port == HTTPS_PORT) {
        return Some(HTTPS_PORT);
    }

    let is_reachable = |address: &&Address| !address.is_loopback() || plain.is_loopback();
    if let Some(address) = addresses().find(is_reachable) {
        return Some(address.port);
    }
    let proxies = sockets::of_proxies(layout);
    let has_proxy = proxies.iter().any(|proxy| proxy.address.port == HTTPS_PORT);
    has_proxy.then_some(HTTPS_PORT)
}

/// Where the names of a plain address get TLS. A new address never takes connections away from the
/// sites of another. So a site may get a wider address than it has, and then needs a [`guard`].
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
                && (other.is_wildcard() || guard::is_served_at(layout, plain, other))
            {
                addresses.insert(other.clone());
            }
        }
    }
    addresses
}

pub(super) fn names_by_site<'a, 'b: 'a>(
    servings: impl IntoIterator<Item = &'a (Identifier, Serving<'b>)>,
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
