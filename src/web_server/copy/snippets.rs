//! The includes whose lines we have written into a site in their place. A comment names each, with
//! an id of what it held. The config may not read it any more, so it is read here.

use std::path::{Path, PathBuf};

use super::{id_of, parse};
use crate::web_server::marks::{self, INLINED, Region};
use crate::web_server::nginx;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::{self, Node, Overlay, Reader, decoded, stored};

/// Apache's directive that includes a macro.
const USE: &str = "use";

/// `None` if the snippet cannot be read, or named in a comment.
pub(in crate::web_server) fn snippet_stamp(layout: &Layout, include: &Node) -> Option<String> {
    let (directive, target) = (&include.name, include.arg(0));
    if target.contains('\n') {
        return None;
    }

    let id = content_id(layout, directive, target)?;
    Some(stored(&format!("{INLINED}{id} {directive} {target}")))
}

/// One that is gone leaves nothing to refresh the site from.
pub(super) fn have_changed(layout: &Layout, site: &Site) -> bool {
    stamps_in(layout, site).into_iter().any(|stamp| {
        let stamp = decoded(stamp);
        let words: Vec<_> = stamp.splitn(3, ' ').collect();
        let [id, directive, target] = words[..] else {
            return false;
        };
        content_id(layout, directive, target).is_some_and(|now| now != id)
    })
}

fn stamps_in<'a>(layout: &'a Layout, site: &Site) -> Vec<&'a str> {
    let files = &layout.files;
    let block = &site.node;
    let is_inside = |region: &&Region| block.span.contains(&region.span.start);
    let inside = files.sources[block.file].regions.iter().filter(is_inside);
    let mut regions: Vec<_> = inside.map(|region| (block.file, region)).collect();
    for node in block.distinct_descendants() {
        regions.extend(files.region_of(node).map(|region| (node.file, region)));
    }
    regions.sort_by_key(|(file, region)| (*file, region.span.start));
    regions.dedup_by_key(|(file, region)| (*file, region.span.start));

    let mut stamps = Vec::new();
    for (file, region) in regions {
        let lines = files.sources[file].text[region.span.clone()].lines();
        stamps.extend(lines.filter_map(|line| line.trim_ascii().strip_prefix(INLINED)));
    }
    stamps
}

fn content_id(layout: &Layout, directive: &str, target: &str) -> Option<String> {
    let nodes = if directive == USE {
        macros_named(layout, target)
    } else {
        included(layout, target)?
    };
    if nodes.is_empty() {
        return None;
    }

    let root = Node::root(nodes);
    let mut words = Vec::new();
    for node in root.descendants() {
        let name = node.name.as_str();
        if !name.starts_with("ssl_certificate") && !name.starts_with("sslcertificate") {
            words.push(&node.name);
            words.extend(&node.args);
        }
    }
    Some(id_of(words))
}

fn macros_named(layout: &Layout, name: &str) -> Vec<Node> {
    let is_definition =
        |node: &&Node| node.name == "macro" && node.arg(0).eq_ignore_ascii_case(name);
    let definitions = layout.root.all("macro").filter(is_definition);
    definitions
        .flat_map(|node| operators_nodes(layout, layout.files.text_of(node)))
        .collect()
}

fn included(layout: &Layout, pattern: &str) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    for path in expand(&layout.folder, pattern) {
        // To Apache, a folder stands for all that is in it.
        let files = if path.is_dir() {
            expand(&path, "*")
        } else {
            vec![path]
        };
        for file in files.iter().filter(|file| !file.is_dir()) {
            nodes.extend(operators_nodes(layout, &tree::read(file).ok()?));
        }
    }
    Some(nodes)
}

fn expand(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let overlay = Overlay::new();
    let mut reader = Reader::new(&overlay, nginx::parse);
    reader.expand(folder, pattern)
}

/// The last site that includes a snippet has our lines in it.
fn operators_nodes(layout: &Layout, text: &str) -> Vec<Node> {
    let text = marks::undo(text, |_| true, |_| true);
    parse(layout.server, &text).unwrap_or_default()
}
