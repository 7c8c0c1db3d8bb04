//! The lines that we write for nginx.

use super::sites::listen;
use crate::model::{Identifier, Problem};
use crate::web_server::editor::{
    Dialect, Editor, INDENT, SplitError, any_of, enclosed, has_only, indented, leads_to_itself,
    path_text, port_suffix, spaced,
};
use crate::web_server::sites::{Address, HTTP_PORT, Layout, Site};
use crate::web_server::tree::{Node, stored};

const HOST_VARIABLES: [&str; 6] = [
    "$host",
    "${host}",
    "$server_name",
    "${server_name}",
    "$http_host",
    "${http_host}",
];

pub(in crate::web_server) struct Nginx;

impl Dialect for Nginx {
    fn add_route(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.at_top(&site.node, route_lines(editor));
    }

    fn add_plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]) {
        let mut lines = Vec::new();
        for listen in &beside.listens {
            let address = listen.address.with_port(HTTP_PORT);
            lines.push(format!("listen {};", spelled(&address)));
        }
        lines.dedup();
        lines.push(name_line(names));
        lines.extend(route_lines(editor));
        lines.push("location / { return 301 https://$host$request_uri; }".into());

        let indent = editor.indent_of(&beside.node) + INDENT;
        editor.after(&beside.node, server_block(indented(&indent, &lines)));
    }

    fn load_tls_module(&self, _: &mut Editor<'_>) -> Result<(), Problem> {
        Ok(())
    }

    fn open_tls_port(&self, _: &mut Editor<'_>) {}

    fn add_tls(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        addresses: &[Address],
    ) {
        let mut lines = Vec::new();
        for address in addresses {
            keep_default(editor, site, address);
            lines.push(tls_listen_line(editor.layout, site, address));
        }

        // A block without `listen` would lose its implied port 80 to ours.
        let loops = self_redirects(&site.node, names);
        let can_serve_both =
            has_only(site, names) && loops.is_empty() && !site.has_tls() && site.node.has("listen");
        if can_serve_both {
            lines.extend(pair_lines(editor));
            editor.substitute(site, &is_pair_line, lines);
            return;
        }

        lines.push(name_line(names));
        lines.extend(pair_lines(editor));
        let is_dropped = |node: &Node| {
            is_identity(node)
                || editor.is_for_plain_http(node)
                || loops.iter().any(|redirect| redirect.is(node))
        };
        let body = editor.copy_body(site, &lines, &is_dropped);
        editor.after(&site.node, server_block(body));
    }

    fn replace_certificate(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.substitute(site, &is_pair_line, pair_lines(editor));
    }

    fn split(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
    ) -> Result<(), SplitError> {
        let mut lines: Vec<_> = site.node.all("listen").map(copied_listen_line).collect();
        lines.push(name_line(names));
        lines.extend(pair_lines(editor));
        let body = editor.copy_body(site, &lines, &is_identity);
        editor.after(&site.node, server_block(body));

        for node in site.node.all("server_name") {
            let remaining = remaining_names(node, names);
            if remaining == node.args {
                continue;
            }
            let mut lines = Vec::new();
            if !remaining.is_empty() {
                lines.push(name_line(remaining.iter().map(|name| quoted(name))));
            }
            editor.replace(node, lines);
        }
        Ok(())
    }

    fn add_redirect(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier], port: u16) {
        let condition = format!("if ($certkeeper_origin ~ \"^http://({})$\")", any_of(names));
        if editor.layout.files.text_of(&site.node).contains(&condition) {
            return;
        }

        let port = port_suffix(port);
        let lines = vec![
            "set $certkeeper_origin $scheme://$host;".into(),
            format!("{condition} {{ return 301 https://$host{port}$request_uri; }}"),
        ];
        editor.at_top(&site.node, lines);
    }
}

fn server_block(body: Vec<String>) -> Vec<String> {
    enclosed("server {", body, "}")
}

fn name_line(names: impl IntoIterator<Item = impl ToString>) -> String {
    format!("server_name {};", spaced(names))
}

/// A new TLS address gets the socket options of the site's plain address on the same host.
fn tls_listen_line(layout: &Layout, site: &Site, address: &Address) -> String {
    let is_on_same_host =
        |node: &&Node| listen(node).is_some_and(|plain| plain.address.host == address.host);

    let mut options = String::from("ssl");
    // Socket options may be given only once for an address.
    if !layout.groups.contains_key(address)
        && let Some(plain) = site.node.all("listen").find(is_on_same_host)
    {
        if plain.has_arg("ipv6only=off") && layout.sites.len() == 1 {
            options.push_str(" ipv6only=off");
        }
        if plain.has_arg("proxy_protocol") {
            options.push_str(" proxy_protocol");
        }
    }
    format!("listen {} {options};", spelled(address))
}

/// A `listen` for a second block on the address, without what may be given only once.
fn copied_listen_line(node: &Node) -> String {
    let may_repeat = |arg: &&String| ["ssl", "quic", "http2"].contains(&arg.as_str());
    let address = node.args.iter().take(1);
    let options = node.args.iter().skip(1).filter(may_repeat);
    stored(&format!("listen {};", spaced(address.chain(options))))
}

/// The arguments of a `server_name` without the moved names.
fn remaining_names(node: &Node, moved: &[Identifier]) -> Vec<String> {
    let is_moved = |arg: &str| {
        moved
            .iter()
            .any(|name| name.to_string().eq_ignore_ascii_case(arg))
    };

    let mut remaining = Vec::new();
    for arg in node.args.iter().filter(|arg| !is_moved(arg)) {
        // `.example.org` stands for `example.org` and `*.example.org`.
        if arg.strip_prefix('.').is_some_and(is_moved) {
            remaining.push(format!("*{arg}"));
        } else {
            remaining.push(arg.clone());
        }
    }
    remaining
}

/// A `rewrite` at the top of a `server` runs before its `return`s and `if`s, and `^~` wins over
/// regular expressions.
///
/// Only a token of ours is taken, so another ACME client on the same site goes on working.
fn route_lines(editor: &Editor<'_>) -> Vec<String> {
    let webroot = path_text(&editor.wanted.webroot);
    let access = "satisfy any; allow all; default_type text/plain;";
    vec![
        format!("if (-f \"{webroot}$uri\") {{ rewrite ^ /.certkeeper$uri last; }}"),
        format!("location ^~ /.certkeeper/ {{ internal; alias \"{webroot}/\"; {access} }}"),
    ]
}

fn pair_lines(editor: &Editor<'_>) -> Vec<String> {
    vec![
        format!(
            "ssl_certificate \"{}\";",
            path_text(&editor.wanted.fullchain)
        ),
        format!("ssl_certificate_key \"{}\";", path_text(&editor.wanted.key)),
    ]
}

fn is_pair_line(node: &Node) -> bool {
    ["ssl_certificate", "ssl_certificate_key"].contains(&node.name.as_str())
}

/// Whether a copy of the block has its own version of this directive.
fn is_identity(node: &Node) -> bool {
    is_pair_line(node) || ["listen", "server_name"].contains(&node.name.as_str())
}

/// Without `default_server`, the first block on an address is its default, and ours may come
/// before it.
fn keep_default(editor: &mut Editor<'_>, site: &Site, address: &Address) {
    let layout = editor.layout;
    let Some(group) = layout.groups.get(address) else {
        return;
    };
    if group.listen.is_default || !layout.precedes_default(site, group) {
        return;
    }

    let is_on_address = |node: &&Node| listen(node).is_some_and(|found| found.address == *address);
    let default = &layout.sites[group.default].node;
    if let Some(node) = default.all("listen").find(is_on_address) {
        let line = stored(&format!("listen {} default_server;", spaced(&node.args)));
        editor.shared(|editor| editor.replace(node, vec![line]));
    }
}

/// The redirects that would loop over TLS: those to the request's own host, or to one of `names`.
fn self_redirects<'a>(block: &'a Node, names: &[Identifier]) -> Vec<&'a Node> {
    let mut found = Vec::new();
    for node in block.directives() {
        match node.name.as_str() {
            "return" | "rewrite" if is_self_redirect(node, names) => found.push(node),
            // Under a test of the host, a redirect to a fixed name is for the site's other names.
            "if" if tests_host(node) => found.extend(self_redirects(node, &[])),
            "location" => {
                let mut inner = self_redirects(node, names);
                if node.args != ["/"] {
                    inner.retain(|redirect| keeps_uri(redirect));
                }
                found.extend(inner);
            }
            _ => {}
        }
    }

    // certbot ends a block that only redirects with `return 404`.
    if block.name == "server" && !found.is_empty() {
        found.extend(block.all("return").filter(|node| node.args == ["404"]));
    }
    found
}

fn is_self_redirect(node: &Node, names: &[Identifier]) -> bool {
    let keeps_path = node.name == "return" || node.arg(1).contains('$');
    keeps_path
        && node
            .args
            .iter()
            .any(|arg| leads_to_itself(arg, &HOST_VARIABLES, names))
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

fn spelled(address: &Address) -> String {
    stored(address.to_string().trim_start_matches("*:"))
}

fn quoted(arg: &str) -> String {
    if arg.is_empty() || arg.contains([' ', ';', '{', '}', '"', '\'', '#']) {
        stored(&format!("\"{}\"", arg.replace('"', "\\\"")))
    } else {
        stored(arg)
    }
}
