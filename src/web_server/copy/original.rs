//! The block that a copy was made from, and how it has changed since.

use std::iter;

use super::pieces::IDENTITY;
use super::{has_our_listen, id_of, is_our_tls_line};
use crate::config::WebServer;
use crate::model::Identifier;
use crate::web_server::editor::redirects_whole_site;
use crate::web_server::marks::Region;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::Node;
use crate::web_server::{apache, nginx};

const PLAIN: &str = "plain";
const TLS: &str = "tls";
/// A copy lacks these Apache directives, besides those of [`IDENTITY`].
const NOT_COPIED: [&str; 4] = [
    "sslcertificatechainfile",
    "wsgidaemonprocess",
    "fastcgiexternalserver",
    "fastcgiserver",
];

/// What a copy takes from a block.
#[derive(Default)]
pub(super) struct Outline {
    has_tls: bool,
    /// For each directive, an id of what it is, a dot, and an id of what it says.
    ids: Vec<String>,
}

/// Reads a block as a copy for some of its names does.
struct Reading<'a> {
    layout: &'a Layout,
    site: &'a Site,
    names: &'a [Identifier],
    loops: Vec<&'a Node>,
}

impl Outline {
    pub fn of(layout: &Layout, site: &Site, names: &[Identifier]) -> Self {
        let reading = Reading::new(layout, site, names);
        let mut ids = Vec::new();
        reading.collect_ids(&site.node, &mut ids);
        Self {
            has_tls: has_own_tls(layout, site),
            ids,
        }
    }

    pub fn from_words<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let has_tls = words.next()? == TLS;
        Some(Self {
            has_tls,
            ids: words.map(String::from).collect(),
        })
    }

    pub fn words(&self) -> Vec<String> {
        let kind = if self.has_tls { TLS } else { PLAIN };
        iter::once(kind.to_owned())
            .chain(self.ids.iter().cloned())
            .collect()
    }

    pub fn differs_from(&self, earlier: &Self) -> bool {
        self.ids != earlier.ids
    }

    pub fn has_gained_since(&self, earlier: &Self) -> bool {
        self.ids.iter().any(|id| !earlier.ids.contains(id))
    }

    /// A directive that only says something else is not lost.
    pub fn has_lost_since(&self, earlier: &Self) -> bool {
        let mut headings = earlier.ids.iter().filter_map(|id| id.split('.').next());
        headings.any(|heading| !self.ids.iter().any(|id| id.starts_with(heading)))
    }
}

impl<'a> Reading<'a> {
    fn new(layout: &'a Layout, site: &'a Site, names: &'a [Identifier]) -> Self {
        let loops = match layout.server {
            // The copy of a TLS site keeps all redirects.
            _ if has_own_tls(layout, site) => Vec::new(),
            WebServer::Nginx => nginx::self_redirects(site, names),
            WebServer::Apache => apache::self_redirects(&site.node, names),
        };
        Self {
            layout,
            site,
            names,
            loops,
        }
    }

    fn collect_ids(&self, block: &'a Node, ids: &mut Vec<String>) {
        for node in &block.children {
            if self.is_inlined(node) {
                self.collect_ids(node, ids);
                continue;
            }

            let mut words = Vec::new();
            if node.name == "listen" && !is_our_tls_line(self.layout, node) {
                // The copy's addresses follow from these.
                words.push(node.arg(0));
            }
            self.collect_words(node, &mut words);
            if words.is_empty() {
                continue;
            }

            let subject = node.args.iter().filter(|_| node.name == "location");
            let heading = id_of(iter::once(&node.name).chain(subject));
            ids.push(format!("{heading}.{}", id_of(words)));
        }
    }

    fn collect_words(&self, node: &'a Node, words: &mut Vec<&'a str>) {
        if self.is_left_out(node) {
            return;
        }
        if !self.is_inlined(node) {
            words.push(&node.name);
            words.extend(node.args.iter().map(String::as_str));
        }

        // A copy includes the same file.
        let is_reference = node.is_include() && !self.is_inlined(node);
        let uses_first_name = nginx::uses_server_name(node)
            || (is_reference && node.descendants().into_iter().any(nginx::uses_server_name));
        if uses_first_name && let Some(first) = self.site.names.first() {
            words.push(&first.text);
        }
        if is_reference {
            return;
        }

        for child in &node.children {
            self.collect_words(child, words);
        }
    }

    fn is_left_out(&self, node: &Node) -> bool {
        let name = node.name.as_str();
        let region = self.layout.files.region_of(node);
        IDENTITY.contains(&name)
            || NOT_COPIED.contains(&name)
            || name == "listen"
            || (name == "sslengine" && node.arg(0).eq_ignore_ascii_case("off"))
            || region.is_some_and(Region::is_insertion)
            || self.is_loop(node)
    }

    /// Also a block that holds nothing else.
    fn is_loop(&self, node: &Node) -> bool {
        self.loops.iter().any(|redirect| redirect.is(node))
            || (node.body.is_some()
                && !node.children.is_empty()
                && node.children.iter().all(|child| self.is_loop(child)))
    }

    /// Whether it is an include whose lines the copy has in its place.
    fn is_inlined(&self, node: &Node) -> bool {
        if !node.is_include() {
            return false;
        }

        let has_lost_name = nginx::lost_name(self.site, self.names).is_some();
        node.descendants().into_iter().any(|inner| {
            self.is_left_out(inner) || (has_lost_name && nginx::uses_server_name(inner))
        })
    }
}

/// Whether it is a plain site that sends all requests to its copy.
pub(super) fn only_redirects(layout: &Layout, site: &Site, names: &[Identifier]) -> bool {
    let loops = Reading::new(layout, site, names).loops;
    redirects_whole_site(&site.node, &|node| loops.iter().any(|found| found.is(node)))
}

/// The block that is most likely the one that `then` was taken from, with its outline now.
pub(super) fn find<'a>(
    layout: &'a Layout,
    copy: usize,
    names: &[Identifier],
    then: &Outline,
) -> Option<(&'a Site, Outline)> {
    let sites = possible_originals(layout, copy, names).into_iter();
    let outlined = sites.map(|site| (site, Outline::of(layout, site, names)));
    outlined.min_by_key(|(site, now)| {
        (
            now.has_tls != then.has_tls,
            !has_one_of(site, names),
            now.differs_from(then),
        )
    })
}

/// The plain sites of a copy's names, and the TLS site that it stands beside. An original lies in
/// the file of its copy.
fn possible_originals<'a>(layout: &'a Layout, copy: usize, names: &[Identifier]) -> Vec<&'a Site> {
    let mut found = Vec::new();
    for group in layout.groups.values().filter(|group| !group.listen.is_tls) {
        let sites = names.iter().map(|name| group.site_for(&name.to_string()));
        found.extend(sites.map(|site| site.unwrap_or(group.default)));
    }

    // A copy goes before a block only to take names from it.
    let after = layout.original_after(copy);
    let after = after.filter(|site| has_one_of(&layout.sites[*site], names));
    let is_operators = |site: &usize| layout.files.region_of(&layout.sites[*site].node).is_none();
    let before = (0..copy).rev().find(is_operators);
    let neighbours = after.into_iter().chain(before);
    found.extend(neighbours.filter(|site| layout.sites[*site].has_tls()));
    found.dedup();

    let file = layout.sites[copy].node.file;
    let sites = found.into_iter().map(|site| &layout.sites[site]);
    let is_beside = |site: &&Site| site.node.file == file && !site.is_main_server();
    sites.filter(is_beside).collect()
}

fn has_one_of(site: &Site, names: &[Identifier]) -> bool {
    let has = |name: String| site.names.iter().any(|pattern| pattern.may_match(&name));
    names.iter().map(ToString::to_string).any(has)
}

fn has_own_tls(layout: &Layout, site: &Site) -> bool {
    site.has_tls() && !has_our_listen(layout, site)
}
