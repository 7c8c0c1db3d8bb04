//! The lines that we write for nginx.

use std::path::Path;

use regex_lite::{NoExpand, Regex};

use super::build::Http2;
use super::redirects::self_redirects;
use super::sites::listen;
use crate::model::{Identifier, Problem};
use crate::pki::covers;
use crate::web_server::draft::Draft;
use crate::web_server::editor::{
    Dialect, Editor, INDENT, Job, Rendering, Sharing, any_of, enclosed, indented, path_text,
    port_suffix, spaced, stays_out_of_copies,
};
use crate::web_server::marks::Kind;
use crate::web_server::needs::{NewTlsSite, Redirect};
use crate::web_server::sites::{Address, HTTP_PORT, Layout, Site};
use crate::web_server::tree::{Node, stored};
use crate::web_server::wanted::Pair;

const PROTOCOLS: &str = "ssl_protocols TLSv1.2 TLSv1.3;";
const CIPHERS: &str = "ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;";
/// What the packages of Debian and Ubuntu have in `nginx.conf`. No operator has chosen it.
const PACKAGED_PROTOCOLS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const SERVER_NAME_VARIABLE: &str = r"\$server_name\b|\$\{server_name\}";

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
        let mut lines = Vec::new();
        for address in &tls.addresses {
            keep_default(editor, site, address);
            lines.push(self.tls_listen_line(editor, site, address));
        }
        lines.extend(self.settings(editor, site));

        let loops = self_redirects(site, &tls.names);
        let earlier = editor.earlier.copy_for(&tls.names);
        let needs_copy = !editor.wanted.covers_all(&site.names)
            || !loops.is_empty()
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
        let copy = copy(
            editor,
            site,
            names,
            listens.map(copied_listen_line).collect(),
            &[],
        );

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
    /// A new TLS address gets the socket options of the site's plain address on the same host.
    fn tls_listen_line(&self, editor: &Editor<'_>, site: &Site, address: &Address) -> String {
        let layout = editor.layout;
        let mut options = vec!["ssl"];

        // HTTP/2 is then an option of the address, and socket options may be given only once.
        if let Some(group) = layout.groups.get(address) {
            if group.listen.is_http2 || editor.earlier.mentions(" ssl http2") {
                options.push("http2");
            }
            if editor.earlier.default_at.contains(address) && !group.listen.is_default {
                options.push("default_server");
            }
            return format!("listen {} {};", spelled(address), options.join(" "));
        }

        if self.http2 == Http2::ListenOption && editor.earlier.allows(" ssl http2") {
            options.push("http2");
        }
        let is_on_same_host =
            |node: &&Node| listen(node).is_some_and(|plain| plain.address.host == address.host);
        if let Some(plain) = site.node.all("listen").find(is_on_same_host) {
            if plain.has_arg("ipv6only=off") && layout.sites.len() == 1 {
                options.push("ipv6only=off");
            }
            if plain.has_arg("proxy_protocol") {
                options.push("proxy_protocol");
            }
        }
        format!("listen {} {};", spelled(address), options.join(" "))
    }

    /// A current set-up, as far as the operator has none.
    fn settings(&self, editor: &Editor<'_>, site: &Site) -> Vec<String> {
        let is_set = |name: &str| {
            let inherited = editor
                .layout
                .root
                .all("http")
                .flat_map(|http| http.all(name));
            site.node.has(name)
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

/// A block that answers for `names` as `site` does. `head` has its addresses.
fn copy(
    editor: &mut Editor<'_>,
    site: &Site,
    names: &[Identifier],
    mut head: Vec<String>,
    loops: &[&Node],
) -> Vec<String> {
    let layout = editor.layout;
    let first = site.names.first();
    let first_name = first.and_then(|name| name.identifier());
    let mut names = names.to_vec();
    names.sort_by_key(|name| Some(name) != first_name.as_ref());

    head.push(name_line(&names));
    head.extend(pair_lines(&editor.pairs_for(site)));
    head.extend(capture_lines(site, &names));

    // `$server_name` is a block's first name, and the copy's is another.
    let lost_name = first.filter(|first| {
        !first.text.is_empty()
            && !first.text.starts_with('~')
            && names.first() != first_name.as_ref()
    });
    let variable = lost_name.and_then(|_| Regex::new(SERVER_NAME_VARIABLE).ok());
    let is_reworded = |node: &Node| {
        let mut args = node.args.iter();
        variable
            .as_ref()
            .is_some_and(|variable| args.any(|arg| variable.is_match(arg)))
    };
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
    if let (Some(variable), Some(name)) = (&variable, lost_name) {
        body = variable
            .replace_all(&body, NoExpand(&stored(&name.text)))
            .into_owned();
    }
    server_block(editor.copy_of(site, &names, &head, &body))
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

fn server_block(body: Vec<String>) -> Vec<String> {
    enclosed("server {", body, "}")
}

fn name_line(names: impl IntoIterator<Item = impl ToString>) -> String {
    format!("server_name {};", spaced(names))
}

/// A `listen` for a second block on the address, without what may be given only once.
fn copied_listen_line(node: &Node) -> String {
    let may_repeat = |arg: &&String| ["ssl", "quic", "http2"].contains(&arg.as_str());
    let address = node.args.iter().take(1);
    let options = node.args.iter().skip(1).filter(may_repeat);
    stored(&format!("listen {};", spaced(address.chain(options))))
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
    if let Some(group) = layout.groups.get(address)
        && layout.precedes_default(site, group)
        && !editor.earlier.default_at.contains(address)
    {
        mark_default(editor, address);
    }
}

fn mark_default(editor: &mut Editor<'_>, address: &Address) {
    let layout = editor.layout;
    let group = &layout.groups[address];
    if group.listen.is_default {
        return;
    }

    let is_on_address = |node: &&Node| listen(node).is_some_and(|found| found.address == *address);
    let default = &layout.sites[group.default].node;
    let Some(node) = default.all("listen").find(is_on_address) else {
        return;
    };
    let line = stored(&format!("listen {} default_server;", spaced(&node.args)));
    if layout.files.is_shared(node) {
        let what = format!(
            "the site would become the default at {address}, in the place of the one at {}",
            layout.place_of(group.default)
        );
        editor.refuse(Problem::new(what).with_fix("give that one a `listen … default_server`"));
    }
    editor.shared(|editor| editor.replace(node, vec![line]));
}

fn spelled(address: &Address) -> String {
    stored(address.to_string().trim_start_matches("*:"))
}
