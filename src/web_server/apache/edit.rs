//! The lines that we write for Apache.

use regex_lite::Regex;

use super::load::module_name;
use super::{host_of, is_on, listened};
use crate::model::{Identifier, Problem};
use crate::web_server::editor::{
    CHALLENGE_PATH, Dialect, Editor, any_of, leads_to_itself, path_text, spaced,
};
use crate::web_server::sites::{Address, Layout, Site};
use crate::web_server::tree::{Node, stored};

const HOST_VARIABLES: [&str; 2] = ["%{server_name}", "%{http_host}"];
const CHALLENGES: &str = r"/\.well-known/acme-challenge/";
const REDIRECTS: [&str; 4] = [
    "redirect",
    "redirectmatch",
    "redirectpermanent",
    "redirecttemp",
];

pub(in crate::web_server) struct Apache;

impl Dialect for Apache {
    /// mod_rewrite acts before every other module. But loading it, or turning it on, could wake rules that the
    /// operator has switched off. So without it there is an `Alias`, which needs exceptions from what beats an alias.
    fn route(&self, editor: &mut Editor<'_>, site: &Site) {
        let (host, webroot) = (&site.node, path_text(&editor.wanted.webroot));
        let has_dormant_rules = host
            .all("rewriterule")
            .chain(host.all("rewriteengine"))
            .next()
            .is_some();
        let may_rewrite = has_module(editor.layout, "rewrite")
            && host.body.is_some()
            && (is_on(host, "rewriteengine") || !has_dormant_rules);
        let mut lines = match may_rewrite {
            true => vec![
                "RewriteEngine on".into(),
                format!("RewriteCond \"{webroot}$0\" -f"),
                format!("RewriteRule \"^{CHALLENGES}[-\\w]+$\" \"{webroot}$0\" [END]"),
            ],
            false => alias_lines(editor),
        };
        lines.extend(access_lines(editor));
        editor.at_top(host, lines);
        let top_level = host.directives();
        for node in host
            .descendants()
            .into_iter()
            .filter(|node| REDIRECTS.contains(&node.name.as_str()))
        {
            if let Some(line) = with_exception(node)
                .filter(|_| !may_rewrite || !top_level.iter().any(|it| it.is(node)))
            {
                editor.replace(node, vec![line]);
            }
        }
    }

    fn plain_site(&self, editor: &mut Editor<'_>, _: &Site, names: &[Identifier]) {
        if !listened(&editor.layout.root)
            .iter()
            .any(|address| address.port == 80)
        {
            editor.shared(|editor| editor.at_end_of_main_file(vec!["Listen 80".into()]));
        }
        let inner = [
            name_lines(names),
            alias_lines(editor),
            access_lines(editor),
            redirect_lines(names, 443),
        ]
        .concat();
        let inner = inner.into_iter().map(|line| format!("    {line}"));
        let lines = ["<VirtualHost *:80>".into()]
            .into_iter()
            .chain(inner)
            .chain(["</VirtualHost>".into()]);
        editor.at_end_of_main_file(lines.collect());
    }

    fn enable_tls(&self, editor: &mut Editor<'_>) -> Result<(), Problem> {
        let layout = editor.layout;
        let is_listening =
            |node: &&Node| node.name == "listen" || node.all("listen").next().is_some();
        if !has_module(layout, "ssl") {
            let lines = load_ssl_lines(layout)?;
            // Before the ports, since Debian's `Listen 443` depends on the module.
            let ports = layout
                .root
                .children
                .iter()
                .find(is_listening)
                .filter(|_| layout.folder.join("mods-available").exists());
            editor.shared(|editor| match ports {
                Some(ports) => editor.before(ports, lines),
                None => editor.at_end_of_main_file(lines),
            });
        } else if let ports = listened(&layout.root)
            && !ports.iter().any(|address| address.port == 443)
        {
            let plain = ports
                .iter()
                .filter(|address| address.port == 80 && !address.is_wildcard());
            let lines: Vec<_> = plain
                .map(|address| format!("Listen {}:443", stored(&address.host)))
                .collect();
            let lines = if lines.is_empty() {
                vec!["Listen 443".into()]
            } else {
                lines
            };
            editor.shared(|editor| editor.at_end_of_main_file(lines));
        }
        Ok(())
    }

    fn add_tls(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        addresses: &[Address],
    ) {
        let loops = self_redirects(&site.node, names);
        let is_dropped = |node: &Node| {
            is_identity(node)
                || editor.is_for_plain_http(node)
                || loops.iter().any(|it| it.is(node))
        };
        let first = [
            name_lines(names),
            vec!["SSLEngine on".into()],
            pair_lines(editor),
        ]
        .concat();
        let copy = editor.copy(
            site,
            (
                format!("<VirtualHost {}>", stored(&spaced(addresses))),
                "</VirtualHost>",
            ),
            first,
            &is_dropped,
        );
        // The first site on an address is its default.
        let layout = editor.layout;
        let defaults = addresses
            .iter()
            .filter_map(|address| Some(layout.groups.get(address)?.default));
        let is_ahead = |default: usize| {
            layout.sites[..default]
                .iter()
                .any(|earlier| earlier.node.is(&site.node))
        };
        let ssl = layout
            .root
            .all("loadmodule")
            .find(|node| node.arg(0) == "ssl_module");
        match site.node.body.is_none()
            || { defaults }.any(is_ahead)
            || ssl.is_some_and(|it| it.file == 0)
        {
            true => editor.at_end_of_main_file(copy),
            false => editor.after(&site.node, copy),
        }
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
        let (host, layout) = (&site.node, editor.layout);
        let opening = format!("<VirtualHost {}>", stored(&spaced(&host.args)));
        let copy = editor.copy(
            site,
            (opening, "</VirtualHost>"),
            [name_lines(names), pair_lines(editor)].concat(),
            &is_identity,
        );
        let is_moved = |arg: &str| {
            names
                .iter()
                .any(|name| name.to_string().eq_ignore_ascii_case(host_of(arg)))
        };
        let left: Vec<_> = site
            .names
            .iter()
            .filter(|name| !is_moved(&name.text))
            .collect();
        // The first block that matches wins, also by a wildcard.
        if left.iter().all(|name| name.is_exact()) {
            editor.after(host, copy);
        } else if layout
            .groups
            .values()
            .any(|group| layout.sites[group.default].node.is(host))
        {
            return Err(
                "it has a wildcard and is the default site, so no block can go before it".into(),
            );
        } else {
            editor.before(host, copy);
        }
        if left.len() < site.names.len() {
            let (exact, wildcards): (Vec<_>, Vec<_>) =
                left.into_iter().partition(|name| name.is_exact());
            let left: Vec<_> = exact
                .iter()
                .chain(&wildcards)
                .map(|name| stored(&name.text))
                .collect();
            editor.substitute(site, &is_name_line, name_lines(&left));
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
        let lines = redirect_lines(names, port);
        let is_done = |node: &&Node| {
            lines.first().is_some_and(|first| {
                first
                    == editor
                        .layout
                        .files
                        .text_of(node)
                        .lines()
                        .next()
                        .unwrap_or_default()
            })
        };
        if !site.node.descendants().iter().any(is_done) {
            editor.at_top(&site.node, lines);
        }
        Ok(())
    }
}

fn has_module(layout: &Layout, module: &str) -> bool {
    // Sites hold no `LoadModule`, and are most of the config.
    fn loads(block: &Node, module: &str) -> bool {
        let is_it = |node: &Node| node.name == "loadmodule" && module_name(node.arg(0)) == module;
        block
            .children
            .iter()
            .any(|node| is_it(node) || node.is_transparent && loads(node, module))
    }
    loads(&layout.root, module)
}

fn load_ssl_lines(layout: &Layout) -> Result<Vec<String>, Problem> {
    let loaded = layout
        .root
        .all("loadmodule")
        .next()
        .map(|node| layout.folder.join(node.arg(1)));
    let library = loaded
        .map(|path| path.with_file_name("mod_ssl.so"))
        .filter(|path| path.exists());
    let inner = match library {
        _ if layout.folder.join("mods-available/ssl.load").exists() => {
            let cache = (!has_module(layout, "socache_shmcb")).then_some("socache_shmcb.load");
            cache
                .into_iter()
                .chain(["ssl.load", "ssl.conf"])
                .map(|it| format!("    Include mods-available/{it}"))
                .collect()
        }
        Some(library) => vec![format!(
            "    LoadModule ssl_module \"{}\"",
            path_text(&library)
        )],
        None => {
            return Err("Apache has no mod_ssl; install it (on RHEL: dnf install mod_ssl)".into());
        }
    };
    Ok([
        vec!["<IfModule !ssl_module>".into()],
        inner,
        vec!["</IfModule>".into()],
    ]
    .concat())
}

fn alias_lines(editor: &Editor<'_>) -> Vec<String> {
    let mut lines = vec![format!(
        "Alias {CHALLENGE_PATH} \"{}{CHALLENGE_PATH}\"",
        path_text(&editor.wanted.webroot)
    )];
    if has_module(editor.layout, "proxy") {
        lines.push(format!("ProxyPass {CHALLENGE_PATH} !"));
        lines.extend(
            has_module(editor.layout, "setenvif")
                .then(|| format!("SetEnvIf Request_URI \"^{CHALLENGES}\" no-proxy")),
        );
    }
    lines
}

/// `<If>` is merged last, so it wins over every `<Directory>` and `<Location>`.
fn access_lines(editor: &Editor<'_>) -> Vec<String> {
    let webroot = path_text(&editor.wanted.webroot);
    vec![
        format!("<If \"%{{REQUEST_URI}} =~ m#^{CHALLENGES}# && -f '{webroot}%{{REQUEST_URI}}'\">"),
        "    Require all granted".into(),
        "    SetHandler default-handler".into(),
        "</If>".into(),
    ]
}

fn redirect_lines(names: &[Identifier], port: u16) -> Vec<String> {
    let port = if port == 443 {
        String::new()
    } else {
        format!(":{port}")
    };
    let is_ours = format!("%{{SERVER_NAME}} =~ /^({})$/i", any_of(names));
    vec![
        format!(
            "<If \"%{{REQUEST_SCHEME}} == 'http' && {is_ours} && %{{REQUEST_URI}} !~ m#^{CHALLENGES}#\">"
        ),
        format!("    Redirect permanent \"https://%{{SERVER_NAME}}{port}%{{REQUEST_URI}}\""),
        "    SetEnvIf Request_URI ^ no-proxy".into(),
        "</If>".into(),
    ]
}

/// A redirect that takes in the challenges, rewritten so that it leaves them out.
fn with_exception(node: &Node) -> Option<String> {
    let (status, [from, to]) = node.args.split_last_chunk()?;
    let status = match node.name.as_str() {
        "redirectpermanent" => "permanent ".into(),
        _ => status
            .first()
            .map(|status| format!("{status} "))
            .unwrap_or_default(),
    };
    let (from, to) = if node.name == "redirectmatch" {
        let matches = Regex::new(from).map_or(true, |regex| {
            regex.is_match(&format!("{CHALLENGE_PATH}token"))
        });
        (matches && !from.contains("(?!/\\.well-known"))
            .then(|| (format!(".*?(?:{from})"), to.clone()))?
    } else {
        let from =
            Some(from).filter(|from| from.starts_with('/') && CHALLENGE_PATH.starts_with(*from))?;
        (
            format!("{}(.*)", regex_lite::escape(from)),
            format!("{}$1", to.replace('$', r"\$")),
        )
    };
    let [from, to] = [from, to].map(|arg| stored(&arg.replace('"', "\\\"")));
    Some(format!(
        "RedirectMatch {status}\"^(?!{CHALLENGES}){from}\" \"{to}\""
    ))
}

/// The redirects that would loop over TLS, each with its conditions.
fn self_redirects<'a>(block: &'a Node, names: &[Identifier]) -> Vec<&'a Node> {
    let (mut found, mut conditions) = (Vec::new(), Vec::<&Node>::new());
    for node in block.directives() {
        let is_loop = |names| {
            node.args
                .iter()
                .any(|arg| leads_to_itself(arg, &HOST_VARIABLES, names))
        };
        match node.name.as_str() {
            "rewritecond" => conditions.push(node),
            "rewriterule" => {
                let tests = |word: &str| {
                    conditions
                        .iter()
                        .any(|it| it.arg(0).to_ascii_uppercase().contains(word))
                };
                let is_guarded = ["HTTPS", "SCHEME", "PORT", "PROTO"].into_iter().any(tests);
                let is_by_host = tests("HOST") || tests("SERVER_NAME");
                if !is_guarded
                    && is_loop(if is_by_host { &[] } else { names })
                    && takes_all(node.arg(0))
                {
                    found.extend(conditions.iter().copied().chain([node]));
                }
                conditions.clear();
            }
            name if REDIRECTS.contains(&name) => {
                let from = node.args.iter().rev().nth(1).map_or("/", String::as_str);
                found.extend(
                    (is_loop(names) && (takes_all(from) || !from.starts_with(['/', '^'])))
                        .then_some(node),
                );
            }
            "location" | "directory" => found.extend(self_redirects(node, names)),
            _ => {}
        }
    }
    found
}

/// Whether a path or an expression is for the whole site, and not for one page of it.
fn takes_all(from: &str) -> bool {
    from == "/"
        || from.contains("(?!")
        || Regex::new(from).is_ok_and(|regex| regex.is_match("/any/page"))
}

fn name_lines(names: &[impl ToString]) -> Vec<String> {
    let mut aliases: Vec<_> = names.iter().map(ToString::to_string).collect();
    let first = aliases
        .iter()
        .position(|name| !name.contains(['*', '?']))
        .map(|at| aliases.remove(at));
    let aliases = (!aliases.is_empty()).then(|| format!("ServerAlias {}", aliases.join(" ")));
    first
        .map(|name| format!("ServerName {name}"))
        .into_iter()
        .chain(aliases)
        .collect()
}

fn pair_lines(editor: &Editor<'_>) -> Vec<String> {
    vec![
        format!(
            "SSLCertificateFile \"{}\"",
            path_text(&editor.wanted.fullchain)
        ),
        format!(
            "SSLCertificateKeyFile \"{}\"",
            path_text(&editor.wanted.key)
        ),
    ]
}

/// A chain file would be sent in the place of our own chain.
fn is_pair_line(node: &Node) -> bool {
    [
        "sslcertificatefile",
        "sslcertificatekeyfile",
        "sslcertificatechainfile",
    ]
    .contains(&node.name.as_str())
}

fn is_name_line(node: &Node) -> bool {
    ["servername", "serveralias"].contains(&node.name.as_str())
}

fn is_identity(node: &Node) -> bool {
    is_pair_line(node)
        || is_name_line(node)
        || (node.name == "sslengine" && node.arg(0).eq_ignore_ascii_case("off"))
}
