//! The text of a block, cut into its directives.

use super::{id_of, parse};
use crate::config::WebServer;
use crate::web_server::marks;
use crate::web_server::tree::Node;

/// The directives in which a copy differs from its original.
pub(super) const IDENTITY: [&str; 7] = [
    "server_name",
    "ssl_certificate",
    "ssl_certificate_key",
    "servername",
    "serveralias",
    "sslcertificatefile",
    "sslcertificatekeyfile",
];
/// The nginx directives of which a block may have several. With a leading `_`, it is an ending.
const NGINX_REPEATING: [&str; 26] = [
    "access_log",
    "allow",
    "deny",
    "error_log",
    "error_page",
    "if",
    "include",
    "index",
    "limit_conn",
    "limit_req",
    "listen",
    "mirror",
    "rewrite",
    "set_real_ip_from",
    "sub_filter",
    "_cache_bypass",
    "_cache_valid",
    "_conf_command",
    "_cookie_domain",
    "_cookie_flags",
    "_cookie_path",
    "_headers",
    "_no_cache",
    "proxy_redirect",
    "_rules",
    "_rules_file",
];
/// The same for those whose first argument says what they set.
const NGINX_NAMED: [&str; 5] = ["set", "_set", "_header", "_trailer", "_param"];
/// Apache takes any directive twice. Of these, only one would count.
const APACHE_SINGLE: [&str; 6] = [
    "documentroot",
    "errorlog",
    "fallbackresource",
    "protocols",
    "sslciphersuite",
    "sslprotocol",
];
const APACHE_NAMED: [&str; 4] = ["alias", "errordocument", "proxypass", "scriptalias"];

/// A directive, with the comments before and beside it.
#[derive(Clone)]
pub(super) struct Piece {
    pub id: String,
    pub directive: String,
    /// What it sets, if a block can set that only once.
    pub setting: Option<String>,
    pub lines: Vec<String>,
}

impl Piece {
    fn new(directive: &str, text: &str) -> Self {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.retain(|line| !marks::is_marker(line));
        let words = lines.iter().flat_map(|line| line.split_ascii_whitespace());
        Self {
            id: id_of(words),
            directive: directive.to_owned(),
            setting: None,
            lines,
        }
    }

    pub fn is_identity(&self) -> bool {
        IDENTITY.contains(&self.directive.as_str())
    }

    pub fn names_our_files(&self) -> bool {
        self.is_identity() && self.lines.iter().any(|line| line.contains("/current/"))
    }
}

/// Text that cannot be parsed is one piece.
pub(super) fn pieces(server: WebServer, body: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for node in parse(server, body).unwrap_or_default() {
        let rest_of_line = body[node.span.end..].split_inclusive('\n').next();
        let rest_of_line = rest_of_line.unwrap_or_default();
        let code = rest_of_line.split('#').next().unwrap_or_default();

        let mut end = node.span.end;
        if code.trim_ascii().is_empty() {
            end += rest_of_line.len();
        }
        pieces.push(Piece {
            setting: setting_of(server, &node),
            ..Piece::new(&node.name, without_first_break(body, done, end))
        });
        done = end;
    }

    let last = Piece::new("", body[done..].trim_ascii_end());
    if last.lines.iter().any(|line| !line.trim_ascii().is_empty()) {
        pieces.push(last);
    }
    pieces
}

/// A body begins with the end of its opening line.
fn without_first_break(body: &str, start: usize, end: usize) -> &str {
    let text = &body[start..end];
    if start == 0 {
        return text.trim_start_matches(['\r', '\n']);
    }
    text
}

fn setting_of(server: WebServer, node: &Node) -> Option<String> {
    let name = node.name.as_str();
    let subject = match server {
        WebServer::Nginx => nginx_subject(node)?,
        WebServer::Apache if APACHE_SINGLE.contains(&name) => String::new(),
        WebServer::Apache if APACHE_NAMED.contains(&name) => node.arg(0).to_owned(),
        WebServer::Apache => return None,
    };
    Some(format!("{name} {subject}"))
}

/// What tells it from others of its name. `None` if it may repeat at will.
fn nginx_subject(node: &Node) -> Option<String> {
    let name = node.name.as_str();
    let is_like =
        |entry: &&str| *entry == name || (entry.starts_with('_') && name.ends_with(*entry));
    if name == "location" {
        // To nginx, `^~ /a` and `/a` are the same location.
        return Some(node.args.concat().trim_start_matches("^~").to_owned());
    }
    if IDENTITY.contains(&name) || NGINX_REPEATING.iter().any(is_like) {
        return None;
    }
    if !NGINX_NAMED.iter().any(is_like) {
        return Some(String::new());
    }

    let subject = node.arg(0).to_ascii_lowercase();
    let may_repeat = ["link", "set-cookie", "vary"].contains(&subject.as_str());
    (!may_repeat).then_some(subject)
}
