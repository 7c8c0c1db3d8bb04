//! Our copies of the operator's blocks. A copy begins with comments, whose wording is stored data:
//! an outline of the block that was copied, and an id for each directive that we wrote. The first
//! tells when the copy is out of date. The second tells our directives from those that the operator
//! has added or removed since, which a new copy keeps.

mod merge;
mod original;
mod pieces;
mod snippets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};

use self::original::Outline;
use self::pieces::{Piece, pieces};
pub(super) use self::snippets::snippet_stamp;
use super::marks::{COPIED, COPY_OF, Kind, SHARED};
use super::sites::{ANY_IPV6, Address, HTTP_PORT, HTTPS_PORT, Layout, Site};
use super::tree::{Node, SyntaxError};
use super::{apache, nginx};
use crate::config::WebServer;
use crate::model::{Fingerprint, Identifier};

const ID_LENGTH: usize = 6;
const IDS_PER_LINE: usize = 6;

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
    /// Its original has been cut down to a redirect to it, so that it holds the only whole site.
    has_replaced_original: bool,
    is_outdated: bool,
}

struct Stamp {
    original: Outline,
    ids: Vec<String>,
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
        let names = site.names.iter().filter_map(|name| name.text.parse().ok());
        let mut copy = Self {
            names: names.collect(),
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
        let Some(Stamp { original: then, .. }) = &self.stamp else {
            return;
        };
        let Some((site, now)) = original::find(layout, index, &self.names, then) else {
            return;
        };

        self.has_replaced_original =
            now.has_lost_since(then) && original::only_redirects(layout, site, &self.names);
        self.is_outdated = if self.has_replaced_original {
            now.has_gained_since(then)
        } else {
            now.differs_from(then)
        };
    }
}

impl Stamp {
    fn read(body: &str) -> Option<Self> {
        let after = |marker: &'static str| {
            let lines = body.lines();
            let rests = lines.filter_map(move |line| line.trim_ascii().strip_prefix(marker));
            rests.flat_map(str::split_ascii_whitespace)
        };
        Some(Self {
            original: Outline::from_words(after(COPY_OF))?,
            ids: after(COPIED).map(String::from).collect(),
        })
    }

    fn lines(&self, indent: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for (marker, words) in [(COPY_OF, &self.original.words()), (COPIED, &self.ids)] {
            for chunk in words.chunks(IDS_PER_LINE) {
                lines.push(format!("{indent}{marker}{}", chunk.join(" ")));
            }
        }
        lines
    }
}

/// Whether the TLS lines that we wrote for a site were made from text that has changed since.
pub(super) fn has_outdated_lines(layout: &Layout, site: usize) -> bool {
    match Copy::at(layout, site) {
        Some(copy) => copy.is_outdated(),
        None => snippets::have_changed(layout, &layout.sites[site]) || lacks_ipv6(layout, site),
    }
}

/// Whether a block has come to listen on `[::]:80` since we gave it TLS, and its names have no TLS
/// over IPv6.
pub(super) fn lacks_ipv6(layout: &Layout, index: usize) -> bool {
    let site = &layout.sites[index];
    let plain = Address::new(ANY_IPV6, HTTP_PORT);
    let mut listens = site.listens.iter();
    if !listens.any(|listen| listen.address == plain) || !has_our_listen(layout, site) {
        return false;
    }

    let names = site.identifiers();
    let mut groups = layout.groups.values();
    !groups.any(|group| {
        let address = &group.listen.address;
        let has = |name: &Identifier| group.site_for(&name.to_string()).is_some();
        let rules_it_out = if group.listen.is_tls {
            names.iter().any(has) || site.listens.iter().any(|own| own.address == *address)
        } else {
            address.port == HTTPS_PORT
        };
        address.is_ipv6() && rules_it_out
    })
}

/// Whether it is an nginx block that has its TLS from us.
fn has_our_listen(layout: &Layout, site: &Site) -> bool {
    let mut listens = site.node.all("listen");
    listens.any(|node| is_our_tls_line(layout, node))
}

fn is_our_tls_line(layout: &Layout, node: &Node) -> bool {
    let region = layout.files.region_of(node);
    region.is_some_and(|region| region.mark.kind == Kind::Tls && region.mark.owner != SHARED)
}

/// The inside of a copy of `original`: our comments, and `fresh` with the operator's changes.
pub(super) fn write(
    layout: &Layout,
    original: &Site,
    names: &[Identifier],
    indent: &str,
    fresh: &str,
    earlier: Option<&Copy>,
) -> Vec<String> {
    let fresh = pieces(layout.server, fresh);
    let stamp = Stamp {
        original: Outline::of(layout, original, names),
        ids: fresh.iter().map(|piece| piece.id.clone()).collect(),
    };

    let merged = match earlier {
        Some(earlier) => earlier.merged_into(&fresh),
        None => fresh,
    };
    let mut lines = stamp.lines(indent);
    lines.extend(merged.into_iter().flat_map(|piece| piece.lines));
    lines
}

/// Includes are not followed.
fn parse(server: WebServer, text: &str) -> Result<Vec<Node>, SyntaxError> {
    match server {
        WebServer::Nginx => nginx::parse(text, 0),
        WebServer::Apache => apache::parse(text, 0),
    }
}

fn id_of(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let fingerprint = Fingerprint::of_parts(words).to_string();
    fingerprint.chars().take(ID_LENGTH).collect()
}
