//! A TLS copy that lies in its site's file, and yet is read after all other sites. The first site on
//! an address is its default, and that must not change. So the copy is a macro, which the main file
//! uses at its end, for as long as the site is enabled.

use std::collections::{BTreeSet, HashSet};

use crate::model::{Fingerprint, Identifier};
use crate::web_server::editor::{Editor, INDENT, enclosed};
use crate::web_server::marks::SHARED;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::Source;

const PREFIX: &str = "certkeeper_";

pub(super) fn add(editor: &mut Editor<'_>, site: &Site, names: &[Identifier], copy: Vec<String>) {
    let id = Fingerprint::of_parts(names.iter().map(ToString::to_string)).short();
    let name = format!("{PREFIX}{id:08x}");

    // A variable may have another value by then, or none.
    let mut lines = vec![format!("Define {name}")];
    let mut body = Vec::new();
    for variable in variables_of(editor.layout, site) {
        lines.push(format!("Define {name}_{variable} \"${{{variable}}}\""));
        body.push(format!("Define {variable} \"${{{name}_{variable}}}\""));
    }
    body.extend(copy);
    lines.extend(enclosed(&format!("<Macro {name}>"), body, "</Macro>"));
    editor.after(&site.node, lines);

    let call = format!("Use {name}");
    let main = &editor.layout.files.sources[editor.layout.root.file];
    if main.text.lines().all(|line| line.trim_ascii() != call) {
        let body = vec![format!("{INDENT}{call}")];
        let lines = enclosed(&format!("<IfDefine {name}>"), body, "</IfDefine>");
        editor.shared(|editor| editor.at_end_of_main_file(lines));
    }
}

/// Those that a `Define` sets and the site uses.
fn variables_of<'a>(layout: &'a Layout, site: &Site) -> BTreeSet<&'a str> {
    let mut nodes = site.node.descendants();
    nodes.push(&site.node);
    let is_used = |name: &&str| {
        let variable = format!("${{{name}}}");
        nodes
            .iter()
            .any(|node| layout.files.text_of(node).contains(&variable))
    };
    layout
        .root
        .all("define")
        .map(|node| node.arg(0))
        .filter(is_used)
        .collect()
}

/// The starts of the regions in the main file that use a macro which none of `texts` has.
pub(in crate::web_server) fn unused_macro_calls<'a>(
    main: &Source,
    texts: impl Iterator<Item = &'a str>,
) -> Vec<usize> {
    let mut calls = Vec::new();
    for region in main
        .regions
        .iter()
        .filter(|region| region.mark.owner == SHARED)
    {
        let mut lines = region.lines(&main.text);
        calls.extend(lines.find_map(|line| Some((line.strip_prefix("Use ")?, region.span.start))));
    }
    if calls.is_empty() {
        return Vec::new();
    }

    let lines = texts.flat_map(str::lines).map(str::trim_ascii);
    let defined: HashSet<_> = lines
        .filter_map(|line| line.strip_prefix("<Macro ")?.strip_suffix('>'))
        .collect();
    calls.retain(|(name, _)| !defined.contains(name));
    calls.into_iter().map(|(_, start)| start).collect()
}
