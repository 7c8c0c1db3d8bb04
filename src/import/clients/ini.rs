//! certbot's renewal and credentials files, and AWS's. certbot's are in the dialect of Python's ConfigObj, whose quotes, lists and inner
//! sections an INI parser would misread.

use std::collections::BTreeMap;
use std::path::Path;

use super::disk;
use crate::model::Problem;

/// By section and key. Keys before any header are in the section "".
#[derive(Default)]
pub struct Ini(BTreeMap<String, BTreeMap<String, String>>);

impl Ini {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        disk::text(path).map(|text| Self::parse(&text))
    }

    pub fn has(&self, section: &str) -> bool {
        self.0.contains_key(section)
    }

    /// Old versions write `None` for what is not set.
    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        let (value, _) = first_value(self.0.get(section)?.get(key)?, false);
        Some(value).filter(|value| !value.is_empty() && *value != "None")
    }

    pub fn list(&self, section: &str, key: &str) -> Vec<&str> {
        let mut rest = self
            .0
            .get(section)
            .and_then(|keys| keys.get(key))
            .map_or("", String::as_str);
        let mut items = Vec::new();
        while !rest.is_empty() {
            let (item, after) = first_value(rest, true);
            items.extend(Some(item).filter(|item| !item.is_empty()));
            rest = after
                .trim_start()
                .strip_prefix(',')
                .unwrap_or_default()
                .trim_start();
        }
        items
    }

    pub fn keys(&self, section: &str) -> impl Iterator<Item = &str> {
        self.0
            .get(section)
            .into_iter()
            .flat_map(|keys| keys.keys().map(String::as_str))
    }

    fn parse(text: &str) -> Self {
        let (mut ini, mut section, mut lines) = (Self::default(), String::new(), text.lines());
        while let Some(line) = lines.next().map(str::trim_start) {
            if line.starts_with('[') {
                section = line
                    .trim_start_matches('[')
                    .split(']')
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .into();
                ini.0.entry(section.clone()).or_default();
            } else if !line.trim().is_empty() && !line.starts_with(['#', ';']) {
                let Some((key, value)) = line.split_once('=') else {
                    continue;
                };
                let mut value = value.trim_start().to_owned();
                if let Some(quote) = ["'''", "\"\"\""]
                    .into_iter()
                    .find(|quote| value.starts_with(quote))
                {
                    let mut is_closed = value.matches(quote).count() > 1;
                    while !is_closed && let Some(line) = lines.next() {
                        is_closed = line.contains(quote);
                        value.extend(["\n", line]);
                    }
                }
                ini.0
                    .entry(section.clone())
                    .or_default()
                    .insert(key.trim().trim_matches(['"', '\'']).into(), value);
            }
        }
        ini
    }
}

/// The value without its quotes or comment, and what follows it.
fn first_value(text: &str, in_list: bool) -> (&str, &str) {
    let quoted = |quote: &str| {
        let ends = |rest: &str| rest.trim().is_empty() || rest.trim_start().starts_with([',', '#']);
        text.strip_prefix(quote)?
            .split_once(quote)
            .filter(|(_, rest)| ends(rest))
    };
    ["'''", "\"\"\"", "\"", "'"]
        .into_iter()
        .find_map(quoted)
        .unwrap_or_else(|| {
            let text = text.split('#').next().unwrap_or_default();
            let (value, rest) =
                text.split_at(text.find(',').filter(|_| in_list).unwrap_or(text.len()));
            (value.trim(), rest)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_lists_and_inner_sections_are_read() {
        let ini = Ini::parse(
            "top = 1\n[params]\r\nplain = a \"b\" # why\nquoted = \"a, b # c\"\nlong = '''a\n[b]\n'c' d'''\nold = None\n\
             program = \"/a b\" c\npaths = /a, \"/b,c\",\n[[map]]\nx.test = /a\n",
        );
        let values =
            ["plain", "quoted", "long", "old", "program"].map(|key| ini.get("params", key));
        assert_eq!(
            values,
            [
                Some("a \"b\""),
                Some("a, b # c"),
                Some("a\n[b]\n'c' d"),
                None,
                Some("\"/a b\" c")
            ]
        );
        assert_eq!(ini.list("params", "paths"), ["/a", "/b,c"]);
        assert_eq!(
            (ini.get("", "top"), ini.get("map", "x.test")),
            (Some("1"), Some("/a"))
        );
    }
}
