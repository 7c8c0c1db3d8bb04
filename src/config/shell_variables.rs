//! Files of `NAME='value'` lines. acme.sh runs its own as shell; here nothing in them is expanded or run.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// Those on a line that starts with `export`.
    exported: BTreeSet<String>,
}

impl Variables {
    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn exported(&self) -> impl Iterator<Item = &str> {
        self.exported.iter().map(String::as_str)
    }

    pub fn parse(text: &str) -> Self {
        let assignment = |line: &str| {
            let (name, value) = line
                .strip_prefix("export ")
                .unwrap_or(line)
                .split_once('=')?;
            let (name, value) = (name.trim(), unquote(value.trim()));
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_name.then(|| {
                (
                    name.to_owned(),
                    decode(value).unwrap_or_else(|| value.into()),
                )
            })
        };
        let lines = || text.lines().map(str::trim);
        let exported = lines()
            .filter(|line| line.starts_with("export "))
            .filter_map(assignment);
        Self {
            values: lines().filter_map(assignment).collect(),
            exported: exported.map(|(name, _)| name).collect(),
        }
    }
}

/// acme.sh puts quotes round a value without escaping those inside it, so this is not the shell's rule.
fn unquote(value: &str) -> &str {
    let quoted = |quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0);
    quoted('\'')
        .or_else(|| quoted('"'))
        .unwrap_or_else(|| value.split(" #").next().unwrap_or_default().trim_end())
}

fn decode(value: &str) -> Option<String> {
    let encoded = value
        .strip_prefix("__ACME_BASE64__START_")?
        .strip_suffix("__ACME_BASE64__END_")?;
    String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_they_are_written() {
        let variables = Variables::parse(
            "A='$(id) it's'\r\nexport B=\"x y\"\n#C='no'\nD=bare # why\nE=''\n\
             F='__ACME_BASE64__START_YQpi__ACME_BASE64__END_'\ntouch /tmp/x\n",
        );
        let values = ["A", "B", "C", "D", "E", "F"].map(|name| variables.get(name));
        assert_eq!(
            values,
            [
                Some("$(id) it's"),
                Some("x y"),
                None,
                Some("bare"),
                None,
                Some("a\nb")
            ]
        );
    }
}
