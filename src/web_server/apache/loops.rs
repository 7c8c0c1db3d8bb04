//! The operator's own redirects that would loop over TLS.

use std::mem;

use regex_lite::escape;

use super::redirects::REDIRECTS;
use super::sites::{host_of, is_on};
use crate::model::Identifier;
use crate::web_server::loops::{Expression, PATH, Rule, hosts_to_try, with_values};
use crate::web_server::tree::Node;

const HOST_VARIABLES: [&str; 3] = ["%{HTTP_HOST}", "%{HTTP:HOST}", "%{SERVER_NAME}"];
/// A condition with one of these is taken to ask whether TLS is off.
const TLS_WORDS: [&str; 6] = ["HTTPS", "SSL", "SCHEME", "PORT", "PROTO", "CF-VISITOR"];

/// Whether a condition holds for a visitor who comes directly, over TLS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Never,
    Sometimes,
    Always,
}

/// Where a directive stands, in a virtual host that is to serve `names` over TLS.
#[derive(Clone, Copy)]
struct Place<'a, 'n> {
    site: &'a Node,
    names: &'n [Identifier],
    /// A `<Location>` or a `<Directory>`.
    section: Option<&'a Node>,
    /// An `<If>`.
    condition: Option<&'a Node>,
}

/// Each comes with its conditions.
pub(in crate::web_server) fn self_redirects<'a>(
    block: &'a Node,
    names: &[Identifier],
) -> Vec<&'a Node> {
    let place = Place {
        site: block,
        names,
        section: None,
        condition: None,
    };
    place.find(block)
}

impl<'a> Place<'a, '_> {
    fn find(self, block: &'a Node) -> Vec<&'a Node> {
        let mut found = Vec::new();
        let mut conditions = Vec::new();
        let mut is_chained = false;
        for node in block.directives() {
            let mut inner = self;
            match node.name.as_str() {
                "rewritecond" => conditions.push(node),
                "rewriterule" => {
                    if !is_chained && self.rule_loops(node, &conditions) {
                        found.append(&mut conditions);
                        found.push(node);
                    }
                    conditions.clear();
                    is_chained = has_flag(node, ["C", "chain"]);
                }
                "if" if self.condition.is_none() => {
                    inner.condition = Some(node);
                    found.extend(inner.find(node));
                }
                "location" | "directory" => {
                    inner.section = Some(node);
                    found.extend(inner.find(node));
                }
                name if REDIRECTS.contains(&name) && self.redirect_loops(node) => found.push(node),
                _ => {}
            }
        }
        found
    }

    fn rule_loops(self, node: &Node, conditions: &[&Node]) -> bool {
        let mut target = node.arg(1).replace("?%{QUERY_STRING}", "");
        if has_flag(node, ["QSD", "qsdiscard"]) {
            target.push('?');
        }
        let (base, pattern) = match self.base() {
            Some(base) => (base, paths_of_rule(node)),
            None => (String::new(), String::new()),
        };
        // In a section, the rules of a folder below may take the place of these.
        let is_at_top = self.section.is_none() && self.condition.is_none();

        hosts_to_try(&target, self.names).iter().any(|host| {
            let rule = Rule {
                scope: self.scope(),
                base: base.clone(),
                pattern: pattern.clone(),
                target: self.filled(&target, host),
            };
            let holds = self.all_hold(conditions, host);
            let is_certain = |path: &str| {
                holds == Holds::Always && is_at_top && !self.may_be_taken(host, path, node)
            };
            holds != Holds::Never && rule.loops(host, is_certain)
        })
    }

    fn redirect_loops(self, node: &Node) -> bool {
        let (pattern, target) = parts_of_redirect(node);
        let is_in_folder = self
            .section
            .is_some_and(|section| section.name == "directory");

        hosts_to_try(&target, self.names).iter().any(|host| {
            let rule = Rule {
                scope: self.scope(),
                base: String::new(),
                pattern: pattern.clone(),
                target: self.filled(&target, host),
            };
            let is_certain = |path: &str| {
                (!is_in_folder || self.base().is_some()) && !self.may_be_taken(host, path, node)
            };
            self.all_hold(&[], host) == Holds::Always && rule.loops(host, is_certain)
        })
    }

    /// The expression for the paths of its section, as far as they are known.
    fn scope(self) -> String {
        let prefix = match self.section {
            Some(section) if section.name == "location" => section.arg(0).to_owned(),
            _ => self.base().unwrap_or_default(),
        };
        paths_under(&prefix)
    }

    /// What mod_rewrite takes off a path before it tries a pattern. `None` if that is not known.
    fn base(self) -> Option<String> {
        let Some(section) = self.section else {
            return self.condition.is_none().then(String::new);
        };
        let root = self.site.all("documentroot").next_back()?;
        let below = section
            .arg(0)
            .strip_prefix(root.arg(0).trim_end_matches('/'))?;
        Some(format!("{}/", below.trim_end_matches('/')))
    }

    /// With the variables of a request for `host` over TLS.
    fn filled(self, text: &str, host: &str) -> String {
        let canonical = is_on(self.site, "usecanonicalname").then(|| self.name_of_copy());
        let server_name = canonical.flatten();
        let values = [
            ("http_host", host),
            ("server_name", server_name.as_deref().unwrap_or(host)),
            ("server_port", "443"),
            ("request_uri", PATH),
        ];
        with_values(text, &values)
    }

    fn name_of_copy(self) -> Option<String> {
        let own = self.site.all("servername").next_back();
        let own = own.map_or("", |node| host_of(node.arg(0)));
        let names = self.names.iter().filter(|name| !name.is_wildcard());
        names
            .map(ToString::to_string)
            .min_by_key(|name| !name.eq_ignore_ascii_case(own))
    }

    /// These `RewriteCond`s, and the `<If>` around them.
    fn all_hold(self, conditions: &[&Node], host: &str) -> Holds {
        let groups = conditions.split_inclusive(|node| !has_flag(node, ["OR", "ornext"]));
        let each = groups.filter_map(|group| group.iter().map(|node| self.holds(node, host)).max());
        let outer = self
            .condition
            .map(|section| self.section_holds(section, host));
        each.chain(outer).min().unwrap_or(Holds::Always)
    }

    fn holds(self, condition: &Node, host: &str) -> Holds {
        let test = condition.arg(1);
        let mut subject = condition.arg(0).to_ascii_uppercase();
        if subject == "EXPR" {
            subject = test.to_ascii_uppercase();
        } else if subject.contains("X-FORWARDED-") && !subject.contains("X-FORWARDED-FOR") {
            // No proxy is there to say that they used HTTPS.
            return Holds::only_if(test.starts_with('!'));
        }
        if TLS_WORDS.iter().any(|word| subject.contains(word)) {
            return Holds::Never;
        }
        if !HOST_VARIABLES.contains(&subject.as_str()) {
            return Holds::Sometimes;
        }

        let name = self.filled(&subject.replace(':', "_"), host);
        let expression = match test.trim_start_matches('!') {
            "=\"\"" => "^$".to_owned(),
            written => match written.strip_prefix('=') {
                Some(text) => format!("^{}$", escape(text)),
                None => written.to_owned(),
            },
        };
        let matches = Expression::test(&with_case_of(condition, &expression), &name);
        Holds::only_if(matches == Some(!test.starts_with('!')))
    }

    /// Only a single test of the host, or of a proxy's header, is understood.
    fn section_holds(self, section: &Node, host: &str) -> Holds {
        let text = section.args.join(" ");
        if text.to_ascii_uppercase().contains("X-FORWARDED-") {
            return Holds::only_if(text.contains("!=") && !text.contains("&&"));
        }
        let words: Vec<_> = text.split_ascii_whitespace().collect();
        let [subject, operator, value] = words[..] else {
            return Holds::Never;
        };
        if !HOST_VARIABLES.contains(&subject) {
            return Holds::Never;
        }

        let name = self.filled(&subject.replace(':', "_"), host);
        let matches = match operator {
            "==" | "!=" => Some(name == self.filled(value.trim_matches(['\'', '"']), host)),
            _ => value
                .strip_prefix('/')
                .and_then(|rest| rest.rsplit_once('/'))
                .and_then(|(expression, _)| Expression::test(expression, &name)),
        };
        Holds::only_if(matches == Some(!operator.starts_with('!')))
    }

    /// Whether something else in the site may take a request for the path, before the redirect.
    /// mod_rewrite comes first, then mod_proxy, then mod_alias.
    fn may_be_taken(self, host: &str, path: &str, redirect: &Node) -> bool {
        let is_alias = redirect.name != "rewriterule";
        let mut is_earlier = true;
        let mut conditions = Vec::new();
        for node in self.site.directives() {
            is_earlier &= !node.is(redirect);
            let paths = match node.name.as_str() {
                "rewritecond" => {
                    conditions.push(node);
                    continue;
                }
                "rewriterule" if is_alias || is_earlier => {
                    if self.all_hold(&mem::take(&mut conditions), host) == Holds::Never {
                        continue;
                    }
                    paths_of_rule(node)
                }
                "proxypass" if is_alias && node.arg(1) != "!" => paths_under(node.arg(0)),
                "proxypassmatch" if is_alias && node.arg(1) != "!" => node.arg(0).to_owned(),
                "location" if is_alias && node.has("proxypass") => paths_under(node.arg(0)),
                name if is_alias && is_earlier && REDIRECTS.contains(&name) => {
                    parts_of_redirect(node).0
                }
                _ => continue,
            };
            if Expression::test(&paths, path) != Some(false) {
                return true;
            }
        }
        false
    }
}

impl Holds {
    fn only_if(is_true: bool) -> Self {
        if is_true { Self::Always } else { Self::Never }
    }
}

/// Its expression and its target, as a `RedirectMatch` would have them.
fn parts_of_redirect(node: &Node) -> (String, String) {
    match node.args.as_slice() {
        [.., from, to] if node.name == "redirectmatch" => (from.clone(), to.clone()),
        [.., from, to] if from.starts_with('/') => (paths_under(from), format!("{to}$1")),
        // In a section it needs no path.
        [.., to] => (String::new(), to.clone()),
        [] => (String::new(), String::new()),
    }
}

/// Only whole segments match. The expression captures the rest of the path.
fn paths_under(prefix: &str) -> String {
    let rest = if prefix.ends_with('/') {
        "(.*)"
    } else {
        "(/.*)?$"
    };
    format!("^{}{rest}", escape(prefix))
}

fn paths_of_rule(rule: &Node) -> String {
    match rule.arg(0).strip_prefix('!') {
        Some(excepted) => with_case_of(rule, &format!("^(?!.*(?:{excepted}))")),
        None => with_case_of(rule, rule.arg(0)),
    }
}

fn with_case_of(node: &Node, expression: &str) -> String {
    if has_flag(node, ["NC", "nocase"]) {
        return format!("(?i){expression}");
    }
    expression.to_owned()
}

/// Of a `RewriteCond` or a `RewriteRule`.
fn has_flag(node: &Node, spellings: [&str; 2]) -> bool {
    let mut flags = node.arg(2).trim_matches(['[', ']']).split(',');
    flags.any(|flag| {
        spellings
            .iter()
            .any(|name| name.eq_ignore_ascii_case(flag.trim_ascii()))
    })
}
