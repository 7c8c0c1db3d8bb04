//! The operator's own redirects that would loop over TLS.

use regex_lite::escape;

use crate::model::Identifier;
use crate::web_server::loops::{Expression, PATH, Rule, hosts_to_try, with_values};
use crate::web_server::sites::Site;
use crate::web_server::tree::Node;

/// These are the same over TLS. Any other variable may be made of the scheme.
const SAME_OVER_TLS: [&str; 7] = [
    "$uri",
    "$request_uri",
    "$request_method",
    "$remote_addr",
    "$http_user_agent",
    "$http_cookie",
    "$cookie_",
];

/// Where a directive stands, in a site that is to serve `names` over TLS.
#[derive(Clone, Copy)]
struct Place<'a, 'n> {
    site: &'a Site,
    names: &'n [Identifier],
    location: Option<&'a Node>,
    condition: Option<&'a Node>,
}

pub(in crate::web_server) fn self_redirects<'a>(
    site: &'a Site,
    names: &[Identifier],
) -> Vec<&'a Node> {
    let place = Place {
        site,
        names,
        location: None,
        condition: None,
    };

    let mut found = place.find(&site.node);
    // certbot ends a block that only redirects with `return 404`.
    if !found.is_empty() {
        found.extend(site.node.all("return").filter(|node| node.args == ["404"]));
    }
    found
}

impl<'a> Place<'a, '_> {
    fn find(self, block: &'a Node) -> Vec<&'a Node> {
        let mut found = Vec::new();
        for node in block.directives() {
            let mut inner = self;
            match node.name.as_str() {
                "return" | "rewrite" if self.loops(node) => found.push(node),
                "if" => {
                    inner.condition = Some(node);
                    found.extend(inner.find(node));
                }
                "location" => {
                    inner.location = Some(node);
                    found.extend(inner.find(node));
                }
                _ => {}
            }
        }
        found
    }

    fn loops(self, redirect: &Node) -> bool {
        let scope = self.location.map(paths_of).unwrap_or_default();
        let (pattern, target) = match redirect.args.as_slice() {
            [pattern, target, ..] if redirect.name == "rewrite" => {
                (pattern, target.strip_suffix('?').unwrap_or(target.as_str()))
            }
            [.., target] => (&scope, target.as_str()),
            [] => return false,
        };
        let is_in_prefix = self
            .location
            .is_none_or(|location| !is_by_expression(location));

        hosts_to_try(target, self.names).iter().any(|host| {
            let rule = Rule {
                scope: scope.clone(),
                base: String::new(),
                pattern: pattern.clone(),
                target: self.filled(target, host),
            };
            let is_certain = |path: &str| is_in_prefix && !self.may_be_taken(path, redirect);

            match self.condition {
                Some(test) if is_same_over_tls(test) => {
                    target.contains("request_uri") && rule.loops(host, |_| false)
                }
                Some(test) if !self.holds(test, host) => false,
                _ => rule.loops(host, is_certain),
            }
        })
    }

    /// With the variables of a request for `host` over TLS.
    fn filled(self, text: &str, host: &str) -> String {
        let first = self.site.names.first().map(|name| name.text.as_str());
        // A copy keeps the value that a plain name gives.
        let server_name = match first.filter(|name| !name.is_empty() && !name.starts_with('~')) {
            Some(name) => name.trim_start_matches('.').to_owned(),
            None => self
                .names
                .first()
                .map(ToString::to_string)
                .unwrap_or_default(),
        };

        let values = [
            ("host", host),
            ("http_host", host),
            ("server_name", server_name.as_str()),
            ("server_port", "443"),
            ("request_uri", PATH),
            ("uri", PATH),
            ("document_uri", PATH),
        ];
        let text = text.replace("$is_args$args", "").replace("?$args", "");
        with_values(&text, &values)
    }

    /// Whether the condition is sure to hold for a visitor who comes directly to `host`.
    fn holds(self, condition: &Node, host: &str) -> bool {
        let words = words_of(condition);
        let [subject, operator, value] = words[..] else {
            return false;
        };
        let is_negated = operator.starts_with('!');
        // No proxy is there to say that they used HTTPS.
        if subject
            .to_ascii_lowercase()
            .starts_with("$http_x_forwarded_")
        {
            return is_negated && value != "http";
        }
        if !["$host", "$http_host", "$server_name"].contains(&subject) {
            return false;
        }

        let subject = self.filled(subject, host);
        let value = self.filled(value, host);
        let matches = match operator.trim_start_matches('!') {
            "=" if !value.contains('$') => Some(subject == value),
            "~" => Expression::test(&value, &subject),
            "~*" => Expression::test(&format!("(?i){value}"), &subject),
            _ => None,
        };
        matches == Some(!is_negated)
    }

    /// Whether something else in the site may take a request for the path, before the redirect.
    fn may_be_taken(self, path: &str, redirect: &Node) -> bool {
        let may_match = |expression: &str| Expression::test(expression, path) != Some(false);
        let mut rules = self.site.node.directives();
        rules.extend(self.location.map(Node::directives).unwrap_or_default());

        let block_or_redirect = self.condition.unwrap_or(redirect);
        let mut earlier = rules
            .into_iter()
            .take_while(|node| !node.is(block_or_redirect));
        let is_rewritten = earlier.any(|node| match node.name.as_str() {
            "rewrite" => may_match(node.arg(0)),
            "if" => match words_of(node).as_slice() {
                ["$uri" | "$request_uri", "~", expression] => may_match(expression),
                [subject, ..] => subject.ends_with("uri"),
                [] => false,
            },
            _ => false,
        });

        let has_better_location = self.location.is_some_and(|own| {
            let nodes = self.site.node.descendants().into_iter();
            let mut others = nodes.filter(|node| node.name == "location" && !node.is(own));
            others.any(|other| may_win(other, own) && may_match(&paths_of(other)))
        });
        is_rewritten || has_better_location
    }
}

/// Without the parentheses.
fn words_of(condition: &Node) -> Vec<&str> {
    let mut words: Vec<_> = condition.args.iter().map(String::as_str).collect();
    if let Some(first) = words.first_mut() {
        *first = first.strip_prefix('(').unwrap_or(*first);
    }
    if let Some(last) = words.last_mut() {
        *last = last.strip_suffix(')').unwrap_or(*last);
    }
    words.retain(|word| !word.is_empty());
    words
}

fn is_same_over_tls(condition: &Node) -> bool {
    let words = words_of(condition);
    let subject = words.first().copied().unwrap_or_default();
    SAME_OVER_TLS.iter().any(|name| subject.starts_with(*name))
}

/// A location's modifier and its path, between which there need be no space.
fn parts_of(location: &Node) -> (&'static str, String) {
    let text = location.args.concat();
    for modifier in ["=", "^~", "~*", "~"] {
        if let Some(path) = text.strip_prefix(modifier) {
            return (modifier, path.to_owned());
        }
    }
    ("", text)
}

fn is_by_expression(location: &Node) -> bool {
    parts_of(location).0.starts_with('~')
}

/// As an expression.
fn paths_of(location: &Node) -> String {
    match parts_of(location) {
        ("~", expression) => expression,
        ("~*", expression) => format!("(?i){expression}"),
        ("=", path) => format!("^{}$", escape(&path)),
        (_, path) => format!("^{}", escape(&path)),
    }
}

/// For a path that both locations match.
fn may_win(other: &Node, own: &Node) -> bool {
    let (modifier, path) = parts_of(own);
    modifier != "=" && (is_by_expression(other) || parts_of(other).1.len() >= path.len())
}
