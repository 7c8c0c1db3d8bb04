//! What the operator's redirects have in common in both servers.

use regex_lite::Regex;

use super::NodeTest;
use crate::model::Identifier;
use crate::web_server::marks::Kind;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::Node;

/// The variables for the site's own host.
const HOST_VARIABLES: [&str; 8] = [
    "$host",
    "${host}",
    "$http_host",
    "${http_host}",
    "$server_name",
    "${server_name}",
    "%{server_name}",
    "%{http_host}",
];

/// Whether a redirect to this target would send a TLS request for one of the names back to the
/// same site.
pub(in crate::web_server) fn leads_to_itself(target: &str, names: &[Identifier]) -> bool {
    let target = target.to_ascii_lowercase();
    let Some(rest) = target.strip_prefix("https://") else {
        return false;
    };
    let host = rest.split(['/', '$', '%', ':']).next().unwrap_or_default();
    HOST_VARIABLES
        .iter()
        .any(|variable| rest.starts_with(variable))
        || names.iter().any(|name| name.to_string() == host)
}

/// Whether a redirect of the operator's sends the whole site to HTTPS, under whatever condition.
pub(in crate::web_server) fn redirects_to_https(layout: &Layout, site: &Site) -> bool {
    let names = site.identifiers();
    redirects_whole_site(&site.node, &|node| {
        let region = layout.files.region_of(node);
        let mut args = node.args.iter();
        region.is_none_or(|region| region.mark.kind != Kind::Redirect)
            && args.any(|arg| leads_to_itself(arg, &names))
    })
}

/// Whether one of the chosen directives is a redirect for any path.
pub(in crate::web_server) fn redirects_whole_site(block: &Node, is_chosen: NodeTest<'_>) -> bool {
    block.children.iter().any(|node| {
        let is_for_a_part = node.name.starts_with("location") && node.args != ["/"];
        (takes_any_path(node) && is_chosen(node))
            || (!is_for_a_part && redirects_whole_site(node, is_chosen))
    })
}

fn takes_any_path(node: &Node) -> bool {
    // An expression that we cannot run most likely makes an exception for some path.
    let matches_any = |from: &str| {
        Regex::new(from)
            .ok()
            .is_none_or(|regex| regex.is_match("/any/page"))
    };
    let from = node.args.iter().rev().nth(1).map_or("", String::as_str);

    match node.name.as_str() {
        "return" => node.args != ["404"],
        "rewrite" | "rewriterule" => matches_any(node.arg(0)),
        "redirectmatch" => matches_any(from),
        // In a section it has no path, and this argument is its status.
        "redirect" | "redirectpermanent" | "redirecttemp" => from == "/" || !from.starts_with('/'),
        _ => false,
    }
}
