//! The directives that cannot go into a copy as they are.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::model::{Identifier, Problem};
use crate::web_server::editor::Editor;
use crate::web_server::sites::{Pattern, Site};
use crate::web_server::tree::Node;

/// The headers that tell a backend how a visitor came, with their values for HTTP and for HTTPS.
const SCHEME_HEADERS: [(&str, &str, &str); 3] = [
    ("X-Forwarded-(?:Proto|Protocol|Scheme)", "http", "https"),
    ("X-Forwarded-Port", "80", "443"),
    ("X-Forwarded-SSL", "off", "on"),
];

/// Each finds the lines that always set a header for HTTP, and comes with what replaces them.
static PLAIN_HEADERS: LazyLock<Vec<(Regex, String)>> = LazyLock::new(|| {
    let mut headers = Vec::new();
    for (name, plain, secure) in SCHEME_HEADERS {
        let start = format!(r#"^[ \t]*RequestHeader[ \t]+\w+[ \t]+["']?{name}:?["']?[ \t]+["']?"#);
        let end = r#"["']?(?:[ \t]+early)?[ \t\r]*$"#;
        if let Ok(line) = Regex::new(&format!("(?im)({start}){plain}({end})")) {
            headers.push((line, format!("${{1}}{secure}${{2}}")));
        }
    }
    headers
});

/// Whether it tells a backend that the visitor came over plain HTTP.
pub(super) fn announces_http(node: &Node) -> bool {
    if node.name != "requestheader" || node.is_expanded {
        return false;
    }
    let text = format!("{} {}", node.name, node.args.join(" "));
    PLAIN_HEADERS.iter().any(|(line, _)| line.is_match(&text))
}

pub(super) fn announcing_https(mut body: String) -> String {
    for (line, replacement) in PLAIN_HEADERS.iter() {
        body = line.replace_all(&body, replacement.as_str()).into_owned();
    }
    body
}

/// mod_wsgi lends the daemon process of a virtual host only to those with the same `ServerName`.
/// `served` are the names of a block that is to run the site's application.
pub(super) fn check_wsgi(editor: &mut Editor<'_>, site: &Site, served: &[Identifier]) {
    let name = server_name(site);
    let nodes = site.node.descendants();
    if site.is_main_server()
        || name.as_ref().is_some_and(|name| served.contains(name))
        || !nodes.iter().any(|node| node.name.starts_with("wsgi"))
    {
        return;
    }

    let layout = editor.layout;
    let hosts = layout.sites.iter().filter(|other| !other.is_main_server());
    let mut daemons = hosts
        .filter(|other| server_name(other) == name)
        .flat_map(|other| other.node.all("wsgidaemonprocess"));
    let Some(daemon) = daemons.next() else {
        return;
    };

    let what = format!(
        "the WSGI daemon process at {} only serves blocks with its site's ServerName, and the \
         certificate needs a block with another",
        layout.files.place_of(daemon)
    );
    let first_way = match &name {
        Some(name) => format!("get one certificate for {name} and its aliases"),
        None => "give the site a ServerName that the certificate has".to_owned(),
    };
    let fix = format!("{first_way}, or move that line out of the <VirtualHost>");
    editor.refuse(Problem::new(what).with_fix(fix));
}

fn server_name(site: &Site) -> Option<Identifier> {
    let first = site.names.first().filter(|_| site.node.has("servername"));
    first.and_then(Pattern::identifier)
}
