//! What the edits of nginx and Apache have in common.

mod redirects;
mod rendering;

use std::mem;
use std::ops::Range;
use std::path::Path;

pub(super) use self::redirects::{leads_to_itself, redirects_to_https, redirects_whole_site};
pub(super) use self::rendering::{Rendering, stays_out_of_copies};
use super::copy::Earlier;
use super::draft::Draft;
use super::inspect::leaf_at;
use super::marks::{self, Edit, Kind, Mark};
use super::needs::{NewTlsSite, Redirect};
use super::sites::{HTTPS_PORT, Layout, Site};
use super::tree::{MAIN_FILE, Node, stored};
use super::wanted::{Pair, Wanted};
use crate::model::{Identifier, KeyType, Problem};

/// One level, where the config shows no indent of its own.
pub(super) const INDENT: &str = "    ";
pub(super) const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// A test that picks directives.
pub(super) type NodeTest<'a> = &'a dyn Fn(&Node) -> bool;

/// How one server spells each edit.
pub(super) trait Dialect {
    /// Loads the modules and opens the ports that the next round of edits needs.
    fn prepare(&self, draft: &mut Draft, kind: Kind, jobs: &[Job]) -> Result<(), Problem>;

    /// Answers challenges from our webroot, ahead of all that the site does.
    fn add_route(&self, editor: &mut Editor<'_>, site: &Site);

    /// Adds a site on port 80, for names that are only served over TLS.
    fn add_plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]);

    /// Serves what a plain site serves for these names over TLS too.
    fn add_tls(&self, editor: &mut Editor<'_>, site: &Site, tls: &NewTlsSite, sharing: Sharing);

    /// Gives a TLS site our certificate in the place of its own.
    fn replace_certificate(&self, editor: &mut Editor<'_>, site: &Site);

    /// Serves these names of a TLS site from a copy of it, which has our certificate.
    fn split(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier]);

    /// The lines that redirect a plain site's requests for these names to TLS.
    fn redirect_lines(
        &self,
        layout: &Layout,
        redirect: &Redirect,
        names: &[Identifier],
    ) -> Vec<String>;
}

/// Whether another certificate gets TLS from the same plain site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Alone,
    WithAnother,
}

/// A certificate that gets lines, with what it had before they were undone.
pub(super) struct Job {
    pub wanted: Wanted,
    pub earlier: Earlier,
}

impl From<Wanted> for Job {
    fn from(wanted: Wanted) -> Self {
        Self {
            wanted,
            earlier: Earlier::default(),
        }
    }
}

/// Collects the edits for one certificate.
pub(super) struct Editor<'a> {
    pub layout: &'a Layout,
    pub job: &'a Job,
    pub wanted: &'a Wanted,
    pub earlier: &'a Earlier,
    pub mark: Mark,
    edits: Vec<Edit>,
    /// Why one of the edits cannot be made.
    refusal: Option<Problem>,
}

impl<'a> Editor<'a> {
    pub fn new(layout: &'a Layout, job: &'a Job, kind: Kind) -> Self {
        Self {
            layout,
            job,
            wanted: &job.wanted,
            earlier: &job.earlier,
            mark: Mark {
                owner: job.wanted.name.to_string(),
                kind,
            },
            edits: Vec::new(),
            refusal: None,
        }
    }

    pub fn finish(self) -> Result<Vec<Edit>, Problem> {
        match self.refusal {
            Some(problem) => Err(problem),
            None => Ok(self.edits),
        }
    }

    pub fn refuse(&mut self, problem: Problem) {
        self.refusal.get_or_insert(problem);
    }

    /// The text of a macro stands for many sites, and has parameters in the place of their names.
    fn refuse_if_expanded(&mut self, node: &Node) {
        if !node.is_expanded {
            return;
        }
        let files = &self.layout.files;
        let what = format!(
            "its site is made by the macro {} ({}), and certkeeper edits no macro",
            files.macro_around(node).unwrap_or_default(),
            files.place_of(node)
        );
        let fix = "write this site out in a <VirtualHost> of its own, or give the macro the lines \
                   that `attach --print` shows";
        self.refuse(Problem::new(what).with_fix(fix));
    }

    /// Our pairs, and those of the site that have an algorithm which ours lack.
    pub fn pairs_for(&self, site: &Site) -> Vec<Pair> {
        let mut pairs: Vec<_> = self.wanted.pairs().cloned().collect();
        if site.certificates.len() < 2 {
            return pairs;
        }

        for (fullchain, key) in site.certificates.iter().zip(&site.keys) {
            let Some(leaf) = leaf_at(fullchain) else {
                continue;
            };
            let is_rsa = leaf.key_type.is_none_or(KeyType::is_rsa);
            if pairs.iter().all(|pair| pair.is_rsa != is_rsa) {
                pairs.push(Pair {
                    fullchain: fullchain.clone(),
                    key: key.clone(),
                    is_rsa,
                });
            }
        }
        pairs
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
        let indent = self.inner_indent(block);
        self.push(block, at..at, indented(&indent, &lines), indent);
    }

    pub fn at_end_of_main_file(&mut self, lines: Vec<String>) {
        let at = self.layout.files.sources[MAIN_FILE].text.len();
        self.push(&self.layout.root, at..at, lines, String::new());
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
        self.refuse_if_expanded(node);
        self.edits.push(Edit {
            file: node.file,
            span,
            mark: self.mark.clone(),
            lines,
            indent,
        });
    }
}

/// The names as alternatives of a regular expression.
pub(super) fn any_of<'a>(names: impl IntoIterator<Item = &'a Identifier>) -> String {
    let escaped = |name: &Identifier| name.to_string().replace('.', r"\.").replace('*', "[^.]+");
    names.into_iter().map(escaped).collect::<Vec<_>>().join("|")
}

pub(super) fn spaced(names: impl IntoIterator<Item = impl ToString>) -> String {
    names
        .into_iter()
        .map(|name| name.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

/// For use between double quotes.
pub(super) fn path_text(path: &Path) -> String {
    stored(&path.to_string_lossy().replace('"', "\\\""))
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
