//! What the edits of nginx and Apache have in common.

use std::ops::Range;
use std::path::Path;

use super::marks;
use super::marks::{Edit, Kind, Mark};
use super::sites::{Address, Layout, Pattern, Site};
use super::tree::{Node, stored};
use super::wanted::Wanted;
use crate::model::{Identifier, Problem};

pub(super) const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// How one server spells each edit.
pub(super) trait Dialect {
    /// Answers challenges from our webroot, ahead of all that the site does.
    fn route(&self, editor: &mut Editor<'_>, site: &Site);
    /// A new site on port 80, for names that are only served over TLS.
    fn plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]);
    /// What the server needs before any site can have TLS on port 443.
    fn enable_tls(&self, editor: &mut Editor<'_>) -> Result<(), Problem>;
    /// Serves what a plain site serves for these names over TLS too.
    fn add_tls(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        addresses: &[Address],
    );
    fn repoint(&self, editor: &mut Editor<'_>, site: &Site);
    /// Moves these names of a TLS site into a copy of it, which has our certificate.
    fn split(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
    ) -> Result<(), Problem>;
    fn redirect(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        port: u16,
    ) -> Result<(), Problem>;
}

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
        let owner = std::mem::replace(&mut self.mark.owner, marks::SHARED.into());
        edit(self);
        self.mark.owner = owner;
    }

    pub fn replace(&mut self, node: &Node, lines: Vec<String>) {
        self.push(node, node.span.clone(), lines, self.indent_of(node));
    }

    pub fn before(&mut self, node: &Node, lines: Vec<String>) {
        let start = self
            .layout
            .files
            .region_at(node.file, node.span.start)
            .filter(|it| !it.was.is_empty());
        let at = start.map_or(node.span.start, |region| region.span.start);
        self.push(node, at..at, lines, self.indent_of(node));
    }

    /// Past the region that holds it, so that each can be taken back alone.
    pub fn after(&mut self, node: &Node, lines: Vec<String>) {
        let region = self.layout.files.region_at(node.file, node.span.start);
        let at = region.map_or(node.span.end, |region| region.span.end);
        self.push(node, at..at, lines, self.indent_of(node));
    }

    /// At the start of a block, but after our route.
    pub fn at_top(&mut self, block: &Node, lines: Vec<String>) {
        let Some(body) = &block.body else {
            return self.at_end_of_main_file(lines);
        };
        let first = block
            .children
            .first()
            .and_then(|first| self.layout.files.region_at(block.file, first.span.start));
        let route = first.filter(|it| {
            it.mark.kind == Kind::Route && it.span.start >= body.start && it.was.is_empty()
        });
        let at = route.map_or(body.start, |route| route.span.end);
        self.push(block, at..at, lines, self.inner_indent(block));
    }

    pub fn at_end_of_main_file(&mut self, lines: Vec<String>) {
        let at = self.layout.files.sources[0].text.len();
        self.push(&self.layout.root, at..at, lines, String::new());
    }

    /// Replaces the first of these directives of a site, and removes the others. One in a file that other sites
    /// include too is left there, and the site gets that file's other lines in the place of its include.
    pub fn substitute(&mut self, site: &Site, is_old: &dyn Fn(&Node) -> bool, lines: Vec<String>) {
        let mut lines = Some(lines);
        self.substitute_in(&site.node, is_old, &mut lines);
        lines
            .into_iter()
            .for_each(|lines| self.at_top(&site.node, lines));
    }

    fn substitute_in(
        &mut self,
        block: &Node,
        is_old: &dyn Fn(&Node) -> bool,
        lines: &mut Option<Vec<String>>,
    ) {
        for child in &block.children {
            let is_shared = |node: &&Node| {
                self.layout.files.sources[node.file].times_included > 1 && is_old(node)
            };
            if is_old(child) {
                self.replace(child, lines.take().unwrap_or_default());
            } else if child.is_include() && child.descendants().iter().any(is_shared) {
                let others = self
                    .inline(child, is_old)
                    .lines()
                    .map(|line| line.trim_ascii().to_owned())
                    .collect();
                self.replace(child, [lines.take().unwrap_or_default(), others].concat());
            } else if child.is_transparent {
                self.substitute_in(child, is_old, lines);
            }
        }
    }

    /// A new block that holds `first`, and then what the site's block holds, without the dropped directives.
    pub fn copy(
        &self,
        site: &Site,
        (opening, closing): (String, &str),
        first: Vec<String>,
        is_dropped: &dyn Fn(&Node) -> bool,
    ) -> Vec<String> {
        let (block, indent) = (&site.node, self.inner_indent(&site.node));
        let body = block
            .body
            .clone()
            .map(|body| self.render(block, body, is_dropped))
            .unwrap_or_default();
        let copied = body
            .trim_start_matches(['\r', '\n'])
            .trim_ascii_end()
            .lines()
            .filter(|it| !marks::is_marker(it));
        let first = first.into_iter().map(|line| format!("{indent}{line}"));
        [opening]
            .into_iter()
            .chain(first)
            .chain(copied.map(String::from))
            .chain([closing.into()])
            .collect()
    }

    fn render(
        &self,
        block: &Node,
        span: Range<usize>,
        is_dropped: &dyn Fn(&Node) -> bool,
    ) -> String {
        let text = &self.layout.files.sources[block.file].text;
        let (mut result, mut done) = (String::new(), span.start);
        for child in &block.children {
            let (cut, new) = if is_dropped(child) {
                (
                    marks::whole_lines(text, &child.span).unwrap_or(child.span.clone()),
                    String::new(),
                )
            } else if !child.descendants().into_iter().any(is_dropped) {
                continue;
            } else if child.is_include() {
                (child.span.clone(), self.inline(child, is_dropped))
            } else {
                (
                    child.span.clone(),
                    self.render(child, child.span.clone(), is_dropped),
                )
            };
            result.extend([text.get(done..cut.start).unwrap_or_default(), &new]);
            done = cut.end;
        }
        result + text.get(done..span.end).unwrap_or_default()
    }

    fn inline(&self, include: &Node, is_dropped: &dyn Fn(&Node) -> bool) -> String {
        let render = |node: &Node| match node.is_include() {
            true if node.descendants().into_iter().any(is_dropped) => self.inline(node, is_dropped),
            true => self.layout.files.text_of(node).to_owned(),
            false => self.render(node, node.span.clone(), is_dropped),
        };
        let kept: Vec<_> = include
            .children
            .iter()
            .filter(|node| !is_dropped(node))
            .map(render)
            .collect();
        kept.join(&format!("\n{}", self.indent_of(include)))
    }

    /// Whether it is one of the lines that we added to a site for port 80.
    pub fn is_for_plain_http(&self, node: &Node) -> bool {
        let region = self.layout.files.region_at(node.file, node.span.start);
        region.is_some_and(|region| region.mark.kind != Kind::Tls && region.was.is_empty())
    }

    pub fn indent_of(&self, node: &Node) -> String {
        marks::indent_at(&self.layout.files.sources[node.file].text, node.span.start).to_owned()
    }

    fn inner_indent(&self, block: &Node) -> String {
        let outer = self.indent_of(block);
        let inner = block
            .children
            .iter()
            .map(|child| self.indent_of(child))
            .find(|it| it.len() > outer.len());
        inner
            .filter(|_| block.body.is_some())
            .unwrap_or(outer + "    ")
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

/// Whether a redirect to this target would send a request over TLS for one of the names back to the site.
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
    let is_among = |name: &Pattern| {
        name.identifier()
            .is_some_and(|name| crate::pki::covers(names, &name))
    };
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
