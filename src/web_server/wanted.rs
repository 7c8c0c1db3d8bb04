//! What a certificate wants of its server's config, and what of that is missing. It only decides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::sites::{ANY, ANY_IPV6, Address, Layout, Serving, Site};
use crate::config::{Certificate, WebServer, own_webroot};
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki::covers;
use crate::store::files::StateDir;

pub(super) struct Wanted {
    pub name: CertificateName,
    /// Each with whether the server has to answer its challenge.
    names: Vec<(Identifier, bool)>,
    pub has_tls: bool,
    /// As the server's config spells them.
    pub webroot: PathBuf,
    pub fullchain: PathBuf,
    pub key: PathBuf,
    /// The files that hold the current chain.
    chains: Vec<PathBuf>,
}

/// Sites go by their index in the layout.
#[derive(Default)]
pub(super) struct Needs<'a> {
    /// Where each name's challenge arrives.
    pub routed: Vec<(Identifier, Serving<'a>)>,
    /// The names that nothing serves without TLS, and a site that serves them with it.
    pub unreachable: BTreeMap<usize, Vec<Identifier>>,
    pub secured: Vec<(Identifier, Serving<'a>)>,
    /// The plain sites of the names that have no TLS.
    pub unsecured: BTreeMap<usize, (Vec<Identifier>, Vec<Address>)>,
    /// The sites that should redirect each name, and the port to redirect to.
    pub redirects: BTreeMap<(usize, u16), Vec<Identifier>>,
}

/// Neither server can take every character in a path, even in quotes. Such a state directory is named by a link.
pub(super) fn link_to(state_dir: &Path, layout: &Layout) -> Option<PathBuf> {
    let is_plain = |it: char| it.is_alphanumeric() || "/._-+@,= ".contains(it);
    (!state_dir
        .to_str()
        .is_some_and(|path| path.chars().all(is_plain)))
    .then(|| layout.folder.join("certkeeper-state"))
}

impl Wanted {
    pub fn new(certificate: &Certificate, state_dir: &Path, layout: &Layout) -> Self {
        let spelled = link_to(state_dir, layout).unwrap_or(state_dir.to_owned());
        let current = |state: &Path| {
            StateDir::new(state)
                .folder(&certificate.name)
                .path()
                .join("current")
        };
        let outputs = certificate.outputs.iter().map(|output| output.path.clone());
        let names = certificate.request.names.iter();
        Self {
            name: certificate.name.clone(),
            names: names
                .map(|name| (name.clone(), certificate.challenge.route(name).is_some()))
                .collect(),
            has_tls: !certificate.challenge_only,
            webroot: own_webroot(&spelled),
            fullchain: current(&spelled).join("fullchain.pem"),
            key: current(&spelled).join("privkey.pem"),
            chains: [state_dir, &spelled]
                .map(|it| current(it).join("fullchain.pem"))
                .into_iter()
                .chain(outputs)
                .collect(),
        }
    }

    pub fn names(&self) -> Vec<Identifier> {
        self.names.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Also through links, as after an import.
    pub fn is_used_by(&self, site: &Site) -> bool {
        let leads_to_ours = |path: &PathBuf| {
            let next = |link: &PathBuf| {
                Some(
                    link.parent()?
                        .canonicalize()
                        .ok()?
                        .join(link.read_link().ok()?),
                )
            };
            let is_ours = |path: PathBuf| {
                let folder = |path: &Path| path.parent()?.parent()?.canonicalize().ok();
                let is_same = |ours: &PathBuf| {
                    let mut tails = ours.iter().rev().zip(path.iter().rev()).take(2);
                    *ours == path
                        || tails.all(|(a, b)| a == b)
                            && folder(ours).is_some_and(|it| Some(it) == folder(&path))
                };
                self.chains.iter().any(is_same)
            };
            std::iter::successors(Some(path.clone()), next)
                .take(8)
                .any(is_ours)
        };
        site.certificates.iter().any(leads_to_ours)
    }

    pub fn needs<'a>(&self, layout: &'a Layout) -> Result<Needs<'a>, Problem> {
        let mut found = Vec::new();
        for (name, is_routed) in self.served_names(layout) {
            found.push((layout.named(&name)?, name, is_routed));
        }
        let own_sites: Vec<_> = found
            .iter()
            .flat_map(|(named, ..)| named)
            .map(|serving| serving.site)
            .collect();
        let mut needs = Needs::default();
        for (mut named, name, is_routed) in found {
            let is_named = !named.is_empty();
            if !is_named {
                named = [layout.defaults(80), layout.defaults(443)].concat();
            }
            // A name that no site has is more likely a slip than meant for another site's catch-all.
            let is_meant = is_named
                || matches!(name, Identifier::Ip(_))
                || named
                    .iter()
                    .any(|serving| own_sites.contains(&serving.site))
                || !layout.sites.iter().any(Site::is_named);
            match (is_meant && !named.is_empty(), is_routed) {
                (true, _) => needs.add(layout, name, is_routed, named),
                (false, true) if !self.has_tls && !named.is_empty() => {
                    needs.add(layout, name, true, named)
                }
                (false, true) => return Err(Problem::from(no_site(layout.server, &name))),
                (false, false) => {}
            }
        }
        match self.names.first() {
            Some((name, _)) if needs.secured.is_empty() && needs.unsecured.is_empty() => {
                Err(Problem::from(no_site(layout.server, name)))
            }
            _ => Ok(needs),
        }
    }

    /// A wildcard stands also for the names of sites that it covers.
    fn served_names(&self, layout: &Layout) -> Vec<(Identifier, bool)> {
        let (mut names, own) = (self.names.clone(), self.names());
        if own.iter().any(Identifier::is_wildcard) {
            let served = layout
                .sites
                .iter()
                .flat_map(|site| &site.names)
                .filter_map(|name| name.identifier());
            let covered: std::collections::BTreeSet<_> = served
                .filter(|it| covers(&own, it) && !own.contains(it))
                .collect();
            names.extend(covered.into_iter().map(|name| (name, false)));
        }
        names
    }

    pub fn unrouted(&self, layout: &Layout, needs: &Needs<'_>) -> BTreeMap<usize, Vec<Identifier>> {
        by_site(
            needs
                .routed
                .iter()
                .filter(|(_, it)| !layout.sites[it.site].mentions(&self.webroot)),
        )
    }

    /// The TLS sites that have another certificate.
    pub fn astray(&self, layout: &Layout, needs: &Needs<'_>) -> BTreeMap<usize, Vec<Identifier>> {
        by_site(
            needs
                .secured
                .iter()
                .filter(|(_, it)| !self.is_used_by(&layout.sites[it.site])),
        )
    }
}

impl<'a> Needs<'a> {
    fn add(
        &mut self,
        layout: &'a Layout,
        name: Identifier,
        is_routed: bool,
        servings: Vec<Serving<'a>>,
    ) {
        let (tls, plain): (Vec<_>, Vec<_>) =
            servings.into_iter().partition(|it| it.group.listen.is_tls);
        let on_80: Vec<_> = plain
            .iter()
            .copied()
            .filter(|it| it.group.listen.address.port == 80)
            .collect();
        let defaults = if on_80.is_empty() {
            layout.defaults(80)
        } else {
            Vec::new()
        };
        if is_routed {
            match tls.first() {
                Some(first) if plain.is_empty() && defaults.is_empty() => {
                    self.unreachable
                        .entry(first.site)
                        .or_default()
                        .push(name.clone());
                }
                _ => self.routed.extend(
                    plain
                        .iter()
                        .chain(&defaults)
                        .map(|serving| (name.clone(), *serving)),
                ),
            }
        }
        let public = [on_80, plain, defaults]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default();
        let ports = || tls.iter().map(|serving| serving.group.listen.address.port);
        let port = ports()
            .find(|port| *port == 443)
            .or(ports().next())
            .unwrap_or(443);
        let mut taken = Vec::new();
        for serving in public {
            push_new(
                self.redirects.entry((serving.site, port)).or_default(),
                name.clone(),
            );
            let mut addresses = tls_addresses(layout, &[&serving.group.listen.address]);
            addresses.retain(|address| tls.is_empty() && !taken.contains(address));
            if !addresses.is_empty() {
                let (names, all) = self.unsecured.entry(serving.site).or_default();
                push_new(names, name.clone());
                addresses
                    .iter()
                    .for_each(|address| push_new(all, address.clone()));
                taken.extend(addresses);
            }
        }
        self.secured
            .extend(tls.into_iter().map(|serving| (name.clone(), serving)));
    }
}

fn by_site<'a>(
    servings: impl Iterator<Item = &'a (Identifier, Serving<'a>)>,
) -> BTreeMap<usize, Vec<Identifier>> {
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    servings
        .for_each(|(name, serving)| push_new(sites.entry(serving.site).or_default(), name.clone()));
    sites
}

fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}

fn no_site(server: WebServer, name: &Identifier) -> String {
    let directive = if server == WebServer::Nginx {
        "`server_name`"
    } else {
        "`ServerName` or `ServerAlias`"
    };
    format!(
        "{server} has no site for {name}; add the name to a site's {directive}. `certkeeper sites` lists the sites"
    )
}

/// Where a plain site's names get TLS. A new address never takes connections away from the sites of another.
fn tls_addresses(layout: &Layout, plain: &[&Address]) -> Vec<Address> {
    let has = |address: &Address| layout.groups.contains_key(address);
    let mut addresses = Vec::new();
    for from in plain {
        let same = Address {
            port: 443,
            ..(*from).clone()
        };
        let any = [
            Address::new(if from.is_ipv6() { ANY_IPV6 } else { ANY }, 443),
            Address::new(ANY, 443),
        ];
        let any = any.into_iter().take(if layout.server == WebServer::Apache {
            2
        } else {
            1
        });
        addresses.push(
            [same.clone()]
                .into_iter()
                .chain(any)
                .find(has)
                .unwrap_or(same),
        );
        let is_reached = |other: &&Address| {
            let is_narrower =
                from.is_wildcard() && other.port == 443 && other.is_ipv6() == from.is_ipv6();
            is_narrower
                && !has(&Address {
                    port: from.port,
                    ..(*other).clone()
                })
        };
        addresses.extend(layout.groups.keys().filter(is_reached).cloned());
    }
    addresses.sort();
    addresses.dedup();
    addresses
}
