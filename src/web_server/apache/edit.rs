//! The sites that we write for Apache.

use super::loops::self_redirects;
use super::modules::Module;
use super::sites::{host_of, listened};
use super::{copied, late, port_80, prepare};
use crate::model::{Identifier, Problem};
use crate::web_server::draft::Draft;
use crate::web_server::editor::{
    Dialect, Editor, INDENT, Job, NodeTest, Rendering, Sharing, enclosed, indented, path_text,
    spaced, stays_out_of_copies,
};
use crate::web_server::marks::Kind;
use crate::web_server::needs::{NewTlsSite, Redirect, guard};
use crate::web_server::sites::{HTTP_PORT, Layout, Site};
use crate::web_server::tree::{Node, stored};
use crate::web_server::wanted::Pair;

const HTTP2: &str = "Protocols h2 http/1.1";
pub(in crate::web_server) const PROTOCOLS: &str = "SSLProtocol all -SSLv3 -TLSv1 -TLSv1.1";
pub(in crate::web_server) const CIPHERS: &str = "SSLCipherSuite ECDHE+AESGCM:ECDHE+CHACHA20";
/// What Debian's `ssl.conf` has. No operator has chosen it.
const PACKAGED_SETTINGS: [&str; 2] = ["all -SSLv3", "HIGH:!aNULL"];
/// These define something for the whole server, and may be given only once.
const GIVEN_ONCE: [&str; 3] = [
    "wsgidaemonprocess",
    "fastcgiexternalserver",
    "fastcgiserver",
];

pub(in crate::web_server) struct Apache;

impl Dialect for Apache {
    fn prepare(&self, draft: &mut Draft, kind: Kind, jobs: &[Job]) -> Result<(), Problem> {
        prepare::prepare(draft, kind, jobs)
    }

    fn add_route(&self, editor: &mut Editor<'_>, site: &Site) {
        port_80::add_route(editor, site);
    }

    fn add_plain_site(&self, editor: &mut Editor<'_>, beside: &Site, names: &[Identifier]) {
        let listened = listened(&editor.layout.root);
        if !listened.iter().any(|address| address.port == HTTP_PORT) {
            editor.shared(|editor| editor.at_end_of_main_file(vec!["Listen 80".into()]));
        }

        let mut lines = name_lines(names);
        lines.extend(port_80::alias_route(&editor.wanted.webroot, None));
        lines.extend(port_80::redirect_all());
        add_after(
            editor,
            beside,
            virtual_host("*:80", indented(INDENT, &lines)),
        );
    }

    fn add_tls(&self, editor: &mut Editor<'_>, site: &Site, tls: &NewTlsSite, _: Sharing) {
        let layout = editor.layout;
        let mut head = vec!["SSLEngine on".into()];
        head.extend(settings(editor, site));
        head.extend(guard::lines(editor, site, tls));
        let loops = self_redirects(&site.node, &tls.names);
        let body = copy_body(editor, site, &loops, &copied::announces_http);
        let body = copy(
            editor,
            site,
            &tls.names,
            head,
            &copied::announcing_https(body),
        );
        let copy = virtual_host(&spaced(&tls.addresses), body);

        let goes_last = prepare::would_become_default(layout, editor.job, site, tls);
        if goes_last && Module::Macro.is_loaded(layout) && !site.is_main_server() {
            late::add(editor, site, &tls.names, copy);
        } else {
            add_after(editor, site, copy);
        }
    }

    fn replace_certificate(&self, editor: &mut Editor<'_>, site: &Site) {
        let lines = checked_pair_lines(editor, site);
        editor.substitute(site, &is_pair_line, lines);
    }

    /// The first block that matches wins, also by a wildcard. But the first of all is the default.
    fn split(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier]) {
        let host = &site.node;
        let body = copy_body(editor, site, &[], &|_| false);
        let body = copy(editor, site, names, Vec::new(), &body);
        let copy = virtual_host(&spaced(&host.args), body);
        if !editor.layout.is_default(site) {
            editor.before(host, copy);
            return;
        }

        let is_moved = |text: &str| {
            let mut names = names.iter().map(ToString::to_string);
            names.any(|name| name.eq_ignore_ascii_case(host_of(text)))
        };
        let remaining: Vec<_> = site
            .names
            .iter()
            .filter(|name| !is_moved(&name.text))
            .collect();
        if remaining.iter().any(|name| !name.is_exact()) {
            let what = format!(
                "the site at {} also serves other names, and it has a wildcard and is the default \
                 site, so no block can go before it",
                editor.layout.files.place_of(host)
            );
            editor.refuse(
                Problem::new(what).with_fix(format!("give {} a block of its own", names[0])),
            );
        }

        editor.after(host, copy);
        if remaining.len() < site.names.len() {
            let left: Vec<_> = remaining
                .iter()
                .filter_map(|name| name.identifier())
                .collect();
            copied::check_wsgi(editor, site, &left);

            let remaining: Vec<_> = remaining.iter().map(|name| stored(&name.text)).collect();
            editor.substitute(site, &is_name_line, name_lines(&remaining));
        }
    }

    fn redirect_lines(
        &self,
        layout: &Layout,
        redirect: &Redirect,
        names: &[Identifier],
    ) -> Vec<String> {
        port_80::redirect_lines(layout, redirect, names)
    }
}

fn add_after(editor: &mut Editor<'_>, site: &Site, lines: Vec<String>) {
    if site.is_main_server() {
        editor.at_end_of_main_file(lines);
    } else {
        editor.after(&site.node, lines);
    }
}

/// The inside of a block that answers for `names` as `site` does.
fn copy(
    editor: &mut Editor<'_>,
    site: &Site,
    names: &[Identifier],
    settings: Vec<String>,
    body: &str,
) -> Vec<String> {
    copied::check_wsgi(editor, site, names);

    let first_name = site.names.first().and_then(|name| name.identifier());
    let mut names = names.to_vec();
    names.sort_by_key(|name| Some(name) != first_name.as_ref());

    let mut head = name_lines(&names);
    head.extend(settings);
    head.extend(checked_pair_lines(editor, site));
    editor.copy_of(site, &names, &head, body)
}

/// The text that a copy takes from `site`.
fn copy_body(
    editor: &mut Editor<'_>,
    site: &Site,
    loops: &[&Node],
    is_reworded: NodeTest<'_>,
) -> String {
    let layout = editor.layout;
    let is_dropped = |node: &Node| {
        is_identity(node)
            || GIVEN_ONCE.contains(&node.name.as_str())
            || stays_out_of_copies(layout, site, node)
            || loops.iter().any(|redirect| redirect.is(node))
    };
    let rendering = Rendering {
        is_dropped: &is_dropped,
        is_reworded,
    };
    editor.body_of(site, &rendering)
}

/// A current set-up, as far as the operator has none.
fn settings(editor: &Editor<'_>, site: &Site) -> Vec<String> {
    let layout = editor.layout;
    let is_set = |name: &str| {
        let is_chosen = |node: &Node| !PACKAGED_SETTINGS.contains(&node.args.join(" ").as_str());
        site.node.has(name) || layout.root.all(name).any(is_chosen)
    };
    // Our ciphers would turn off a protocol that the operator has turned on.
    let mut protocols = site
        .node
        .all("sslprotocol")
        .chain(layout.root.all("sslprotocol"));
    let wants_old_protocols = protocols.any(|node| {
        let mut args = node.args.iter().map(|arg| arg.trim_start_matches('+'));
        args.any(|arg| ["TLSv1", "TLSv1.1"].contains(&arg))
    });

    let mut lines = Vec::new();
    if Module::Http2.is_loaded(layout) && !is_set("protocols") {
        lines.push(HTTP2);
    }
    if !is_set("sslprotocol") {
        lines.push(PROTOCOLS);
    }
    if !is_set("sslciphersuite") && !wants_old_protocols {
        lines.push(CIPHERS);
    }
    lines.retain(|line| editor.earlier.allows(line));
    lines.into_iter().map(String::from).collect()
}

fn virtual_host(addresses: &str, body: Vec<String>) -> Vec<String> {
    let opening = format!("<VirtualHost {}>", stored(addresses));
    enclosed(&opening, body, "</VirtualHost>")
}

/// `ServerName` takes no wildcard, so it gets the first name that is none.
fn name_lines(names: &[impl ToString]) -> Vec<String> {
    let mut names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut lines = Vec::new();
    if let Some(first) = names.iter().position(|name| !name.contains(['*', '?'])) {
        lines.push(format!("ServerName {}", names.remove(first)));
    }
    if !names.is_empty() {
        lines.push(format!("ServerAlias {}", names.join(" ")));
    }
    lines
}

/// A chain file is for all of a site's certificates, so one that stays would lose its chain.
fn checked_pair_lines(editor: &mut Editor<'_>, site: &Site) -> Vec<String> {
    let pairs = editor.pairs_for(site);
    if pairs.len() > editor.wanted.pairs().count()
        && let Some(node) = site.node.all("sslcertificatechainfile").next()
    {
        let place = editor.layout.files.place_of(node);
        let what = format!("the site's two certificates share the chain file at {place}");
        let fix = "append that file to each certificate's file, and delete the line";
        editor.refuse(Problem::new(what).with_fix(fix));
    }
    pair_lines(&pairs)
}

pub(in crate::web_server) fn pair_lines(pairs: &[Pair]) -> Vec<String> {
    let mut lines = Vec::new();
    for pair in pairs {
        lines.push(format!(
            "SSLCertificateFile \"{}\"",
            path_text(&pair.fullchain)
        ));
        lines.push(format!(
            "SSLCertificateKeyFile \"{}\"",
            path_text(&pair.key)
        ));
    }
    lines
}

/// A chain file counts, since it would be sent in the place of our own chain.
fn is_pair_line(node: &Node) -> bool {
    matches!(
        node.name.as_str(),
        "sslcertificatefile" | "sslcertificatekeyfile" | "sslcertificatechainfile"
    )
}

fn is_name_line(node: &Node) -> bool {
    matches!(node.name.as_str(), "servername" | "serveralias")
}

/// Whether a copy of the block has its own version of this directive.
fn is_identity(node: &Node) -> bool {
    let turns_tls_off = node.name == "sslengine" && node.arg(0).eq_ignore_ascii_case("off");
    is_pair_line(node) || is_name_line(node) || turns_tls_off
}
