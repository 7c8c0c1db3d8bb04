//! Our lines for plain HTTP: the challenge route, and the redirect. mod_rewrite acts before every
//! other module. Where it cannot be used, mod_alias needs exceptions from all that beats it.

use std::collections::BTreeSet;
use std::path::Path;

use super::modules::{Module, has_module};
use super::redirects::{CHALLENGES, keeping_escapes, with_exception};
use super::self_redirects;
use super::sites::is_on;
use crate::model::Identifier;
use crate::web_server::editor::{
    CHALLENGE_PATH, Editor, INDENT, any_of, enclosed, path_text, port_suffix,
};
use crate::web_server::marks::Kind;
use crate::web_server::needs::Redirect;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::tree::{Node, stored};

/// Not where the operator has switched it off, nor where our rules would bring in others.
pub(super) fn may_rewrite(layout: &Layout, site: &Site) -> bool {
    let host = &site.node;
    if !Module::Rewrite.is_loaded(layout) || site.is_main_server() {
        return false;
    }

    let is_operators = |node: &Node| {
        let region = layout.files.region_of(node);
        region.is_none_or(|region| region.mark.kind == Kind::Tls)
    };
    if host
        .all("rewriterule")
        .chain(host.all("rewriteengine"))
        .any(is_operators)
    {
        return is_on(host, "rewriteengine");
    }

    // The main server hands its rules down only to a site that has a line for mod_rewrite.
    let mut options = layout
        .root
        .all("rewriteoptions")
        .flat_map(|node| &node.args);
    !options.any(|option| option.to_ascii_lowercase().starts_with("inheritdown"))
}

/// Directories inherit a site's `RewriteEngine`, which would wake their rules. This one holds only
/// for our requests, and only until a file is chosen.
fn engine_lines(condition: &str) -> Vec<String> {
    let opening = format!("<If \"-z %{{REQUEST_FILENAME}} && {condition}\">");
    enclosed(&opening, vec![format!("{INDENT}RewriteEngine on")], "</If>")
}

/// Whether one of its redirects would catch a challenge that an `Alias` is to answer.
pub(super) fn redirects_challenges(site: &Site) -> bool {
    let mut nodes = site.node.descendants().into_iter();
    nodes.any(|node| with_exception(node).is_some())
}

pub(super) fn add_route(editor: &mut Editor<'_>, site: &Site) {
    let host = &site.node;
    let webroot = &editor.wanted.webroot;
    let uses_rewrite = may_rewrite(editor.layout, site);
    let lines = if uses_rewrite {
        rewrite_route(webroot)
    } else {
        alias_route(webroot, other_tokens(editor.layout, site).as_deref())
    };
    editor.at_top(host, lines);

    let top_level = host.directives();
    let loops = self_redirects(host, &editor.wanted.names());
    for node in host.descendants() {
        let Some(line) = with_exception(node) else {
            continue;
        };
        let is_at_top = top_level.iter().any(|other| other.is(node));
        if uses_rewrite && is_at_top {
            continue;
        }

        // A loop must stay one line, for a TLS copy to leave it out.
        let is_loop = loops.iter().any(|other| other.is(node));
        if is_at_top && !is_loop && node.name != "redirectmatch" {
            let own_line = editor.layout.files.text_of(node);
            editor.replace(node, keeping_escapes(&line, own_line));
        } else {
            editor.replace(node, vec![line]);
        }
    }
}

fn rewrite_route(webroot: &Path) -> Vec<String> {
    let folder = path_text(webroot);
    let mut lines = engine_lines(&is_our_token(webroot));
    lines.extend([
        format!("RewriteCond \"{folder}$0\" -f"),
        format!("RewriteRule \"^{CHALLENGES}[-\\w]+$\" \"{folder}$0\" [END]"),
    ]);
    lines.extend(access_lines(webroot));
    lines
}

/// A token that is not ours is looked for where it was before: in `other_tokens`, or else in the
/// document root.
pub(in crate::web_server) fn alias_route(
    webroot: &Path,
    other_tokens: Option<&str>,
) -> Vec<String> {
    let tokens = CHALLENGE_PATH.trim_end_matches('/');
    let others = match other_tokens {
        Some(folder) => format!("SetEnvIfExpr true \"certkeeper_tokens={}\"", stored(folder)),
        None => {
            format!("SetEnvIfExpr \"%{{DOCUMENT_ROOT}} =~ /(.*)/\" certkeeper_tokens=$1{tokens}")
        }
    };

    let mut lines = vec![
        others,
        format!(
            "SetEnvIfExpr \"{}\" \"certkeeper_tokens={}{tokens}\" no-proxy",
            is_our_token(webroot),
            path_text(webroot)
        ),
        format!("<LocationMatch \"^{CHALLENGES}(?<token>[-\\w]+)$\">"),
        "    Alias \"%{ENV:certkeeper_tokens}/%{ENV:MATCH_TOKEN}\"".into(),
        "</LocationMatch>".into(),
    ];
    lines.extend(access_lines(webroot));
    lines
}

/// The folder that an `Alias` of the operator's gives for challenges.
fn other_tokens(layout: &Layout, site: &Site) -> Option<String> {
    let folder = |alias: &Node| {
        let rest = CHALLENGE_PATH.strip_prefix(alias.args.first()?)?;
        Some(format!("{}/{rest}", alias.args.get(1)?))
    };
    let aliases = site.node.all("alias").chain(layout.root.all("alias"));
    aliases
        .filter(|alias| layout.files.region_of(alias).is_none())
        .find_map(folder)
}

/// `<If>` is merged last, so it wins over every `<Directory>` and `<Location>`.
fn access_lines(webroot: &Path) -> Vec<String> {
    vec![
        format!("<If \"{}\">", is_our_token(webroot)),
        "    Require all granted".into(),
        "    SetHandler default-handler".into(),
        "    <IfModule access_compat_module>".into(),
        "        Satisfy any".into(),
        "    </IfModule>".into(),
        "</If>".into(),
    ]
}

fn is_our_token(webroot: &Path) -> String {
    let webroot = path_text(webroot);
    format!("%{{REQUEST_URI}} =~ m#^{CHALLENGES}# && -f '{webroot}%{{REQUEST_URI}}'")
}

pub(super) fn redirect_lines(
    layout: &Layout,
    redirect: &Redirect,
    names: &[Identifier],
) -> Vec<String> {
    let site = &layout.sites[redirect.site];
    if !may_rewrite(layout, site) {
        return alias_redirect(layout, redirect, names);
    }

    // Only the request's own line has the path as it was sent.
    let port = port_suffix(redirect.tls_port);
    let mut lines = Vec::new();
    if !other_ports(layout, redirect).is_empty() {
        // Otherwise the port is that of the `Host` header. This holds only until a file is chosen.
        let body = vec![format!("{INDENT}UseCanonicalPhysicalPort On")];
        lines.extend(enclosed("<If \"-z %{REQUEST_FILENAME}\">", body, "</If>"));
    }

    let condition = condition(layout, redirect, names);
    lines.extend(engine_lines(&condition));
    lines.extend([
        format!("RewriteCond expr \"{condition}\""),
        r#"RewriteCond %{THE_REQUEST} "^\S+ (/[^?\s]*)""#.into(),
        format!("RewriteRule ^ https://%{{SERVER_NAME}}{port}%1 [R=permanent,NE,END]"),
    ]);
    lines
}

/// For a site that has nothing else to serve.
pub(in crate::web_server) fn redirect_all() -> Vec<String> {
    vec![
        format!("<If \"%{{REQUEST_URI}} !~ m#^{CHALLENGES}#\">"),
        "    Redirect permanent \"https://%{SERVER_NAME}%{REQUEST_URI}\"".into(),
        "</If>".into(),
    ]
}

/// A redirect without a path comes before all but the proxy, but it does not escape a `?` or `#` of
/// the path again. One with a path does. That takes no variable, and comes after the password.
fn alias_redirect(layout: &Layout, redirect: &Redirect, names: &[Identifier]) -> Vec<String> {
    let port = port_suffix(redirect.tls_port);
    let mut lines = vec![format!(
        "SetEnvIfExpr \"{}\" no-proxy",
        condition(layout, redirect, names)
    )];
    let is_exact = |name: &&Identifier| !name.is_wildcard() && !name.is_address();
    let (exact, others): (Vec<_>, Vec<_>) = names.iter().partition(is_exact);

    for (names, test) in [(&exact, " && %{REQUEST_URI} !~ /[?#]/"), (&others, "")] {
        if !names.is_empty() {
            let condition = condition(layout, redirect, names.iter().copied());
            lines.extend([
                format!("<If \"{condition}{test}\">"),
                format!(
                    "    Redirect permanent \"https://%{{SERVER_NAME}}{port}%{{REQUEST_URI}}\""
                ),
                "</If>".into(),
            ]);
        }
    }

    for name in exact {
        let condition = condition(layout, redirect, [name]);
        lines.push(format!(
            "<If \"{condition} && %{{REQUEST_URI}} =~ /[?#]/\">"
        ));
        lines.push("    Require all granted".into());
        if has_module(layout, "access_compat") {
            lines.push("    Satisfy any".into());
        }
        lines.push(format!("    Redirect permanent / https://{name}{port}/"));
        lines.push("</If>".into());
    }
    lines
}

fn condition<'a>(
    layout: &Layout,
    redirect: &Redirect,
    names: impl IntoIterator<Item = &'a Identifier>,
) -> String {
    let mut tests = vec![
        "%{REQUEST_SCHEME} == 'http'".to_owned(),
        format!("%{{SERVER_NAME}} =~ /^({})$/i", any_of(names)),
        format!("%{{REQUEST_URI}} !~ m#^{CHALLENGES}#"),
        "req_novary('X-Forwarded-Proto') != 'https'".into(),
    ];

    for port in other_ports(layout, redirect) {
        // A subrequest has lost the port of its `Host` header.
        tests.push(format!("%{{SERVER_PORT}} != '{port}'"));
        tests.push(format!("req_novary('Host') !~ /:{port}$/"));
    }
    tests.join(" && ")
}

fn other_ports(layout: &Layout, redirect: &Redirect) -> BTreeSet<u16> {
    let listens = layout.sites[redirect.site].listens.iter();
    let ports = listens.map(|listen| listen.address.port);
    ports.filter(|port| *port != redirect.plain_port).collect()
}
