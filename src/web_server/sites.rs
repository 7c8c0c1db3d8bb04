//! Which site answers for a name at each address.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::tree::{Files, Node};
use crate::config::WebServer;
use crate::model::{Identifier, Problem};

pub(super) const ANY: &str = "*";
pub(super) const ANY_IPV6: &str = "[::]";

pub(super) struct Layout {
    pub server: WebServer,
    pub files: Files,
    pub root: Node,
    /// What relative paths start from.
    pub folder: PathBuf,
    pub sites: Vec<Site>,
    pub groups: BTreeMap<Address, Group>,
}

/// A `server` block, a `<VirtualHost>`, or Apache's main server.
pub(super) struct Site {
    pub node: Node,
    pub listens: Vec<Listen>,
    pub names: Vec<Pattern>,
    /// Its own, or those that it inherits.
    pub certificates: Vec<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub(super) struct Listen {
    pub address: Address,
    /// The host to connect to.
    pub reach: String,
    pub is_tls: bool,
    pub is_default: bool,
    pub proxy_protocol: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// As written, in lower case unless it is a regular expression.
    pub text: String,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    Exact,
    /// Among those that match, the lowest rank wins, and then the first. `None` is an expression that we cannot run.
    Matching {
        rank: (u8, isize),
        regex: Option<Regex>,
    },
}

/// The sites that share an address.
pub(super) struct Group {
    pub listen: Listen,
    /// Answers for the names that no site has.
    pub default: usize,
    exact: HashMap<String, Vec<usize>>,
    patterns: Vec<(usize, Pattern)>,
}

/// A site's answering for a name at an address.
#[derive(Clone, Copy)]
pub(super) struct Serving<'a> {
    pub site: usize,
    pub group: &'a Group,
}

impl Address {
    pub fn is_wildcard(&self) -> bool {
        [ANY, ANY_IPV6].contains(&self.host.as_str())
    }

    pub fn is_ipv6(&self) -> bool {
        self.host.starts_with('[')
    }

    pub fn new(host: &str, port: u16) -> Self {
        let ipv6 = host
            .trim_matches(['[', ']'])
            .parse::<std::net::Ipv6Addr>()
            .map(|it| format!("[{it}]"));
        let host = if ["", "0.0.0.0", "_default_"].contains(&host) {
            ANY.into()
        } else {
            host.to_ascii_lowercase()
        };
        Self {
            host: ipv6.unwrap_or(host),
            port,
        }
    }

    pub fn reach(&self) -> String {
        match self.host.as_str() {
            ANY => "127.0.0.1".into(),
            ANY_IPV6 => "::1".into(),
            host => host.trim_matches(['[', ']']).into(),
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `host:port`, `host` or `port`.
pub(super) fn split_address(text: &str) -> (&str, Option<u16>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()),
        _ => text.parse().map_or((text, None), |port| (ANY, Some(port))),
    }
}

impl Pattern {
    pub fn exact(text: &str) -> Self {
        Self {
            text: text.trim_end_matches('.').to_ascii_lowercase(),
            rule: Rule::Exact,
        }
    }

    /// `*` is any text, and `?` any character.
    pub fn wildcard(text: &str, rank: (u8, isize)) -> Self {
        let text = text.to_ascii_lowercase();
        let regex = regex_lite::escape(&text)
            .replace(r"\*", ".*")
            .replace(r"\?", ".");
        Self {
            text,
            rule: Rule::Matching {
                rank,
                regex: Regex::new(&format!("^{regex}$")).ok(),
            },
        }
    }

    /// As a name that a certificate can have. A name without a dot, such as `_` or `localhost`, is none.
    pub fn identifier(&self) -> Option<Identifier> {
        self.text
            .parse()
            .ok()
            .filter(|_| self.text.contains('.') && !self.text.starts_with(['.', '~']))
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.rule, Rule::Exact)
    }
}

impl Site {
    /// Whether it has a name besides the stock ones, such as `_` or `localhost`.
    pub fn is_named(&self) -> bool {
        self.names
            .iter()
            .any(|name| !name.is_exact() || matches!(name.identifier(), Some(Identifier::Dns(_))))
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
        let mut groups = BTreeMap::<Address, Group>::new();
        for (index, site) in sites.iter().enumerate() {
            for listen in &site.listens {
                let group = groups
                    .entry(listen.address.clone())
                    .or_insert_with(|| Group::new(listen, index));
                group.add(index, site, listen);
            }
        }
        Self {
            server,
            files,
            root,
            folder,
            sites,
            groups,
        }
    }

    /// The sites that have the name, one for each address. The error names blocks that compete for it.
    pub fn named(&self, name: &Identifier) -> Result<Vec<Serving<'_>>, Problem> {
        let mut found = Vec::new();
        for group in self.groups.values() {
            let sites = group.candidates(&name.to_string());
            if let [_, _, ..] = sites[..] {
                let places: Vec<_> = sites
                    .iter()
                    .map(|site| self.files.place_of(&self.sites[*site].node))
                    .collect();
                return Err(Problem::from(format!(
                    "more than one block may answer for {name} at {}: {}; leave the name in only one of them",
                    group.listen.address,
                    places.join(" and ")
                )));
            }
            found.extend(sites.first().map(|site| Serving { site: *site, group }));
        }
        Ok(found)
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
    fn new(listen: &Listen, first: usize) -> Self {
        Self {
            listen: listen.clone(),
            default: first,
            exact: HashMap::new(),
            patterns: Vec::new(),
        }
    }

    fn add(&mut self, index: usize, site: &Site, listen: &Listen) {
        self.listen.is_tls |= listen.is_tls;
        self.listen.proxy_protocol |= listen.proxy_protocol;
        if listen.is_default {
            (self.listen.is_default, self.default) = (true, index);
        }
        for name in &site.names {
            if !name.is_exact() {
                self.patterns.push((index, name.clone()));
            } else if let sites = self.exact.entry(name.text.clone()).or_default()
                && sites.last() != Some(&index)
            {
                sites.push(index);
            }
        }
    }

    /// More than one, if it cannot be told which of them the operator means.
    fn candidates(&self, name: &str) -> Vec<usize> {
        let exact = self.exact.get(name).cloned().unwrap_or_default();
        let mut matching: Vec<_> = (self.patterns.iter())
            .filter_map(|(site, pattern)| match &pattern.rule {
                Rule::Matching { rank, regex }
                    if regex.as_ref().is_none_or(|it| it.is_match(name)) =>
                {
                    Some((*rank, *site, regex.is_some()))
                }
                _ => None,
            })
            .collect();
        matching.sort_unstable();
        if let Some(first) = exact.first() {
            // Apache, whose patterns have rank 0, takes the first block that matches in any way.
            let shadowing = matching
                .iter()
                .filter(|(rank, site, _)| rank.0 == 0 && site < first);
            return shadowing
                .map(|(_, site, _)| *site)
                .take(1)
                .chain(exact.iter().copied())
                .collect();
        }
        let certain = matching.iter().position(|(_, _, is_certain)| *is_certain);
        let mut sites: Vec<_> = matching
            .iter()
            .take(certain.map_or(0, |at| at + 1))
            .map(|it| it.1)
            .collect();
        sites.dedup();
        sites
    }
}
