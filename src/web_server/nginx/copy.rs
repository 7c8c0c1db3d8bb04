//! A copy of a `server` block, for some of its names.

use regex_lite::{NoExpand, Regex};

use super::edit::{is_pair_line, name_line, pair_lines, server_block};
use crate::model::Identifier;
use crate::web_server::editor::{Editor, Rendering, stays_out_of_copies};
use crate::web_server::sites::{Pattern, Site};
use crate::web_server::tree::{Node, stored};

const SERVER_NAME_VARIABLE: &str = r"\$server_name\b|\$\{server_name\}";

/// A block that answers for `names` as `site` does. `head` has its addresses.
pub(super) fn copy(
    editor: &mut Editor<'_>,
    site: &Site,
    names: &[Identifier],
    mut head: Vec<String>,
    loops: &[&Node],
) -> Vec<String> {
    let layout = editor.layout;
    let first_name = site.names.first().and_then(Pattern::identifier);
    let mut names = names.to_vec();
    names.sort_by_key(|name| Some(name) != first_name.as_ref());

    head.push(name_line(&names));
    head.extend(pair_lines(&editor.pairs_for(site)));
    head.extend(capture_lines(site, &names));

    let lost_name = lost_name(site, &names);
    let is_reworded = |node: &Node| lost_name.is_some() && uses_server_name(node);
    let is_dropped = |node: &Node| {
        is_identity(node)
            || stays_out_of_copies(layout, site, node)
            || loops.iter().any(|redirect| redirect.is(node))
    };

    let rendering = Rendering {
        is_dropped: &is_dropped,
        is_reworded: &is_reworded,
    };
    let mut body = editor.body_of(site, &rendering);
    if let Some(name) = lost_name
        && let Ok(variable) = Regex::new(SERVER_NAME_VARIABLE)
    {
        body = variable
            .replace_all(&body, NoExpand(&stored(&name.text)))
            .into_owned();
    }
    server_block(editor.copy_of(site, &names, &head, &body))
}

/// `$server_name` is a block's first name. This is it, if a copy for `names` has another.
pub(in crate::web_server) fn lost_name<'a>(
    site: &'a Site,
    names: &[Identifier],
) -> Option<&'a Pattern> {
    site.names.first().filter(|first| {
        let is_kept = first.identifier().is_some_and(|name| names.contains(&name));
        !is_kept && !first.text.is_empty() && !first.text.starts_with('~')
    })
}

pub(in crate::web_server) fn uses_server_name(node: &Node) -> bool {
    let mut args = node.args.iter();
    args.any(|arg| arg.contains("$server_name") || arg.contains("${server_name}"))
}

/// A copy has plain names. These tests set the captures of the expressions that they matched.
fn capture_lines(site: &Site, names: &[Identifier]) -> Vec<String> {
    let (expressions, others): (Vec<_>, Vec<_>) = site
        .names
        .iter()
        .partition(|name| name.text.starts_with('~'));

    let mut lines = Vec::new();
    for name in names.iter().map(ToString::to_string) {
        if others.iter().any(|pattern| pattern.may_match(&name)) {
            continue;
        }
        let matched = expressions.iter().find(|pattern| pattern.may_match(&name));
        let Some(pattern) = matched.filter(|pattern| pattern.text.contains('(')) else {
            continue;
        };

        let expression = pattern.text[1..]
            .replace(r"\\", r"\\\\")
            .replace('"', "\\\"");
        let line = stored(&format!("if ($host ~* \"{expression}\") {{ }}"));
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// Whether a copy of the block has its own version of this directive.
fn is_identity(node: &Node) -> bool {
    is_pair_line(node) || ["listen", "server_name"].contains(&node.name.as_str())
}
