//! The operator's own redirects that would loop over TLS.

use crate::model::Identifier;
use crate::web_server::editor::leads_to_itself;
use crate::web_server::sites::Site;
use crate::web_server::tree::Node;

/// The last two stand for the block's first name.
const HOST_VARIABLES: [&str; 6] = [
    "$host",
    "${host}",
    "$http_host",
    "${http_host}",
    "$server_name",
    "${server_name}",
];

/// Those to the request's own host, or to one of `names`.
pub(in crate::web_server) fn self_redirects<'a>(
    site: &'a Site,
    names: &[Identifier],
) -> Vec<&'a Node> {
    let first = site.names.first().and_then(|name| name.identifier());
    let own_hosts = match first {
        Some(first) if !names.contains(&first) => &HOST_VARIABLES[..4],
        _ => &HOST_VARIABLES[..],
    };

    let mut found = find(&site.node, own_hosts, names);
    // certbot ends a block that only redirects with `return 404`.
    if !found.is_empty() {
        found.extend(site.node.all("return").filter(|node| node.args == ["404"]));
    }
    found
}

fn find<'a>(block: &'a Node, own_hosts: &[&str], names: &[Identifier]) -> Vec<&'a Node> {
    let mut found = Vec::new();
    for node in block.directives() {
        match node.name.as_str() {
            "return" | "rewrite" if is_self_redirect(node, own_hosts, names) => found.push(node),
            "if" if needs_proxy_header(node) => found.extend(find(node, own_hosts, names)),
            // Under a test of the host, a redirect to a fixed name is for the site's other names.
            "if" if tests_host(node) => found.extend(find(node, own_hosts, &[])),
            "location" => {
                let mut inner = find(node, own_hosts, names);
                if node.args != ["/"] {
                    inner.retain(|redirect| keeps_uri(redirect));
                }
                found.extend(inner);
            }
            _ => {}
        }
    }
    found
}

fn is_self_redirect(node: &Node, own_hosts: &[&str], names: &[Identifier]) -> bool {
    let keeps_path = node.name == "return" || node.arg(1).contains('$');
    let mut args = node.args.iter();
    keeps_path && args.any(|arg| leads_to_itself(arg, own_hosts, names))
}

/// Whether the condition holds unless a proxy says that the visitor used HTTPS. One who comes
/// directly has no proxy to say so.
fn needs_proxy_header(condition: &Node) -> bool {
    let text = condition.args.join(" ").to_ascii_lowercase();
    let is_negated = text.contains("!=") || text.contains("!~");
    text.contains("$http_x_forwarded_") && is_negated && !text.ends_with("http)")
}

fn tests_host(condition: &Node) -> bool {
    let names_host = |arg: &String| HOST_VARIABLES.iter().any(|host| arg.contains(host));
    condition.args.iter().any(names_host)
}

fn keeps_uri(node: &Node) -> bool {
    node.args.iter().any(|arg| {
        HOST_VARIABLES
            .iter()
            .any(|host| arg.contains(&format!("{host}$")))
    })
}
