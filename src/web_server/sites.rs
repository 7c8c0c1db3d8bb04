//! Which site answers for a name at each address.

mod address;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(super) use self::address::{ANY, ANY_IPV6, Address, HTTP_PORT, HTTPS_PORT, split_address};
pub(super) use self::pattern::{Pattern, Rank, Rule};
use super::marks::Kind;
use super::tree::{Files, Node};
use crate::config::WebServer;
use crate::model::{Identifier, Problem};

/// A server's whole config, with the sites in it. Other types refer to a site by its index here.
pub(super) struct Layout {
    pub server: WebServer,
    pub files: Files,
    pub root: Node,
    /// What relative paths start from.
    pub folder: PathBuf,
    pub sites: Vec<Site>,
    pub groups: BTreeMap<Address, Group>,
    /// The same for UDP, where nginx speaks QUIC.
    quic_groups: BTreeMap<Address, Group>,
    /// The sites' names, by what follows their first label.
    names_by_parent: OnceLock<HashMap<String, BTreeSet<Identifier>>>,
}

/// A `server` block, a `<VirtualHost>`, or Apache's main server.
pub(super) struct Site {
    pub node: Node,
    pub listens: Vec<Listen>,
    pub quic_listens: Vec<Listen>,
    pub names: Vec<Pattern>,
    /// Its own, or those that it inherits.
    pub certificates: Vec<PathBuf>,
    /// In the order of `certificates`.
    pub keys: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub(super) struct Listen {
    pub address: Address,
    /// Where a client on this host reaches the address.
    pub reach: String,
    pub is_tls: bool,
    pub is_default: bool,
    /// Before nginx 1.25, HTTP/2 is an option of the address.
    pub is_http2: bool,
    pub proxy_protocol: bool,
}

/// A pattern that may match a name. These sort in the order in which the server tries them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PatternMatch {
    rank: Rank,
    site: usize,
    is_certain: bool,
}

/// The sites that share an address.
pub(super) struct Group {
    pub listen: Listen,
    /// Answers for the names that no site has.
    pub default: usize,
    /// How many sites there are.
    pub size: usize,
    exact: HashMap<String, Vec<usize>>,
    /// By [`Pattern::suffix`], so that a name is not tried against thousands of wildcards.
    patterns: HashMap<String, Vec<(usize, Pattern)>>,
}

/// A site that answers for a name, and the address at which it does.
#[derive(Clone, Copy)]
pub(super) struct Serving<'a> {
    pub site: usize,
    pub group: &'a Group,
}

impl Site {
    /// Whether it has a name besides the stock ones, such as `_` or `localhost`.
    pub fn is_named(&self) -> bool {
        self.names
            .iter()
            .any(|name| !name.is_exact() || matches!(name.identifier(), Some(Identifier::Dns(_))))
    }

    /// Those of its names that a certificate can have.
    pub fn identifiers(&self) -> Vec<Identifier> {
        self.names.iter().filter_map(Pattern::identifier).collect()
    }

    pub fn has_tls(&self) -> bool {
        self.listens.iter().any(|listen| listen.is_tls)
    }

    /// Whether this is Apache's main server, which is no block.
    pub fn is_main_server(&self) -> bool {
        self.node.body.is_none()
    }

    pub fn mentions(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.node
            .descendants()
            .iter()
            .flat_map(|node| &node.args)
            .any(|arg| arg.contains(&*path))
    }
}

impl Layout {
    pub fn new(
        server: WebServer,
        files: Files,
        root: Node,
        folder: PathBuf,
        sites: Vec<Site>,
    ) -> Self {
        Self {
            server,
            files,
            root,
            folder,
            groups: Group::all(&sites, |site| &site.listens),
            quic_groups: Group::all(&sites, |site| &site.quic_listens),
            sites,
            names_by_parent: OnceLock::new(),
        }
    }

    /// The sites' names that are one label longer than `parent`.
    pub fn names_under(&self, parent: &str) -> impl Iterator<Item = &Identifier> + use<'_> {
        let by_parent = self.names_by_parent.get_or_init(|| {
            let mut by_parent = HashMap::<_, BTreeSet<_>>::new();
            let patterns = self.sites.iter().flat_map(|site| &site.names);
            for name in patterns.filter_map(Pattern::identifier) {
                if let Identifier::Dns(text) = &name
                    && let Some((_, parent)) = text.split_once('.')
                {
                    by_parent.entry(parent.to_owned()).or_default().insert(name);
                }
            }
            by_parent
        });
        by_parent.get(parent).into_iter().flatten()
    }

    /// The sites that have the name, one for each address. Fails if two blocks compete for it.
    pub fn named(&self, name: &Identifier) -> Result<Vec<Serving<'_>>, Problem> {
        self.named_in(&self.groups, name)
    }

    pub fn named_over_quic(&self, name: &Identifier) -> Result<Vec<Serving<'_>>, Problem> {
        self.named_in(&self.quic_groups, name)
    }

    fn named_in<'a>(
        &self,
        groups: &'a BTreeMap<Address, Group>,
        name: &Identifier,
    ) -> Result<Vec<Serving<'a>>, Problem> {
        let text = name.to_string();
        let mut found = Vec::new();
        for group in groups.values() {
            let mut candidates = group.candidates(&text);
            // A copy of ours takes its names from the block that it stands before.
            if let [first, second, ..] = candidates[..]
                && self.is_copy(first)
                && self.original_after(first) == Some(second)
            {
                candidates.remove(1);
            }

            match candidates.as_slice() {
                [] => {}
                [site] => found.push(Serving { site: *site, group }),
                sites => {
                    let places: Vec<_> = sites.iter().map(|site| self.place_of(*site)).collect();
                    let what = format!(
                        "more than one block may answer for {name} at {}: {}",
                        group.listen.address,
                        places.join(" and ")
                    );
                    return Err(Problem::new(what).with_fix("leave the name in only one of them"));
                }
            }
        }
        Ok(found)
    }

    pub fn has_tls_for(&self, name: &Identifier) -> bool {
        let name = name.to_string();
        let mut groups = self.groups.values();
        groups.any(|group| group.listen.is_tls && group.site_for(&name).is_some())
    }

    /// Whether we wrote the whole block, to give another's names our certificate.
    pub fn is_copy(&self, site: usize) -> bool {
        let node = &self.sites[site].node;
        let region = self.files.region_of(node);
        node.body.is_some() && region.is_some_and(|region| region.mark.kind == Kind::Tls)
    }

    /// The certificate for which we wrote the whole block, to give a TLS site port 80.
    pub fn owner_of_plain_site(&self, site: usize) -> Option<&str> {
        let node = &self.sites[site].node;
        let mark = &self.files.region_of(node)?.mark;
        (node.body.is_some() && mark.kind == Kind::Route).then_some(mark.owner.as_str())
    }

    /// We write lines for Apache's mod_rewrite only while it is loaded, but that may change.
    pub fn has_mod_rewrite(&self) -> bool {
        let mut loads = self.root.all("loadmodule");
        loads.any(|node| node.arg(0) == "rewrite_module")
    }

    /// The next block of the operator's.
    pub fn original_after(&self, copy: usize) -> Option<usize> {
        (copy + 1..self.sites.len()).find(|site| !self.is_copy(*site))
    }

    /// Its names, without those that a copy of ours has taken from it.
    pub fn names_left_to(&self, site: &Site) -> Vec<Pattern> {
        let is_taken = |name: &Pattern| {
            let groups = site
                .listens
                .iter()
                .map(|listen| &self.groups[&listen.address]);
            let mut firsts = groups.filter_map(|group| group.first_with(name));
            firsts.any(|first| self.is_copy(first) && !self.sites[first].node.is(&site.node))
        };
        let left = site.names.iter().filter(|name| !is_taken(name));
        left.cloned().collect()
    }

    /// As `path:line`.
    pub fn place_of(&self, site: usize) -> String {
        self.files.place_of(&self.sites[site].node)
    }

    /// Whether a new block right after `site` would come before the group's default site.
    pub fn precedes_default(&self, site: &Site, group: &Group) -> bool {
        self.sites[..group.default]
            .iter()
            .any(|earlier| earlier.node.is(&site.node))
    }

    pub fn is_default(&self, site: &Site) -> bool {
        let mut groups = self.groups.values();
        groups.any(|group| self.sites[group.default].node.is(&site.node))
    }

    /// The sites that answer on a port for a name that none has.
    pub fn defaults(&self, port: u16) -> Vec<Serving<'_>> {
        let on_port = || {
            self.groups
                .values()
                .filter(|group| group.listen.address.port == port)
        };
        let has_wildcard = on_port().any(|group| group.listen.address.is_wildcard());
        let public = on_port().filter(|group| group.listen.address.is_wildcard() || !has_wildcard);
        public
            .map(|group| Serving {
                site: group.default,
                group,
            })
            .collect()
    }
}

impl Group {
    fn all(sites: &[Site], listens_of: fn(&Site) -> &[Listen]) -> BTreeMap<Address, Self> {
        let mut groups = BTreeMap::new();
        for (index, site) in sites.iter().enumerate() {
            for listen in listens_of(site) {
                let group = groups
                    .entry(listen.address.clone())
                    .or_insert_with(|| Self::new(listen, index));
                group.add(index, site, listen);
            }
        }
        groups
    }

    fn new(listen: &Listen, first: usize) -> Self {
        Self {
            listen: listen.clone(),
            default: first,
            size: 0,
            exact: HashMap::new(),
            patterns: HashMap::new(),
        }
    }

    fn add(&mut self, index: usize, site: &Site, listen: &Listen) {
        self.size += 1;
        self.listen.is_tls |= listen.is_tls;
        self.listen.is_http2 |= listen.is_http2;
        self.listen.proxy_protocol |= listen.proxy_protocol;
        if listen.is_default {
            self.listen.is_default = true;
            self.default = index;
        }

        for name in &site.names {
            if !name.is_exact() {
                let alike = self.patterns.entry(name.suffix().into()).or_default();
                alike.push((index, name.clone()));
                continue;
            }
            let sites = self.exact.entry(name.text.clone()).or_default();
            if sites.last() != Some(&index) {
                sites.push(index);
            }
        }
    }

    /// The first site that has exactly this name.
    pub fn first_with(&self, name: &Pattern) -> Option<usize> {
        self.exact.get(&name.text)?.first().copied()
    }

    /// The site that has the name in any way. The default site answers for all others.
    pub fn site_for(&self, name: &str) -> Option<usize> {
        self.candidates(name).first().copied()
    }

    /// The sites that may answer for a name: several, if we cannot tell which the operator means.
    fn candidates(&self, name: &str) -> Vec<usize> {
        let matches = self.pattern_matches(name);

        if let Some(exact) = self.exact.get(name)
            && let Some(first) = exact.first()
        {
            let shadowing = matches
                .iter()
                .find(|found| found.rank == Rank::FileOrder && found.site < *first)
                .map(|found| found.site);
            return shadowing.into_iter().chain(exact.iter().copied()).collect();
        }

        let Some(certain) = matches.iter().position(|found| found.is_certain) else {
            return Vec::new();
        };
        let mut sites: Vec<_> = matches[..=certain].iter().map(|found| found.site).collect();
        sites.dedup();
        sites
    }

    fn pattern_matches(&self, name: &str) -> Vec<PatternMatch> {
        let suffixes = name.match_indices('.').map(|(dot, _)| &name[dot..]);
        let possible = suffixes
            .chain([""])
            .filter_map(|suffix| self.patterns.get(suffix));

        let mut matches = Vec::new();
        for (site, pattern) in possible.flatten() {
            if let Rule::Matching { rank, regex } = &pattern.rule
                && pattern.may_match(name)
            {
                matches.push(PatternMatch {
                    rank: *rank,
                    site: *site,
                    is_certain: regex.is_some(),
                });
            }
        }
        matches.sort_unstable();
        matches
    }
}
