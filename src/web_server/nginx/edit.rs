//! The lines that we write for nginx.

use super::listen;
use crate::model::{Identifier, Problem};
use crate::web_server::editor::{
    Dialect, Editor, any_of, has_only, leads_to_itself, path_text, spaced,
};
use crate::web_server::sites::{Address, Site};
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
    fn route(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.at_top(&site.node, route_lines(editor));
    }

    fn plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]) {
        let listens = beside.listens.iter().map(|it| Address {
            port: 80,
            ..it.address.clone()
        });
        let mut inner: Vec<_> = listens
            .map(|address| format!("listen {};", spelled(&address)))
            .collect();
        inner.dedup();
        inner.push(format!("server_name {};", spaced(names)));
        inner.extend(route_lines(editor));
        inner.push("location / { return 301 https://$host$request_uri; }".into());
        let indent = editor.indent_of(&beside.node);
        let inner = inner.into_iter().map(|line| format!("{indent}    {line}"));
        editor.after(
            &beside.node,
            ["server {".into()]
                .into_iter()
                .chain(inner)
                .chain(["}".into()])
                .collect(),
        );
    }

    fn enable_tls(&self, _: &mut Editor<'_>) -> Result<(), Problem> {
        Ok(())
    }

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
            // These belong to the socket, and may be given only once for an address.
            let plain = site
                .node
                .all("listen")
                .find(|it| listen(it).is_some_and(|it| it.address.host == address.host));
            let options = ["ipv6only=off", "proxy_protocol"]
                .into_iter()
                .filter(|option| {
                    let is_only_one = *option != "ipv6only=off" || editor.layout.sites.len() == 1;
                    plain.is_some_and(|it| it.has_arg(option))
                        && is_only_one
                        && !editor.layout.groups.contains_key(address)
                });
            lines.push(format!(
                "listen {};",
                spaced(
                    [spelled(address), "ssl".into()]
                        .into_iter()
                        .chain(options.map(String::from))
                )
            ));
        }
        let loops = self_redirects(&site.node, names, false);
        let has_tls = site.listens.iter().any(|listen| listen.is_tls)
            || site.node.all("listen").next().is_none();
        if has_only(site, names) && loops.is_empty() && !has_tls {
            lines.extend(pair_lines(editor));
            return editor.substitute(site, &is_pair_line, lines);
        }
        lines.push(format!("server_name {};", spaced(names)));
        lines.extend(pair_lines(editor));
        let is_dropped = |node: &Node| {
            is_identity(node)
                || editor.is_for_plain_http(node)
                || loops.iter().any(|it| it.is(node))
        };
        let copy = editor.copy(site, ("server {".into(), "}"), lines, &is_dropped);
        editor.after(&site.node, copy);
    }

    fn repoint(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.substitute(site, &is_pair_line, pair_lines(editor));
    }

    fn split(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
    ) -> Result<(), Problem> {
        let listen_line = |node: &Node| {
            let options = node
                .args
                .iter()
                .skip(1)
                .filter(|arg| ["ssl", "quic", "http2"].contains(&arg.as_str()));
            stored(&format!(
                "listen {};",
                spaced(node.args.iter().take(1).chain(options))
            ))
        };
        let mut lines: Vec<_> = site.node.all("listen").map(listen_line).collect();
        lines.push(format!("server_name {};", spaced(names)));
        lines.extend(pair_lines(editor));
        let copy = editor.copy(site, ("server {".into(), "}"), lines, &is_identity);
        editor.after(&site.node, copy);

        let is_moved = |arg: &str| {
            names
                .iter()
                .any(|name| name.to_string().eq_ignore_ascii_case(arg))
        };
        for node in site.node.all("server_name") {
            let left = node.args.iter().filter(|arg| !is_moved(arg)).map(|arg| {
                match arg.strip_prefix('.') {
                    Some(bare) if is_moved(bare) => format!("*{arg}"),
                    _ => arg.clone(),
                }
            });
            let left: Vec<_> = left.collect();
            if left != node.args {
                let line = format!(
                    "server_name {};",
                    spaced(left.iter().map(|name| quoted(name)))
                );
                editor.replace(
                    node,
                    (!left.is_empty()).then_some(line).into_iter().collect(),
                );
            }
        }
        Ok(())
    }

    fn redirect(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        port: u16,
    ) -> Result<(), Problem> {
        let port = if port == 443 {
            String::new()
        } else {
            format!(":{port}")
        };
        let condition = format!("if ($certkeeper_origin ~ \"^http://({})$\")", any_of(names));
        if !editor.layout.files.text_of(&site.node).contains(&condition) {
            let redirect = format!("{condition} {{ return 301 https://$host{port}$request_uri; }}");
            editor.at_top(
                &site.node,
                vec!["set $certkeeper_origin $scheme://$host;".into(), redirect],
            );
        }
        Ok(())
    }
}

/// A `rewrite` at the top of a `server` runs before its `return`s and `if`s, and `^~` wins over regular expressions.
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

fn is_identity(node: &Node) -> bool {
    is_pair_line(node) || ["listen", "server_name"].contains(&node.name.as_str())
}

/// Without `default_server`, the first block on an address is its default, and ours may come before it.
fn keep_default(editor: &mut Editor<'_>, site: &Site, address: &Address) {
    let layout = editor.layout;
    let Some(group) = layout
        .groups
        .get(address)
        .filter(|group| !group.listen.is_default)
    else {
        return;
    };
    if layout.sites[..group.default]
        .iter()
        .any(|earlier| earlier.node.is(&site.node))
    {
        let mut listens = layout.sites[group.default].node.all("listen");
        let Some(node) = listens.find(|node| listen(node).is_some_and(|it| it.address == *address))
        else {
            return;
        };
        let line = stored(&format!("listen {} default_server;", spaced(&node.args)));
        editor.shared(|editor| editor.replace(node, vec![line]));
    }
}

/// The redirects that would loop over TLS. With `is_by_host`, one to a fixed name is for the site's other names.
fn self_redirects<'a>(block: &'a Node, names: &[Identifier], is_by_host: bool) -> Vec<&'a Node> {
    let in_node = |node: &'a Node| match node.name.as_str() {
        "return" | "rewrite" => {
            let is_loop = |arg: &String| {
                leads_to_itself(arg, &HOST_VARIABLES, if is_by_host { &[] } else { names })
            };
            let keeps_path =
                node.name == "rewrite" && node.arg(1).contains('$') || node.name == "return";
            Vec::from_iter((keeps_path && node.args.iter().any(is_loop)).then_some(node))
        }
        "if" if node
            .args
            .iter()
            .any(|arg| HOST_VARIABLES.iter().any(|it| arg.contains(it))) =>
        {
            self_redirects(node, names, true)
        }
        "location" if node.args == ["/"] => self_redirects(node, names, is_by_host),
        "location" => self_redirects(node, names, is_by_host)
            .into_iter()
            .filter(|it| keeps_uri(it))
            .collect(),
        _ => Vec::new(),
    };
    let found: Vec<_> = block.directives().into_iter().flat_map(in_node).collect();
    // certbot ends a block that only redirects with `return 404`.
    let is_rest =
        |node: &&Node| node.name == "return" && node.args == ["404"] && block.name == "server";
    let rest: Vec<_> = block
        .directives()
        .into_iter()
        .filter(is_rest)
        .filter(|_| !found.is_empty())
        .collect();
    [found, rest].concat()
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
    let is_plain = !arg.is_empty() && !arg.contains([' ', ';', '{', '}', '"', '\'', '#']);
    stored(&if is_plain {
        arg.into()
    } else {
        format!("\"{}\"", arg.replace('"', "\\\""))
    })
}
