//! Whether a redirect of the operator's would loop over TLS. One that we are not sure of does not:
//! to drop it could open what it guards, while the proof refuses a loop.

mod expression;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

pub(super) use self::expression::Expression;
use crate::model::Identifier;
use crate::pki::covers;

/// Stands for the request's path in a target.
pub(super) const PATH: &str = "\0";
const SCHEME: &str = "https://";
const ANY_PAGE: &str = "/any/page";
/// A rule that redirects this often in a row never ends.
const HOP_LIMIT: usize = 8;
const PATH_LIMIT: usize = 2048;

/// A redirect of either server. An empty expression takes every path.
pub(super) struct Rule {
    /// The expression for the paths of the block that it is in.
    pub scope: String,
    /// What is taken off a path before `pattern` is tried.
    pub base: String,
    pub pattern: String,
    /// With [`PATH`], and with `$0` to `$9` for the captures of `pattern`.
    pub target: String,
}

impl Rule {
    /// `is_certain` says whether a request for a path is sure to come to this rule and to meet
    /// its conditions. A rule that keeps the URI loops whenever they are met.
    pub fn loops(&self, host: &str, is_certain: impl Fn(&str) -> bool) -> bool {
        let Some(target) = after_origin(&self.target, host) else {
            return false;
        };
        if target == PATH {
            return true;
        }
        let (Some(scope), Some(pattern)) =
            (Expression::new(&self.scope), Expression::new(&self.pattern))
        else {
            return false;
        };
        let next = |path: &str| {
            scope.captures(path)?;
            let captures = pattern.captures(path.strip_prefix(self.base.as_str())?)?;
            expanded(target, path, &captures)
        };

        let samples = self.samples();
        let hops: Vec<_> = samples
            .iter()
            .filter_map(|path| Some((path, next(path)?)))
            .collect();
        // One path alone may just be the page that all are sent to.
        if hops.len() > 1 && hops.iter().all(|(from, to)| *from == to) {
            return true;
        }

        hops.iter().any(|(start, _)| {
            let end = (0..HOP_LIMIT).try_fold(String::clone(start), |path, _| {
                let uri = next(&path)?;
                let followed = uri.split(['?', '#']).next()?;
                is_certain(&path).then(|| followed.to_owned())
            });
            end.is_some()
        })
    }

    /// Paths that the rule may take, made of the words in its expressions.
    fn samples(&self) -> BTreeSet<String> {
        let text = format!("{} {}", self.scope, self.pattern).replace('\\', "");
        let words = text.split(|next: char| !next.is_alphanumeric() && !"/._-".contains(next));
        let base = self.base.trim_end_matches('/');

        let mut samples = BTreeSet::new();
        for word in words {
            let word = word.trim_start_matches('/').trim_end_matches('.');
            let path = format!("{base}/{word}");
            samples.insert(format!("{}{ANY_PAGE}", path.trim_end_matches('/')));
            samples.insert(path);
        }
        samples.insert(format!("{base}/"));
        samples
    }
}

/// The hosts of the requests that a redirect to `target` could send back to a copy for `names`.
pub(super) fn hosts_to_try(target: &str, names: &[Identifier]) -> Vec<String> {
    let target = target.to_ascii_lowercase();
    let Some(rest) = target.strip_prefix(SCHEME) else {
        return Vec::new();
    };
    if rest.starts_with(['$', '%']) {
        let host = |name: &Identifier| name.to_string().replace('*', "any");
        return names.iter().map(host).collect();
    }

    let host = rest.split(['/', '$', '%', ':', '?']).next();
    let is_ours = |host: &&str| {
        host.parse::<Identifier>()
            .is_ok_and(|name| covers(names, &name))
    };
    host.filter(is_ours).map(String::from).into_iter().collect()
}

/// Fills in the variables of either server that have a value.
pub(super) fn with_values(text: &str, values: &[(&str, &str)]) -> String {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"[$%]\{\w+\}|\$[A-Za-z_]\w*").ok());
    let Some(variable) = VARIABLE.as_ref() else {
        return text.to_owned();
    };

    let filled = variable.replace_all(text, |found: &Captures<'_>| {
        let name = found[0].trim_matches(['$', '%', '{', '}']);
        let mut values = values.iter();
        match values.find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, value)) => String::from(*value),
            None => String::from(&found[0]),
        }
    });
    filled.into_owned()
}

/// What follows `https://host` or `https://host:443`.
fn after_origin<'a>(target: &'a str, host: &str) -> Option<&'a str> {
    let origin = format!("{SCHEME}{host}");
    let (start, rest) = target.split_at_checked(origin.len())?;
    let rest = rest.strip_prefix(":443").unwrap_or(rest);
    start.eq_ignore_ascii_case(&origin).then_some(rest)
}

/// `None` if it has a variable that we do not know, or goes on with the host or the port.
fn expanded(target: &str, path: &str, captures: &[&str]) -> Option<String> {
    let mut uri = target.replace(PATH, path);
    for number in 0..10 {
        let capture = captures.get(number).copied().unwrap_or_default();
        uri = uri.replace(&format!("${number}"), capture);
    }
    if uri.is_empty() || uri.starts_with('?') {
        uri.insert(0, '/');
    }

    let is_known = !uri.contains('$') && !uri.contains("%{");
    (is_known && uri.starts_with('/') && uri.len() < PATH_LIMIT).then_some(uri)
}
