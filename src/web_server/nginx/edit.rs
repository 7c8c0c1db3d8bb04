//! The lines that we write for nginx.

use std::path::Path;

use super::build::Http2;
use super::copy::copy;
use super::listens::{copied_listen_line, mark_default, spelled, tls_listen_lines};
use super::redirects::self_redirects;
use super::sites::listen;
use crate::model::{Identifier, Problem};
use crate::pki::covers;
use crate::web_server::draft::Draft;
use crate::web_server::editor::{
    Dialect, Editor, INDENT, Job, Sharing, any_of, enclosed, indented, path_text, port_suffix,
    spaced, stays_out_of_copies,
};
use crate::web_server::marks::Kind;
use crate::web_server::needs::{NewTlsSite, Redirect, guard};
use crate::web_server::sites::{HTTP_PORT, Layout, Site};
use crate::web_server::tree::Node;
use crate::web_server::wanted::Pair;

pub(in crate::web_server) const PROTOCOLS: &str = "ssl_protocols TLSv1.2 TLSv1.3;";
pub(in crate::web_server) const CIPHERS: &str = "ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;";
const SETTINGS: [&str; 3] = ["http2", "ssl_protocols", "ssl_ciphers"];
/// What the packages of Debian and Ubuntu have in `nginx.conf`. No operator has chosen it.
const PACKAGED_PROTOCOLS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

#[derive(Default)]
pub(in crate::web_server) struct Nginx {
    pub http2: Http2,
}

impl Dialect for Nginx {
    fn prepare(&self, _: &mut Draft, _: Kind, _: &[Job]) -> Result<(), Problem> {
        Ok(())
    }

    fn add_route(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.at_top(&site.node, route_lines(&editor.wanted.webroot));
    }

    fn add_plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]) {
        let mut lines = Vec::new();
        for listen in &beside.listens {
            let address = listen.address.with_port(HTTP_PORT);
            lines.push(format!("listen {};", spelled(&address)));
        }
        lines.dedup();
        lines.push(name_line(names));
        lines.extend(route_lines(&editor.wanted.webroot));
        lines.push("location / { return 301 https://$host$request_uri; }".into());

        let indent = editor.indent_of(&beside.node) + INDENT;
        editor.after(&beside.node, server_block(indented(&indent, &lines)));
    }

    fn add_tls(&self, editor: &mut Editor<'_>, site: &Site, tls: &NewTlsSite, sharing: Sharing) {
        let layout = editor.layout;
        let mut lines = tls_listen_lines(editor, site, &tls.addresses, self.http2);
        lines.extend(self.settings(editor, site));
        let guard = guard::lines(editor, site, tls);
        let has_guard = !guard.is_empty();
        lines.extend(guard);

        let loops = self_redirects(site, &tls.names);
        let earlier = editor.earlier.copy_for(&tls.names);
        let needs_copy = !editor.wanted.covers_all(&site.names)
            || !loops.is_empty()
            || has_guard
            || site.has_tls()
            || sharing == Sharing::WithAnother
            || earlier.is_some_and(|copy| copy.has_more_than(layout, site));
        if needs_copy {
            let copy = copy(editor, site, &tls.names, lines, &loops);
            editor.after(&site.node, copy);
            return;
        }

        if !site.node.has("listen") {
            // The block would lose its implied port to ours.
            lines.insert(0, format!("listen {HTTP_PORT};"));
        }
        lines.extend(pair_lines(&editor.pairs_for(site)));
        editor.substitute(site, &is_pair_line, lines);
        add_missing_names(editor, site, &tls.names);
    }

    fn replace_certificate(&self, editor: &mut Editor<'_>, site: &Site) {
        editor.substitute(site, &is_pair_line, pair_lines(&editor.pairs_for(site)));
    }

    /// Of two blocks with the same name, nginx takes the first.
    fn split(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier]) {
        let layout = editor.layout;
        let is_tls = |node: &&Node| match listen(node) {
            Some(listen) => layout
                .groups
                .get(&listen.address)
                .is_some_and(|group| group.listen.is_tls),
            None => node.has_arg("ssl") || node.has_arg("quic"),
        };
        let listens = site.node.all("listen").filter(is_tls);
        let mut head: Vec<_> = listens.map(copied_listen_line).collect();
        head.extend(our_settings_in(layout, site));
        let copy = copy(editor, site, names, head, &[]);

        if !site.identifiers().iter().any(|name| names.contains(name)) {
            // An exact name wins over a wildcard or an expression, wherever it stands.
            editor.after(&site.node, copy);
            return;
        }

        editor.before(&site.node, copy);
        for listen in &site.listens {
            let group = &layout.groups[&listen.address];
            if group.listen.is_tls && layout.sites[group.default].node.is(&site.node) {
                mark_default(editor, &listen.address);
            }
        }
    }

    /// A test for equality leaves the captures of the `server_name` as they are.
    fn redirect_lines(&self, _: &Layout, redirect: &Redirect, names: &[Identifier]) -> Vec<String> {
        let port = redirect.plain_port;
        let target = format!(
            "https://$host{}$request_uri",
            port_suffix(redirect.tls_port)
        );
        let mut lines = vec![
            "set $certkeeper_origin $scheme://$host:$server_port;".into(),
            "if ($http_x_forwarded_proto = https) { set $certkeeper_origin proxy; }".into(),
        ];

        for name in names {
            let test = match name {
                _ if name.is_wildcard() => format!("~ \"^http://{}:{port}$\"", any_of([name])),
                Identifier::Ip(ip) if ip.is_ipv6() => format!("= \"http://[{ip}]:{port}\""),
                _ => format!("= \"http://{name}:{port}\""),
            };
            lines.push(format!(
                "if ($certkeeper_origin {test}) {{ return 301 {target}; }}"
            ));
        }
        lines
    }
}

impl Nginx {
    /// A current set-up, as far as the operator has none.
    fn settings(&self, editor: &Editor<'_>, site: &Site) -> Vec<String> {
        let is_set = |name: &str| {
            let inherited = editor
                .layout
                .root
                .all("http")
                .flat_map(|http| http.all(name));
            // The lines of the block's other certificate are not the operator's.
            let mut own = site.node.all(name);
            own.any(|node| !stays_out_of_copies(editor.layout, site, node))
                || inherited
                    .into_iter()
                    .any(|node| node.args != PACKAGED_PROTOCOLS)
        };

        let mut lines = Vec::new();
        if self.http2 == Http2::Directive && !is_set("http2") {
            lines.push("http2 on;");
        }
        if !is_set("ssl_protocols") && !is_set("ssl_ciphers") {
            lines.extend([PROTOCOLS, CIPHERS]);
        } else if !is_set("ssl_protocols") {
            lines.push(PROTOCOLS);
        } else if !is_set("ssl_ciphers") && !allows_old_protocols(editor.layout, site) {
            lines.push(CIPHERS);
        }
        lines.retain(|line| editor.earlier.allows(line));
        lines.into_iter().map(String::from).collect()
    }
}

/// Those that the block got with another certificate.
fn our_settings_in(layout: &Layout, site: &Site) -> Vec<String> {
    let nodes = SETTINGS.into_iter().flat_map(|name| site.node.all(name));
    nodes
        .filter(|node| stays_out_of_copies(layout, site, node))
        .map(|node| layout.files.text_of(node).to_owned())
        .collect()
}

/// Our ciphers would turn those off.
fn allows_old_protocols(layout: &Layout, site: &Site) -> bool {
    let inherited = layout
        .root
        .all("http")
        .flat_map(|http| http.all("ssl_protocols"));
    let mut settings = site.node.all("ssl_protocols").chain(inherited);
    settings
        .next()
        .is_some_and(|node| node.has_arg("TLSv1") || node.has_arg("TLSv1.1"))
}

/// For a default site, which over TLS may not be the default. `$server_name` stays the first.
fn add_missing_names(editor: &mut Editor<'_>, site: &Site, names: &[Identifier]) {
    let own = site.identifiers();
    let missing: Vec<_> = names.iter().filter(|name| !covers(&own, name)).collect();
    if missing.is_empty() {
        return;
    }

    let mut directives = site.node.children.iter().rev();
    match directives.find(|node| node.name == "server_name" || node.has("server_name")) {
        Some(last) => editor.after(last, vec![name_line(missing)]),
        None => editor.at_top(
            &site.node,
            vec![format!("server_name \"\" {};", spaced(missing))],
        ),
    }
}

pub(super) fn server_block(body: Vec<String>) -> Vec<String> {
    enclosed("server {", body, "}")
}

pub(super) fn name_line(names: impl IntoIterator<Item = impl ToString>) -> String {
    format!("server_name {};", spaced(names))
}

/// A `rewrite` at the top of a `server` runs before its `return`s and `if`s, and `^~` wins over
/// regular expressions.
///
/// Only a token of ours is taken, so another ACME client on the same site goes on working.
pub(in crate::web_server) fn route_lines(webroot: &Path) -> Vec<String> {
    let webroot = path_text(webroot);
    let access = "satisfy any; allow all; default_type text/plain;";
    vec![
        format!("if (-f \"{webroot}$uri\") {{ rewrite ^ /.certkeeper$uri last; }}"),
        format!("location ^~ /.certkeeper/ {{ internal; alias \"{webroot}/\"; {access} }}"),
    ]
}

pub(in crate::web_server) fn pair_lines(pairs: &[Pair]) -> Vec<String> {
    let mut lines = Vec::new();
    for pair in pairs {
        lines.push(format!(
            "ssl_certificate \"{}\";",
            path_text(&pair.fullchain)
        ));
        lines.push(format!("ssl_certificate_key \"{}\";", path_text(&pair.key)));
    }
    lines
}

pub(super) fn is_pair_line(node: &Node) -> bool {
    ["ssl_certificate", "ssl_certificate_key"].contains(&node.name.as_str())
}
