//! The operator's own redirects: those that would catch a challenge, or loop in a TLS copy.

use regex_lite::Regex;

use crate::model::Identifier;
use crate::web_server::editor::{CHALLENGE_PATH, leads_to_itself};
use crate::web_server::tree::{Node, stored};

/// [`CHALLENGE_PATH`] as a regular expression.
pub(super) const CHALLENGES: &str = r"/\.well-known/acme-challenge/";
const HOST_VARIABLES: [&str; 2] = ["%{server_name}", "%{http_host}"];
const REDIRECTS: [&str; 4] = [
    "redirect",
    "redirectmatch",
    "redirectpermanent",
    "redirecttemp",
];

/// If the node is a redirect that catches challenges: the same redirect, without them.
pub(super) fn with_exception(node: &Node) -> Option<String> {
    if !REDIRECTS.contains(&node.name.as_str()) {
        return None;
    }
    let (leading, [from, to]) = node.args.split_last_chunk()?;
    let status = match leading.first() {
        _ if node.name == "redirectpermanent" => "permanent ".into(),
        Some(status) => format!("{status} "),
        None => String::new(),
    };

    let expression;
    let target;
    if node.name == "redirectmatch" {
        if !may_match_challenges(from) {
            return None;
        }
        expression = format!(".*?(?:{from})");
        target = to.clone();
    } else {
        if !from.starts_with('/') || !CHALLENGE_PATH.starts_with(from) {
            return None;
        }
        expression = format!("{}(.*)", regex_lite::escape(from));
        target = format!("{}$1", to.replace('$', r"\$"));
    }

    let expression = escape_quotes(&expression);
    let target = escape_quotes(&target);
    Some(format!(
        "RedirectMatch {status}\"^(?!{CHALLENGES}){expression}\" \"{target}\""
    ))
}

/// An expression that we cannot run may match, unless it has the exception already.
fn may_match_challenges(expression: &str) -> bool {
    if expression.contains("(?!/\\.well-known") {
        return false;
    }
    match Regex::new(expression) {
        Ok(regex) => regex.is_match(&format!("{CHALLENGE_PATH}token")),
        Err(_) => true,
    }
}

fn escape_quotes(arg: &str) -> String {
    stored(&arg.replace('"', "\\\""))
}

/// The redirects that would loop over TLS, each with its conditions.
pub(in crate::web_server) fn self_redirects<'a>(
    block: &'a Node,
    names: &[Identifier],
) -> Vec<&'a Node> {
    let mut found = Vec::new();
    let mut conditions = Vec::new();
    for node in block.directives() {
        match node.name.as_str() {
            "rewritecond" => conditions.push(node),
            "rewriterule" => {
                if rule_loops(node, &conditions, names) {
                    found.append(&mut conditions);
                    found.push(node);
                }
                conditions.clear();
            }
            "if" if needs_proxy_header(node) => found.extend(self_redirects(node, names)),
            "location" | "directory" => found.extend(self_redirects(node, names)),
            name if REDIRECTS.contains(&name) && redirect_loops(node, names) => found.push(node),
            _ => {}
        }
    }
    found
}

fn rule_loops(rule: &Node, conditions: &[&Node], names: &[Identifier]) -> bool {
    let tests = |word: &str| {
        conditions
            .iter()
            .any(|condition| condition.arg(0).to_ascii_uppercase().contains(word))
    };
    let is_alternative = |condition: &&Node| condition.arg(2).to_ascii_uppercase().contains("OR");
    let mut groups = conditions.split_inclusive(|condition| !is_alternative(condition));
    if groups.any(|group| group.iter().all(|condition| fails_over_tls(condition))) {
        return false;
    }

    // Under a test of the host, a redirect to a fixed name is for the site's other names.
    let is_by_host = tests("HOST") || tests("SERVER_NAME");
    let names = if is_by_host { &[] } else { names };
    targets_own_site(rule, names) && takes_all(rule.arg(0))
}

/// For a visitor who comes directly, and so has no proxy to say that they used HTTPS.
fn fails_over_tls(condition: &Node) -> bool {
    let subject = condition.arg(0).to_ascii_uppercase();
    if subject.contains("X-FORWARDED-") {
        return !condition.arg(1).starts_with('!');
    }
    ["HTTPS", "SCHEME", "PORT", "PROTO", "CF-VISITOR"]
        .iter()
        .any(|word| subject.contains(word))
}

fn needs_proxy_header(section: &Node) -> bool {
    let test = section.arg(0).to_ascii_uppercase();
    test.contains("X-FORWARDED-") && test.contains("!=") && !test.contains("&&")
}

fn redirect_loops(redirect: &Node, names: &[Identifier]) -> bool {
    let from = redirect
        .args
        .iter()
        .rev()
        .nth(1)
        .map_or("/", String::as_str);
    // In a `<Location>` a redirect has no path, and this argument is its status.
    let has_path = from.starts_with(['/', '^']);
    targets_own_site(redirect, names) && (takes_all(from) || !has_path)
}

fn targets_own_site(node: &Node, names: &[Identifier]) -> bool {
    node.args
        .iter()
        .any(|arg| leads_to_itself(arg, &HOST_VARIABLES, names))
}

/// Whether a path or an expression is for the whole site, and not for one page of it.
fn takes_all(from: &str) -> bool {
    from == "/"
        || from.contains("(?!")
        || Regex::new(from).is_ok_and(|regex| regex.is_match("/any/page"))
}
