//! The names of a site: exact ones, wildcards and expressions.

use std::cmp::Reverse;

use regex_lite::Regex;

use crate::model::Identifier;

#[derive(Clone, Debug)]
pub(in crate::web_server) struct Pattern {
    /// As written, in lower case unless it is a regular expression.
    pub text: String,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub(in crate::web_server) enum Rule {
    Exact,
    /// Among the patterns that match, the lowest rank wins, and then the first.
    Matching {
        rank: Rank,
        /// `None` is an expression that we cannot run, and so may match any name.
        regex: Option<Regex>,
    },
}

/// The order in which a server tries patterns. Of nginx's wildcards, the longest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::web_server) enum Rank {
    /// Apache takes the first block that matches in any way, even before a later exact name.
    FileOrder,
    LeadingWildcard(Reverse<usize>),
    TrailingWildcard(Reverse<usize>),
    Expression,
}

impl Pattern {
    pub fn exact(text: &str) -> Self {
        Self {
            text: text.trim_end_matches('.').to_ascii_lowercase(),
            rule: Rule::Exact,
        }
    }

    /// `*` is any text, and `?` any character.
    pub fn wildcard(text: &str, rank: Rank) -> Self {
        let text = text.to_ascii_lowercase();
        let regex = regex_lite::escape(&text)
            .replace(r"\*", ".*")
            .replace(r"\?", ".");
        Self {
            text,
            rule: Rule::Matching {
                rank,
                regex: Regex::new(&format!("^{regex}$")).ok(),
            },
        }
    }

    /// As a name that a certificate can have. One without a dot, such as `localhost`, is none.
    pub fn identifier(&self) -> Option<Identifier> {
        if !self.text.contains('.') || self.text.starts_with(['.', '~']) {
            return None;
        }
        self.text.parse().ok()
    }

    /// An expression that we cannot run may match any name.
    pub fn may_match(&self, name: &str) -> bool {
        match &self.rule {
            Rule::Exact => self.text == name,
            Rule::Matching { regex, .. } => regex.as_ref().is_none_or(|regex| regex.is_match(name)),
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.rule, Rule::Exact)
    }

    /// What every name that matches must end in, from a dot on. It is empty if that is not known.
    pub(super) fn suffix(&self) -> &str {
        if self.text.starts_with('~') {
            return "";
        }
        let literal = self.text.rsplit(['*', '?']).next().unwrap_or_default();
        literal.find('.').map_or("", |dot| &literal[dot..])
    }
}
