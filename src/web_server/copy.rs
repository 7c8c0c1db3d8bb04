//! Our copies of the operator's blocks. A copy begins with two comments, whose wording is stored
//! data: the fingerprint of the block that was copied, and an id for each directive that we wrote.
//! The first tells when the copy is out of date. The second tells our directives from those that
//! the operator has added or removed since, which a new copy keeps.

use std::collections::{BTreeSet, HashSet};

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::marks::{self, COPIED, COPY_OF};
use super::sites::{Address, Layout, Site};
use super::tree::Node;
use super::{apache, nginx};
use crate::config::WebServer;
use crate::model::{Fingerprint, Identifier};

const ID_LENGTH: usize = 6;
const IDS_PER_LINE: usize = 10;
/// The directives in which a copy differs from its original.
const IDENTITY: [&str; 7] = [
    "server_name",
    "ssl_certificate",
    "ssl_certificate_key",
    "servername",
    "serveralias",
    "sslcertificatefile",
    "sslcertificatekeyfile",
];

/// A certificate's TLS lines as they were, before they were undone to be written anew.
#[derive(Default)]
pub(super) struct Earlier {
    pub copies: Vec<Copy>,
    /// The lines with which we gave a plain site TLS.
    pub lines: HashSet<String>,
    /// The addresses at which one of its sites was the default.
    pub default_at: BTreeSet<Address>,
}

/// A copy as it is in the config.
pub(super) struct Copy {
    pub names: Vec<Identifier>,
    pub body: String,
    pieces: Vec<Piece>,
    /// `None` without our comments.
    stamp: Option<Stamp>,
    /// Its original has changed and now redirects to it, so that it holds the only whole site.
    has_replaced_original: bool,
    is_outdated: bool,
}

struct Stamp {
    original: String,
    ids: Vec<String>,
}

/// A directive, with the comments before and beside it.
#[derive(Clone)]
struct Piece {
    id: String,
    directive: String,
    lines: Vec<String>,
}

impl Earlier {
    pub fn join(&mut self, other: Self) {
        self.copies.extend(other.copies);
        self.lines.extend(other.lines);
        self.default_at.extend(other.default_at);
    }

    pub fn copy_for(&self, names: &[Identifier]) -> Option<&Copy> {
        let mut copies = self.copies.iter();
        copies.find(|copy| copy.names.iter().any(|name| names.contains(name)))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.contains(text))
    }

    /// A site gets our settings with its first TLS, and later keeps those that it has.
    pub fn allows(&self, setting: &str) -> bool {
        self.lines.is_empty() || self.mentions(setting)
    }
}

impl Copy {
    /// `None` unless the site is a copy of ours.
    pub fn at(layout: &Layout, index: usize) -> Option<Self> {
        if !layout.is_copy(index) {
            return None;
        }

        let site = &layout.sites[index];
        let text = &layout.files.sources[site.node.file].text;
        let body = &text[site.node.body.clone()?];
        let mut copy = Self {
            names: site.identifiers(),
            body: body.to_owned(),
            pieces: pieces(layout.server, body),
            stamp: Stamp::read(body),
            has_replaced_original: false,
            is_outdated: false,
        };
        copy.compare_with_original(layout, index);
        Some(copy)
    }

    /// Whether the block that it was copied from has changed since.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Whether the operator has changed it.
    pub fn is_amended(&self) -> bool {
        let ids = self.pieces.iter().map(|piece| &piece.id);
        self.stamp.as_ref().is_some_and(|stamp| ids.ne(&stamp.ids))
    }

    /// Whether to drop it, for TLS lines in the original, would lose a line of the operator's.
    pub fn has_more_than(&self, layout: &Layout, original: &Site) -> bool {
        if self.stamp.is_some() {
            return self.is_amended() || self.has_replaced_original;
        }

        let text = &layout.files.sources[original.node.file].text;
        let original = pieces(
            layout.server,
            &text[original.node.body.clone().unwrap_or_default()],
        );
        self.pieces.iter().any(|piece| {
            let is_ours = piece.is_identity() || piece.directive == "listen";
            !is_ours && original.iter().all(|other| other.id != piece.id)
        })
    }

    fn compare_with_original(&mut self, layout: &Layout, index: usize) {
        let Some(stamp) = &self.stamp else {
            return;
        };
        let originals = possible_originals(layout, index, &self.names);
        if originals
            .iter()
            .any(|site| fingerprint(layout, site) == stamp.original)
        {
            return;
        }
        let Some(original) = originals.first() else {
            return;
        };

        let loops = match layout.server {
            WebServer::Nginx => nginx::self_redirects(original, &self.names),
            WebServer::Apache => apache::self_redirects(&original.node, &self.names),
        };
        self.has_replaced_original = !loops.is_empty();
        self.is_outdated = loops.is_empty();
    }

    /// What we wrote. Without our comments, that is what we would write again.
    fn written_ids(&self, fresh: &[Piece]) -> Vec<String> {
        if let Some(stamp) = &self.stamp {
            return stamp.ids.clone();
        }

        let is_fresh = |piece: &Piece| fresh.iter().any(|other| other.id == piece.id);
        let written = self
            .pieces
            .iter()
            .filter(|piece| piece.is_identity() || is_fresh(piece));
        written.map(|piece| piece.id.clone()).collect()
    }

    /// `fresh`, with the operator's changes.
    fn merged_into(&self, fresh: &[Piece]) -> Vec<Piece> {
        let base = self.written_ids(fresh);
        let ours = Changes::between(&base, fresh);
        let theirs = Changes::between(&base, &self.pieces);
        // A file that was copied for another site has had the same changes on both sides.
        let is_new_to_both =
            |piece: &Piece| ours.added.iter().flatten().any(|ours| ours.id == piece.id);

        let mut merged = Vec::new();
        for index in 0..=base.len() {
            merged.extend(ours.added[index].iter().copied());
            let added = theirs.added[index].iter().copied();
            merged.extend(added.filter(|piece| !piece.names_our_files() && !is_new_to_both(piece)));

            if let Some(Some(piece)) = theirs.kept.get(index) {
                let outlives_original = self.has_replaced_original && !piece.is_identity();
                if ours.kept[index].is_some() || outlives_original {
                    merged.push(piece);
                }
            } else if let Some(Some(piece)) = ours.kept.get(index)
                && piece.names_our_files()
            {
                merged.push(piece);
            }
        }
        merged.into_iter().cloned().collect()
    }
}

/// How a list of pieces differs from the one that was written.
struct Changes<'a> {
    /// For each written piece, its place now.
    kept: Vec<Option<&'a Piece>>,
    /// The new pieces before each written one, and at the end.
    added: Vec<Vec<&'a Piece>>,
}

impl<'a> Changes<'a> {
    fn between(base: &[String], pieces: &'a [Piece]) -> Self {
        let mut changes = Self {
            kept: vec![None; base.len()],
            added: vec![Vec::new(); base.len() + 1],
        };

        let ids: Vec<_> = pieces.iter().map(|piece| piece.id.clone()).collect();
        for operation in capture_diff_slices(Algorithm::Myers, base, &ids) {
            let (tag, old, new) = operation.as_tag_tuple();
            if tag != DiffTag::Equal {
                changes.added[old.start].extend(&pieces[new]);
                continue;
            }
            for (index, piece) in old.zip(&pieces[new]) {
                changes.kept[index] = Some(piece);
            }
        }
        changes
    }
}

impl Stamp {
    fn read(body: &str) -> Option<Self> {
        let after = |marker: &'static str| {
            let lines = body.lines();
            lines.filter_map(move |line| line.trim_ascii().strip_prefix(marker))
        };
        let ids = after(COPIED).flat_map(str::split_ascii_whitespace);
        Some(Self {
            original: after(COPY_OF).next()?.to_owned(),
            ids: ids.map(String::from).collect(),
        })
    }
}

impl Piece {
    fn new(directive: &str, text: &str) -> Self {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.retain(|line| !marks::is_marker(line));
        let words = lines.iter().flat_map(|line| line.split_ascii_whitespace());
        Self {
            id: short(Fingerprint::of_parts(words)),
            directive: directive.to_owned(),
            lines,
        }
    }

    fn is_identity(&self) -> bool {
        IDENTITY.contains(&self.directive.as_str())
    }

    fn names_our_files(&self) -> bool {
        self.is_identity() && self.lines.iter().any(|line| line.contains("/current/"))
    }
}

/// The inside of a copy of `original`: our comments, and `fresh` with the operator's changes.
pub(super) fn write(
    layout: &Layout,
    original: &Site,
    indent: &str,
    fresh: &str,
    earlier: Option<&Copy>,
) -> Vec<String> {
    let fresh = pieces(layout.server, fresh);

    let mut lines = vec![format!(
        "{indent}{COPY_OF}{}",
        fingerprint(layout, original)
    )];
    for pieces in fresh.chunks(IDS_PER_LINE) {
        let ids: Vec<_> = pieces.iter().map(|piece| piece.id.as_str()).collect();
        lines.push(format!("{indent}{COPIED}{}", ids.join(" ")));
    }

    let merged = match earlier {
        Some(earlier) => earlier.merged_into(&fresh),
        None => fresh,
    };
    lines.extend(merged.into_iter().flat_map(|piece| piece.lines));
    lines
}

/// Text that cannot be parsed is one piece.
fn pieces(server: WebServer, body: &str) -> Vec<Piece> {
    let nodes = match server {
        WebServer::Nginx => nginx::parse(body, 0),
        WebServer::Apache => apache::parse(body, 0),
    };

    let mut pieces = Vec::new();
    let mut done = 0;
    for node in nodes.unwrap_or_default() {
        let rest_of_line = body[node.span.end..].split_inclusive('\n').next();
        let rest_of_line = rest_of_line.unwrap_or_default();
        let code = rest_of_line.split('#').next().unwrap_or_default();

        let mut end = node.span.end;
        if code.trim_ascii().is_empty() {
            end += rest_of_line.len();
        }
        pieces.push(Piece::new(&node.name, without_first_break(body, done, end)));
        done = end;
    }

    let last = Piece::new("", body[done..].trim_ascii_end());
    if last.lines.iter().any(|line| !line.trim_ascii().is_empty()) {
        pieces.push(last);
    }
    pieces
}

/// A body begins with the end of its opening line.
fn without_first_break(body: &str, start: usize, end: usize) -> &str {
    let text = &body[start..end];
    if start == 0 {
        return text.trim_start_matches(['\r', '\n']);
    }
    text
}

/// The plain sites of a copy's names, and the TLS site that it stands beside. An original lies in
/// the file of its copy.
fn possible_originals<'a>(layout: &'a Layout, copy: usize, names: &[Identifier]) -> Vec<&'a Site> {
    let mut found = Vec::new();
    for group in layout.groups.values().filter(|group| !group.listen.is_tls) {
        let sites = names.iter().map(|name| group.site_for(&name.to_string()));
        found.extend(sites.map(|site| site.unwrap_or(group.default)));
    }

    let before = (0..copy).rev().find(|site| !layout.is_copy(*site));
    let neighbours = layout.original_after(copy).into_iter().chain(before);
    found.extend(neighbours.filter(|site| layout.sites[*site].has_tls()));
    found.dedup();

    let file = layout.sites[copy].node.file;
    let sites = found.into_iter().map(|site| &layout.sites[site]);
    let is_beside = |site: &&Site| site.node.file == file && !site.is_main_server();
    sites.filter(is_beside).collect()
}

/// Of what a copy takes from a block: the operator's directives, but for its names and addresses.
fn fingerprint(layout: &Layout, site: &Site) -> String {
    let mut words = Vec::new();
    collect_words(layout, &site.node, &mut words);
    short(Fingerprint::of_parts(words))
}

fn collect_words<'a>(layout: &Layout, block: &'a Node, words: &mut Vec<&'a str>) {
    for node in &block.children {
        let is_identity = IDENTITY.contains(&node.name.as_str()) || node.name == "listen";
        let region = layout.files.region_of(node);
        if is_identity || region.is_some_and(marks::Region::is_insertion) {
            continue;
        }

        words.push(&node.name);
        words.extend(node.args.iter().map(String::as_str));
        // A copy includes the same file.
        if !node.is_include() {
            collect_words(layout, node, words);
        }
    }
}

fn short(fingerprint: Fingerprint) -> String {
    fingerprint.to_string().chars().take(ID_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(written: &str, now: &str, fresh: &str) -> String {
        let pieces = |text: &str| pieces(WebServer::Nginx, &text.replace(' ', ";\n"));
        let ids = pieces(written).into_iter().map(|piece| piece.id);
        let copy = Copy {
            names: Vec::new(),
            body: String::new(),
            pieces: pieces(now),
            stamp: Some(Stamp {
                original: String::new(),
                ids: ids.collect(),
            }),
            has_replaced_original: false,
            is_outdated: false,
        };

        let merged = copy.merged_into(&pieces(fresh));
        let lines = merged.into_iter().flat_map(|piece| piece.lines);
        lines.collect::<String>().replace(';', " ")
    }

    #[test]
    fn a_new_copy_keeps_the_operators_changes() {
        for (written, now, fresh, merged) in [
            ("a b ", "a b ", "a c ", "a c "),
            ("a b ", "a deny b ", "a b c ", "a deny b c "),
            ("a b c ", "a c ", "a b c d ", "a c d "),
            ("a b ", "a x ", "c a b ", "c a x "),
            // The operator's line is the same as one of ours.
            ("a b ", "a b a ", "a b ", "a b a "),
            // Both were changed in the same way.
            ("a b ", "a x ", "a x ", "a x "),
        ] {
            assert_eq!(
                merge(written, now, fresh),
                merged,
                "{written}/{now}/{fresh}"
            );
        }
    }
}
