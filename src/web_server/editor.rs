//! What the edits of nginx and Apache have in common.

use std::mem;
use std::ops::Range;
use std::path::Path;

use super::marks;
use super::marks::{Edit, Kind, Mark};
use super::sites::{Address, HTTPS_PORT, Layout, Pattern, Site};
use super::tree::{MAIN_FILE, Node, stored};
use super::wanted::Wanted;
use crate::model::{Identifier, Problem};
use crate::pki::covers;

/// One level, where the config shows no indent of its own.
pub(super) const INDENT: &str = "    ";
pub(super) const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// A test that picks directives.
type NodeTest<'a> = &'a dyn Fn(&Node) -> bool;

/// How one server spells each edit.
pub(super) trait Dialect {
    /// Answers challenges from our webroot, ahead of all that the site does.
    fn add_route(&self, editor: &mut Editor<'_>, site: &Site);

    /// Adds a site on port 80, for names that are only served over TLS.
    fn add_plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]);

    /// Loads the module that TLS needs, if the server has one.
    fn load_tls_module(&self, editor: &mut Editor<'_>) -> Result<(), Problem>;

    /// Opens port 443, if the server needs that apart from its sites.
    fn open_tls_port(&self, editor: &mut Editor<'_>);

    /// Serves what a plain site serves for these names over TLS too.
    fn add_tls(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        addresses: &[Address],
    );

    /// Gives a TLS site our certificate in the place of its own.
    fn replace_certificate(&self, editor: &mut Editor<'_>, site: &Site);

    /// Moves these names of a TLS site into a copy of it, which has our certificate.
    fn split(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
    ) -> Result<(), SplitError>;

    /// Redirects a plain site's requests for these names to TLS on `port`, unless it does already.
    fn add_redirect(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier], port: u16);
}

#[derive(Debug, thiserror::Error)]
#[error("it has a wildcard and is the default site, so no block can go before it")]
pub(super) struct SplitError;

/// Collects the edits for one certificate.
pub(super) struct Editor<'a> {
    pub layout: &'a Layout,
    pub wanted: &'a Wanted,
    pub mark: Mark,
    pub edits: Vec<Edit>,
}

impl<'a> Editor<'a> {
    pub fn new(layout: &'a Layout, wanted: &'a Wanted, kind: Kind) -> Self {
        Self {
            layout,
            wanted,
            mark: Mark {
                owner: wanted.name.to_string(),
                kind,
            },
            edits: Vec::new(),
        }
    }

    /// Makes edits that stay for as long as any certificate has TLS lines.
    pub fn shared(&mut self, edit: impl FnOnce(&mut Self)) {
        let owner = mem::replace(&mut self.mark.owner, marks::SHARED.into());
        edit(self);
        self.mark.owner = owner;
    }

    pub fn replace(&mut self, node: &Node, lines: Vec<String>) {
        self.push(node, node.span.clone(), lines, self.indent_of(node));
    }

    /// Before the region that holds the node, if that region replaced something.
    pub fn before(&mut self, node: &Node, lines: Vec<String>) {
        let at = match self.layout.files.region_of(node) {
            Some(region) if !region.is_insertion() => region.span.start,
            _ => node.span.start,
        };
        self.push(node, at..at, lines, self.indent_of(node));
    }

    /// Past the region that holds the node, so that each can be undone alone.
    pub fn after(&mut self, node: &Node, lines: Vec<String>) {
        let region = self.layout.files.region_of(node);
        let at = region.map_or(node.span.end, |region| region.span.end);
        self.push(node, at..at, lines, self.indent_of(node));
    }

    /// At the start of a block, but after our route.
    pub fn at_top(&mut self, block: &Node, lines: Vec<String>) {
        let Some(body) = &block.body else {
            self.at_end_of_main_file(lines);
            return;
        };

        let mut at = body.start;
        if let Some(first) = block.children.first()
            && let Some(region) = self.layout.files.region_at(block.file, first.span.start)
            && region.mark.kind == Kind::Route
            && region.span.start >= body.start
            && region.is_insertion()
        {
            at = region.span.end;
        }
        self.push(block, at..at, lines, self.inner_indent(block));
    }

    pub fn at_end_of_main_file(&mut self, lines: Vec<String>) {
        let at = self.layout.files.sources[MAIN_FILE].text.len();
        self.push(&self.layout.root, at..at, lines, String::new());
    }

    /// Replaces the first of these directives of a site, and removes the others. One in a file
    /// that other sites include too is left there, and the site gets that file's other lines in
    /// the place of its include.
    pub fn substitute(&mut self, site: &Site, is_old: NodeTest<'_>, lines: Vec<String>) {
        let mut unplaced = Some(lines);
        self.substitute_in(&site.node, is_old, &mut unplaced);
        if let Some(lines) = unplaced {
            self.at_top(&site.node, lines);
        }
    }

    fn substitute_in(
        &mut self,
        block: &Node,
        is_old: NodeTest<'_>,
        unplaced: &mut Option<Vec<String>>,
    ) {
        let sources = &self.layout.files.sources;
        let is_old_and_shared = |node: &Node| sources[node.file].times_included > 1 && is_old(node);

        for child in &block.children {
            if is_old(child) {
                self.replace(child, unplaced.take().unwrap_or_default());
            } else if child.is_include() && child.descendants().into_iter().any(is_old_and_shared) {
                let mut lines = unplaced.take().unwrap_or_default();
                let included = self.inline(child, is_old);
                lines.extend(included.lines().map(|line| line.trim_ascii().to_owned()));
                self.replace(child, lines);
            } else if child.is_transparent {
                self.substitute_in(child, is_old, unplaced);
            }
        }
    }

    /// The inside of a new block: `first`, then the site's block without the dropped directives.
    pub fn copy_body(
        &self,
        site: &Site,
        first: &[String],
        is_dropped: NodeTest<'_>,
    ) -> Vec<String> {
        let block = &site.node;
        let mut lines = indented(&self.inner_indent(block), first);

        if let Some(body) = &block.body {
            let body = self.render(block, body.clone(), is_dropped);
            let body = body.trim_start_matches(['\r', '\n']).trim_ascii_end();
            lines.extend(
                body.lines()
                    .filter(|line| !marks::is_marker(line))
                    .map(String::from),
            );
        }
        lines
    }

    /// The text of a span of `block`, without the dropped directives.
    fn render(&self, block: &Node, span: Range<usize>, is_dropped: NodeTest<'_>) -> String {
        let text = &self.layout.files.sources[block.file].text;
        let mut result = String::new();
        let mut done = span.start;
        for child in &block.children {
            let mut cut = child.span.clone();
            let replacement = if is_dropped(child) {
                cut = marks::whole_lines(text, &cut).unwrap_or(cut);
                String::new()
            } else if child.descendants().into_iter().any(is_dropped) {
                self.render_node(child, is_dropped)
            } else {
                continue;
            };

            result.push_str(text.get(done..cut.start).unwrap_or_default());
            result.push_str(&replacement);
            done = cut.end;
        }
        result + text.get(done..span.end).unwrap_or_default()
    }

    fn render_node(&self, node: &Node, is_dropped: NodeTest<'_>) -> String {
        if !node.is_include() {
            self.render(node, node.span.clone(), is_dropped)
        } else if node.descendants().into_iter().any(is_dropped) {
            self.inline(node, is_dropped)
        } else {
            self.layout.files.text_of(node).to_owned()
        }
    }

    /// The text of what an include brings in, without the dropped directives.
    fn inline(&self, include: &Node, is_dropped: NodeTest<'_>) -> String {
        let kept: Vec<_> = include
            .children
            .iter()
            .filter(|node| !is_dropped(node))
            .map(|node| self.render_node(node, is_dropped))
            .collect();
        kept.join(&format!("\n{}", self.indent_of(include)))
    }

    /// Whether it is one of the lines that we added to a site for port 80.
    pub fn is_for_plain_http(&self, node: &Node) -> bool {
        let region = self.layout.files.region_of(node);
        region.is_some_and(|region| region.mark.kind != Kind::Tls && region.is_insertion())
    }

    pub fn indent_of(&self, node: &Node) -> String {
        marks::indent_at(&self.layout.files.sources[node.file].text, node.span.start).to_owned()
    }

    fn inner_indent(&self, block: &Node) -> String {
        let outer = self.indent_of(block);
        if block.body.is_some() {
            for child in &block.children {
                let indent = self.indent_of(child);
                if indent.len() > outer.len() {
                    return indent;
                }
            }
        }
        outer + INDENT
    }

    fn push(&mut self, node: &Node, span: Range<usize>, lines: Vec<String>, indent: String) {
        self.edits.push(Edit {
            file: node.file,
            span,
            mark: self.mark.clone(),
            lines,
            indent,
        });
    }
}

/// Whether a redirect to this target would send a TLS request for one of the names back to the
/// same site.
pub(super) fn leads_to_itself(target: &str, host_variables: &[&str], names: &[Identifier]) -> bool {
    let target = target.to_ascii_lowercase();
    let Some(rest) = target.strip_prefix("https://") else {
        return false;
    };
    let host = rest.split(['/', '$', '%', ':']).next().unwrap_or_default();
    host_variables
        .iter()
        .any(|variable| rest.starts_with(variable))
        || names.iter().any(|name| name.to_string() == host)
}

/// Whether a site has no names but these.
pub(super) fn has_only(site: &Site, names: &[Identifier]) -> bool {
    let is_among = |name: &Pattern| name.identifier().is_some_and(|name| covers(names, &name));
    !site.names.is_empty() && site.names.iter().all(is_among)
}

/// The names as alternatives of a regular expression.
pub(super) fn any_of(names: &[Identifier]) -> String {
    let escaped = |name: &Identifier| name.to_string().replace('.', r"\.").replace('*', "[^.]+");
    names.iter().map(escaped).collect::<Vec<_>>().join("|")
}

pub(super) fn spaced(names: impl IntoIterator<Item = impl ToString>) -> String {
    names
        .into_iter()
        .map(|name| name.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

/// For use between double quotes. [`Wanted`] has only paths that need no escaping there.
pub(super) fn path_text(path: &Path) -> String {
    stored(&path.to_string_lossy())
}

pub(super) fn indented(indent: &str, lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| format!("{indent}{line}")).collect()
}

pub(super) fn enclosed(opening: &str, mut lines: Vec<String>, closing: &str) -> Vec<String> {
    lines.insert(0, opening.to_owned());
    lines.push(closing.to_owned());
    lines
}

/// What follows the host in an `https` URL.
pub(super) fn port_suffix(port: u16) -> String {
    if port == HTTPS_PORT {
        String::new()
    } else {
        format!(":{port}")
    }
}
