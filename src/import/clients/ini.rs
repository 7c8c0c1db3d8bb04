//! certbot's renewal and credentials files, and AWS's. certbot's are in the dialect of Python's
//! ConfigObj, whose quotes, lists and inner sections an INI parser would misread.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::Lines;

use super::disk;
use crate::model::Problem;

/// These may enclose several lines.
const TRIPLE_QUOTES: [&str; 2] = ["'''", "\"\"\""];

/// The values as written, by section and key. Keys before any header are in the section "".
#[derive(Default)]
pub struct Ini(BTreeMap<String, BTreeMap<String, String>>);

impl Ini {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        Ok(Self::parse(&disk::text(path)?))
    }

    pub fn has(&self, section: &str) -> bool {
        self.0.contains_key(section)
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        let text = self.raw(section, key)?;
        let value = match split_quoted(text) {
            Some((value, _)) => value,
            None => without_comment(text).trim(),
        };

        match value {
            // Old versions write `None` for what is not set.
            "" | "None" => None,
            value => Some(value),
        }
    }

    pub fn list(&self, section: &str, key: &str) -> Vec<&str> {
        let mut items = Vec::new();
        let mut rest = self.raw(section, key).unwrap_or_default();
        while !rest.is_empty() {
            let (item, after) = split_item(rest);
            if !item.is_empty() {
                items.push(item);
            }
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

    fn raw(&self, section: &str, key: &str) -> Option<&str> {
        self.0.get(section)?.get(key).map(String::as_str)
    }

    fn parse(text: &str) -> Self {
        let mut sections: BTreeMap<String, BTreeMap<_, _>> = BTreeMap::new();
        let mut section = "";
        let mut lines = text.lines();

        while let Some(line) = lines.next().map(str::trim_start) {
            if line.starts_with(['#', ';']) {
                continue;
            }
            if line.starts_with('[') {
                section = section_name(line);
                sections.entry(section.into()).or_default();
            } else if let Some((key, start)) = line.split_once('=') {
                let key = key.trim().trim_matches(['"', '\'']);
                let value = whole_value(start.trim_start(), &mut lines);
                sections
                    .entry(section.into())
                    .or_default()
                    .insert(key.into(), value);
            }
        }
        Self(sections)
    }
}

/// The name in `[name]`, or in the `[[name]]` of an inner section.
fn section_name(header: &str) -> &str {
    let name = header.trim_start_matches('[').split(']').next();
    name.unwrap_or_default().trim()
}

/// Takes further lines while a triple quote that opens `start` is not closed.
fn whole_value(start: &str, lines: &mut Lines) -> String {
    let mut value = start.to_owned();
    let Some(quote) = TRIPLE_QUOTES
        .into_iter()
        .find(|quote| start.starts_with(quote))
    else {
        return value;
    };

    let mut is_closed = start.matches(quote).count() > 1;
    while !is_closed && let Some(line) = lines.next() {
        is_closed = line.contains(quote);
        value.extend(["\n", line]);
    }
    value
}

/// The first item of a list, without its quotes or comment, and what follows it.
fn split_item(text: &str) -> (&str, &str) {
    if let Some(split) = split_quoted(text) {
        return split;
    }
    let text = without_comment(text);
    let (item, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    (item.trim(), rest)
}

/// The value inside the quotes that open `text`, and what follows them. Quotes count only if they
/// enclose the whole value.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    for quote in TRIPLE_QUOTES.into_iter().chain(["\"", "'"]) {
        if let Some(inner) = text.strip_prefix(quote)
            && let Some((value, rest)) = inner.split_once(quote)
            && (rest.trim().is_empty() || rest.trim_start().starts_with([',', '#']))
        {
            return Some((value, rest));
        }
    }
    None
}

fn without_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_lists_and_inner_sections_are_read() {
        let ini = Ini::parse(concat!(
            "top = 1\n",
            "[params]\r\n",
            "plain = a \"b\" # why\n",
            "quoted = \"a, b # c\"\n",
            "long = '''a\n[b]\n'c' d'''\n",
            "old = None\n",
            "program = \"/a b\" c\n",
            "paths = /a, \"/b,c\",\n",
            "[[map]]\n",
            "x.test = /a\n",
        ));

        for (section, key, value) in [
            ("", "top", Some("1")),
            ("params", "plain", Some("a \"b\"")),
            ("params", "quoted", Some("a, b # c")),
            ("params", "long", Some("a\n[b]\n'c' d")),
            ("params", "old", None),
            ("params", "program", Some("\"/a b\" c")),
            ("map", "x.test", Some("/a")),
        ] {
            assert_eq!(ini.get(section, key), value, "{key}");
        }
        assert_eq!(ini.list("params", "paths"), ["/a", "/b,c"]);
    }
}
