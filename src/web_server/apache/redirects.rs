//! The operator's own redirects that would catch a challenge.

use regex_lite::Regex;

use crate::web_server::editor::CHALLENGE_PATH;
use crate::web_server::tree::{Node, stored};

/// [`CHALLENGE_PATH`] as a regular expression.
pub(super) const CHALLENGES: &str = r"/\.well-known/acme-challenge/";
pub(super) const REDIRECTS: [&str; 4] = [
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

/// `RedirectMatch` does not escape a `?` or `#` of the path again, as `Redirect` does. So the
/// operator's own line still takes such a path. `line` is what [`with_exception`] gives.
pub(super) fn keeping_escapes(line: &str, own_line: &str) -> Vec<String> {
    vec![
        line.replacen("(.*)\" ", "([^?#]*)$\" ", 1),
        "<If \"%{REQUEST_URI} =~ /[?#]/\">".into(),
        own_line.to_owned(),
        "</If>".into(),
    ]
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
