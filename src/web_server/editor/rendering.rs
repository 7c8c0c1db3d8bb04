//! The operator's text, written again: in a copy of a block, or in the place of an include.

use std::iter;
use std::ops::Range;

use super::{Editor, NodeTest, indented, spaced};
use crate::model::{Identifier, Problem, text};
use crate::pki::covers;
use crate::web_server::copy;
use crate::web_server::marks::{self, Kind};
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::Node;

impl Editor<'_> {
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
        let files = &self.layout.files;
        let is_old_and_shared = |node: &Node| is_old(node) && files.is_shared(node);

        for child in &block.children {
            if is_old(child) {
                self.replace(child, unplaced.take().unwrap_or_default());
            } else if child.is_include() && child.descendants().into_iter().any(is_old_and_shared) {
                let mut lines = unplaced.take().unwrap_or_default();
                self.check_dropped(child, is_old);
                let included = self.inline(child, &Rendering::without(is_old));
                let included = included.lines().filter(|line| !marks::is_marker(line));
                lines.extend(self.snippet_stamps(child, is_old));
                lines.extend(included.map(|line| line.trim_ascii().to_owned()));
                self.replace(child, lines);
            } else if child.is_transparent {
                self.substitute_in(child, is_old, unplaced);
            }
        }
    }

    /// For an include that is inlined, and for those in it that are inlined with it.
    fn snippet_stamps(&self, include: &Node, is_old: NodeTest<'_>) -> Vec<String> {
        let rendering = Rendering::without(is_old);
        let nodes = iter::once(include).chain(include.descendants());
        nodes
            .filter(|node| node.is_include() && rendering.changes_inside(node))
            .filter_map(|node| copy::snippet_stamp(self.layout, node))
            .collect()
    }

    /// The text inside a site's block, for a copy of it.
    pub fn body_of(&mut self, site: &Site, rendering: &Rendering<'_>) -> String {
        let block = &site.node;
        self.check_dropped(block, rendering.is_dropped);
        match &block.body {
            Some(body) => self.render(block, body.clone(), rendering),
            None => String::new(),
        }
    }

    /// The inside of a copy of `site` for `names`: `head`, and then `body`.
    pub fn copy_of(
        &mut self,
        site: &Site,
        names: &[Identifier],
        head: &[String],
        body: &str,
    ) -> Vec<String> {
        let indent = self.inner_indent(&site.node);
        let mut lines = indented(&indent, head);
        let body = body.trim_start_matches(['\r', '\n']).trim_ascii_end();
        lines.extend(body.lines().map(String::from));

        self.check_joining(site, names);
        let earlier = self.earlier.copy_for(names);
        copy::write(
            self.layout,
            site,
            names,
            &indent,
            &lines.join("\n"),
            earlier,
        )
    }

    /// A name that a TLS site serves must not move to a copy that has other rules.
    fn check_joining(&mut self, site: &Site, names: &[Identifier]) {
        let layout = self.layout;
        let Some(earlier) = self.earlier.copy_for(names) else {
            return;
        };
        let joins = |name: &&Identifier| !covers(&earlier.names, name) && layout.has_tls_for(name);
        let Some(name) = names.iter().find(joins) else {
            return;
        };
        if !site.has_tls() || !earlier.is_amended() {
            return;
        }

        let what = format!(
            "{name} would move from its block in {} to certkeeper's copy for {}, which has been \
             edited and so has other rules",
            text::path(&layout.files.sources[site.node.file].path),
            spaced(&earlier.names)
        );
        let fix =
            format!("take those edits out of the copy, or give {name} a certificate of its own");
        self.refuse(Problem::new(what).with_fix(fix));
    }

    fn check_dropped(&mut self, block: &Node, is_dropped: NodeTest<'_>) {
        for node in block.descendants() {
            if is_dropped(node) {
                self.refuse_if_expanded(node);
            }
        }
    }

    /// The text of a span of `block`, without the dropped directives.
    fn render(&self, block: &Node, span: Range<usize>, rendering: &Rendering<'_>) -> String {
        let text = &self.layout.files.sources[block.file].text;
        let mut result = String::new();
        let mut done = span.start;
        for child in &block.children {
            let mut cut = child.span.clone();
            let replacement = if (rendering.is_dropped)(child) {
                cut = marks::whole_lines(text, &cut).unwrap_or(cut);
                String::new()
            } else if rendering.changes_inside(child) {
                self.render_node(child, rendering)
            } else {
                continue;
            };

            result.push_str(text.get(done..cut.start).unwrap_or_default());
            result.push_str(&replacement);
            done = cut.end;
        }
        result + text.get(done..span.end).unwrap_or_default()
    }

    fn render_node(&self, node: &Node, rendering: &Rendering<'_>) -> String {
        if !node.is_include() {
            self.render(node, node.span.clone(), rendering)
        } else if rendering.changes_inside(node) {
            self.inline(node, rendering)
        } else {
            self.layout.files.text_of(node).to_owned()
        }
    }

    /// The text of what an include brings in, without the dropped directives.
    fn inline(&self, include: &Node, rendering: &Rendering<'_>) -> String {
        let kept: Vec<_> = include
            .children
            .iter()
            .filter(|node| !(rendering.is_dropped)(node))
            .map(|node| self.render_node(node, rendering))
            .collect();
        kept.join(&format!("\n{}", self.indent_of(include)))
    }
}

/// How a block's text changes in a copy.
pub(in crate::web_server) struct Rendering<'a> {
    pub is_dropped: NodeTest<'a>,
    /// The directives whose text the caller will change, so that no include may hide it.
    pub is_reworded: NodeTest<'a>,
}

impl<'a> Rendering<'a> {
    pub fn without(is_dropped: NodeTest<'a>) -> Self {
        Self {
            is_dropped,
            is_reworded: &|_| false,
        }
    }

    fn changes_inside(&self, node: &Node) -> bool {
        let changes = |node: &Node| (self.is_dropped)(node) || (self.is_reworded)(node);
        node.descendants().into_iter().any(changes)
    }
}

/// Whether we added it for this block alone. Of our lines, a copy takes only the route.
pub(in crate::web_server) fn stays_out_of_copies(
    layout: &Layout,
    site: &Site,
    node: &Node,
) -> bool {
    let Some(region) = layout.files.region_of(node) else {
        return false;
    };
    let holds_site = node.file == site.node.file && region.span.start < site.node.span.start;
    region.mark.kind != Kind::Route && region.is_insertion() && !holds_site
}
