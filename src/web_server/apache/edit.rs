//! The lines that we write for Apache.

use super::load::module_name;
use super::redirects::{CHALLENGES, self_redirects, with_exception};
use super::sites::{host_of, is_on, listened};
use crate::model::{Identifier, Problem};
use crate::web_server::editor::{
    CHALLENGE_PATH, Dialect, Editor, INDENT, SplitError, any_of, enclosed, indented, path_text,
    port_suffix, spaced,
};
use crate::web_server::sites::{Address, HTTP_PORT, HTTPS_PORT, Layout, Site};
use crate::web_server::tree::{MAIN_FILE, Node, stored};

pub(in crate::web_server) struct Apache;

impl Dialect for Apache {
    /// mod_rewrite acts before every other module. Where it cannot be used there is an `Alias`,
    /// which needs exceptions from what beats an alias.
    fn add_route(&self, editor: &mut Editor<'_>, site: &Site) {
        let host = &site.node;
        let uses_rewrite = may_rewrite(editor.layout, site);
        let mut lines = if uses_rewrite {
            rewrite_lines(editor)
        } else {
            alias_lines(editor)
        };
        lines.extend(access_lines(editor));
        editor.at_top(host, lines);

        let top_level = host.directives();
        for node in host.descendants() {
            let Some(line) = with_exception(node) else {
                continue;
            };
            let rewrite_wins = uses_rewrite && top_level.iter().any(|other| other.is(node));
            if !rewrite_wins {
                editor.replace(node, vec![line]);
            }
        }
    }

    fn add_plain_site(&self, editor: &mut Editor<'_>, _: &Site, names: &[Identifier]) {
        let listened = listened(&editor.layout.root);
        if !listened.iter().any(|address| address.port == HTTP_PORT) {
            editor.shared(|editor| editor.at_end_of_main_file(vec!["Listen 80".into()]));
        }

        let mut lines = name_lines(names);
        lines.extend(alias_lines(editor));
        lines.extend(access_lines(editor));
        lines.extend(redirect_lines(names, HTTPS_PORT));
        editor.at_end_of_main_file(virtual_host("*:80", indented(INDENT, &lines)));
    }

    fn load_tls_module(&self, editor: &mut Editor<'_>) -> Result<(), Problem> {
        let layout = editor.layout;
        if has_module(layout, "ssl") {
            return Ok(());
        }

        let lines = load_ssl_lines(layout)?;
        let is_debian = layout.folder.join("mods-available").exists();
        let opens_ports = |node: &&Node| node.name == "listen" || node.has("listen");
        editor.shared(
            |editor| match layout.root.children.iter().find(opens_ports) {
                // Debian's `Listen 443` depends on the module.
                Some(ports) if is_debian => editor.before(ports, lines),
                _ => editor.at_end_of_main_file(lines),
            },
        );
        Ok(())
    }

    fn open_tls_port(&self, editor: &mut Editor<'_>) {
        let listened = listened(&editor.layout.root);
        let is_open = listened.iter().any(|address| address.port == HTTPS_PORT);
        if is_open || !has_module(editor.layout, "ssl") {
            return;
        }

        let mut lines: Vec<_> = listened
            .iter()
            .filter(|address| address.port == HTTP_PORT && !address.is_wildcard())
            .map(|address| format!("Listen {}:443", stored(&address.host)))
            .collect();
        if lines.is_empty() {
            lines.push("Listen 443".into());
        }
        editor.shared(|editor| editor.at_end_of_main_file(lines));
    }

    fn add_tls(
        &self,
        editor: &mut Editor<'_>,
        site: &Site,
        names: &[Identifier],
        addresses: &[Address],
    ) {
        let mut lines = name_lines(names);
        lines.push("SSLEngine on".into());
        lines.extend(pair_lines(editor));

        let loops = self_redirects(&site.node, names);
        let is_dropped = |node: &Node| {
            is_identity(node)
                || editor.is_for_plain_http(node)
                || loops.iter().any(|redirect| redirect.is(node))
        };
        let body = editor.copy_body(site, &lines, &is_dropped);
        let copy = virtual_host(&spaced(addresses), body);

        if copy_goes_last(editor.layout, site, addresses) {
            editor.at_end_of_main_file(copy);
        } else {
            editor.after(&site.node, copy);
        }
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
        let host = &site.node;
        let mut lines = name_lines(names);
        lines.extend(pair_lines(editor));
        let body = editor.copy_body(site, &lines, &is_identity);
        let copy = virtual_host(&spaced(&host.args), body);

        let is_moved = |text: &str| {
            names
                .iter()
                .any(|name| name.to_string().eq_ignore_ascii_case(host_of(text)))
        };
        let (exact, wildcards): (Vec<_>, Vec<_>) = site
            .names
            .iter()
            .filter(|name| !is_moved(&name.text))
            .partition(|name| name.is_exact());

        // The first block that matches wins, also by a wildcard.
        if wildcards.is_empty() {
            editor.after(host, copy);
        } else if is_default(editor.layout, site) {
            return Err(SplitError);
        } else {
            editor.before(host, copy);
        }

        let remaining: Vec<_> = exact
            .iter()
            .chain(&wildcards)
            .map(|name| stored(&name.text))
            .collect();
        if remaining.len() < site.names.len() {
            editor.substitute(site, &is_name_line, name_lines(&remaining));
        }
        Ok(())
    }

    fn add_redirect(&self, editor: &mut Editor<'_>, site: &Site, names: &[Identifier], port: u16) {
        let files = &editor.layout.files;
        let opening = redirect_opening(names);
        let is_ours = |node: &Node| files.text_of(node).lines().next() == Some(opening.as_str());
        if !site.node.descendants().into_iter().any(is_ours) {
            editor.at_top(&site.node, redirect_lines(names, port));
        }
    }
}

/// To load mod_rewrite, or to turn it on, could wake rules that the operator has switched off.
fn may_rewrite(layout: &Layout, site: &Site) -> bool {
    let host = &site.node;
    let has_own_rules = host.has("rewriterule") || host.has("rewriteengine");
    has_module(layout, "rewrite")
        && !site.is_main_server()
        && (is_on(host, "rewriteengine") || !has_own_rules)
}

/// Whether a site's TLS copy goes to the end of the main file, and not right after the site.
fn copy_goes_last(layout: &Layout, site: &Site, addresses: &[Address]) -> bool {
    // The first site on an address is its default.
    let would_become_default = addresses
        .iter()
        .filter_map(|address| layout.groups.get(address))
        .any(|group| layout.precedes_default(site, group));
    // The main file may load the module only after it has included the site.
    let ssl_module = layout
        .root
        .all("loadmodule")
        .find(|node| node.arg(0) == "ssl_module");

    site.is_main_server()
        || would_become_default
        || ssl_module.is_some_and(|node| node.file == MAIN_FILE)
}

fn is_default(layout: &Layout, site: &Site) -> bool {
    layout
        .groups
        .values()
        .any(|group| layout.sites[group.default].node.is(&site.node))
}

fn has_module(layout: &Layout, module: &str) -> bool {
    loads_module(&layout.root, module)
}

/// Does not look into sites, which hold no `LoadModule` and are most of the config.
fn loads_module(block: &Node, module: &str) -> bool {
    block.children.iter().any(|node| {
        let is_load = node.name == "loadmodule" && module_name(node.arg(0)) == module;
        is_load || (node.is_transparent && loads_module(node, module))
    })
}

fn load_ssl_lines(layout: &Layout) -> Result<Vec<String>, Problem> {
    let mut lines = Vec::new();
    if layout.folder.join("mods-available/ssl.load").exists() {
        if !has_module(layout, "socache_shmcb") {
            lines.push("Include mods-available/socache_shmcb.load".into());
        }
        lines.push("Include mods-available/ssl.load".into());
        lines.push("Include mods-available/ssl.conf".into());
    } else if let Some(other) = layout.root.all("loadmodule").next()
        && let library = layout
            .folder
            .join(other.arg(1))
            .with_file_name("mod_ssl.so")
        && library.exists()
    {
        lines.push(format!("LoadModule ssl_module \"{}\"", path_text(&library)));
    } else {
        let fix = "install it (on RHEL: dnf install mod_ssl)";
        return Err(Problem::new("Apache has no mod_ssl").with_fix(fix));
    }

    let body = indented(INDENT, &lines);
    Ok(enclosed("<IfModule !ssl_module>", body, "</IfModule>"))
}

fn virtual_host(addresses: &str, body: Vec<String>) -> Vec<String> {
    let opening = format!("<VirtualHost {}>", stored(addresses));
    enclosed(&opening, body, "</VirtualHost>")
}

fn rewrite_lines(editor: &Editor<'_>) -> Vec<String> {
    let webroot = path_text(&editor.wanted.webroot);
    vec![
        "RewriteEngine on".into(),
        format!("RewriteCond \"{webroot}$0\" -f"),
        format!("RewriteRule \"^{CHALLENGES}[-\\w]+$\" \"{webroot}$0\" [END]"),
    ]
}

fn alias_lines(editor: &Editor<'_>) -> Vec<String> {
    let webroot = path_text(&editor.wanted.webroot);
    let mut lines = vec![format!(
        "Alias {CHALLENGE_PATH} \"{webroot}{CHALLENGE_PATH}\""
    )];
    if has_module(editor.layout, "proxy") {
        lines.push(format!("ProxyPass {CHALLENGE_PATH} !"));
        if has_module(editor.layout, "setenvif") {
            lines.push(format!("SetEnvIf Request_URI \"^{CHALLENGES}\" no-proxy"));
        }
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
    let port = port_suffix(port);
    vec![
        redirect_opening(names),
        format!("    Redirect permanent \"https://%{{SERVER_NAME}}{port}%{{REQUEST_URI}}\""),
        "    SetEnvIf Request_URI ^ no-proxy".into(),
        "</If>".into(),
    ]
}

fn redirect_opening(names: &[Identifier]) -> String {
    let is_ours = format!("%{{SERVER_NAME}} =~ /^({})$/i", any_of(names));
    let is_no_challenge = format!("%{{REQUEST_URI}} !~ m#^{CHALLENGES}#");
    format!("<If \"%{{REQUEST_SCHEME}} == 'http' && {is_ours} && {is_no_challenge}\">")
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

fn pair_lines(editor: &Editor<'_>) -> Vec<String> {
    let chain = path_text(&editor.wanted.fullchain);
    let key = path_text(&editor.wanted.key);
    vec![
        format!("SSLCertificateFile \"{chain}\""),
        format!("SSLCertificateKeyFile \"{key}\""),
    ]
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
