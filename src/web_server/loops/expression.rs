//! A server's regular expression. `regex_lite` lacks `(?!…)`, which redirects often have.

use regex_lite::Regex;

const LOOKAHEAD: &str = "(?!";
const IGNORE_CASE: &str = "(?i)";
const MARK: &str = "certkeeper_";

pub(in crate::web_server) struct Expression {
    /// With an empty group in the place of each lookahead, which marks where that applies.
    regex: Regex,
    /// The name of each such group, and what must not follow it.
    exceptions: Vec<(String, Regex)>,
}

impl Expression {
    /// `None` if we cannot run it.
    pub fn new(text: &str) -> Option<Self> {
        let flags = if text.starts_with(IGNORE_CASE) {
            IGNORE_CASE
        } else {
            ""
        };

        let mut plain = String::new();
        let mut exceptions = Vec::new();
        let mut rest = text;
        while let Some((before, inside)) = rest.split_once(LOOKAHEAD) {
            let mut ends = inside.match_indices(')').map(|(end, _)| end);
            let end = ends.find(|end| Regex::new(&inside[..*end]).is_ok())?;
            let exception = Regex::new(&format!("{flags}^(?:{})", &inside[..end])).ok()?;

            // The groups of a lookahead are counted too.
            let groups = "()".repeat(exception.captures_len() - 1);
            let name = format!("{MARK}{}", exceptions.len());
            plain += &format!("{before}(?<{name}>){groups}");
            exceptions.push((name, exception));
            rest = &inside[end + 1..];
        }
        plain.push_str(rest);

        let regex = Regex::new(&plain).ok()?;
        Some(Self { regex, exceptions })
    }

    /// `None` if we cannot run the expression.
    pub fn test(expression: &str, text: &str) -> Option<bool> {
        Some(Self::new(expression)?.captures(text).is_some())
    }

    /// The whole match, and then each group. `None` if it does not match.
    pub fn captures<'a>(&self, text: &'a str) -> Option<Vec<&'a str>> {
        let captures = self.regex.captures(text)?;
        for (name, exception) in &self.exceptions {
            let mark = captures.name(name);
            if mark.is_some_and(|mark| exception.is_match(&text[mark.start()..])) {
                return None;
            }
        }

        let groups = self.regex.capture_names().zip(captures.iter());
        let own = groups.filter(|(name, _)| !name.is_some_and(|name| name.starts_with(MARK)));
        let texts = own.map(|(_, group)| group.map_or("", |group| group.as_str()));
        Some(texts.collect())
    }
}
