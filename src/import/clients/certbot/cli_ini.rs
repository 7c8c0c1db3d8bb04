//! certbot's `cli.ini`. Each line is a command-line option, in the syntax of Python's
//! ConfigArgParse.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::import::clients::disk;
use crate::import::tree::Note;
use crate::model::Problem;

/// Options that the renewal files store under another name.
const ALIASES: [(&str, &str); 9] = [
    ("renew_hook", "deploy_hook"),
    ("http_01_port", "http01_port"),
    ("http_01_address", "http01_address"),
    ("preferred_challenges", "pref_challs"),
    ("test_cert", "staging"),
    ("a", "authenticator"),
    ("i", "installer"),
    ("m", "email"),
    ("w", "webroot_path"),
];

/// The options by the names that the renewal files use. A flag has the value "true".
#[derive(Default)]
pub struct CliIni(BTreeMap<String, String>);

impl CliIni {
    /// Reads the file in certbot's folder and then the user's own, as certbot does.
    pub fn read(folder: &Path, notes: &mut Vec<Note>) -> Result<Self, Problem> {
        let mut ini = Self::default();
        let path = folder.join("cli.ini");
        if path.exists() {
            ini.add(&disk::text(&path)?);
        }

        if let Some(path) = users_file()
            && path.exists()
        {
            ini.add(&disk::text(&path)?);
            notes.push(Note::new(format!(
                "{} was read too, as certbot reads it",
                path.display()
            )));
        }
        Ok(ini)
    }

    /// A later line wins, and so does a later file.
    fn add(&mut self, text: &str) {
        for line in text.lines().map(str::trim) {
            if line.is_empty() || line.starts_with(['#', ';', '[']) || line.starts_with("---") {
                continue;
            }

            let end = line
                .find(|c: char| ":=;#".contains(c) || c.is_whitespace())
                .unwrap_or(line.len());
            let (key, rest) = line.split_at(end);
            let value = match rest.trim_start().strip_prefix([':', '=']) {
                Some(value) => unquoted(value.trim_start()),
                None if is_only_comment(rest) => "true",
                None => unquoted(rest.trim_start()),
            };
            self.set(key, value);
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(is_true)
    }

    /// Written as `[a, b]`, or as one value.
    pub fn list(&self, key: &str) -> Vec<&str> {
        let Some(value) = self.get(key) else {
            return Vec::new();
        };
        match value
            .strip_prefix('[')
            .and_then(|items| items.strip_suffix(']'))
        {
            Some(items) => items
                .split(',')
                .map(|item| item.trim().trim_matches(['"', '\'']))
                .collect(),
            None => vec![value],
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn set(&mut self, key: &str, value: &str) {
        let key = key.trim_start_matches('-').replace('-', "_");
        let key = ALIASES
            .iter()
            .find(|(alias, _)| *alias == key)
            .map_or(key, |(_, name)| (*name).into());

        // certbot leaves out a flag that is set to false, so the lineage's own value counts.
        if ["false", "no", "off"]
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
        {
            self.0.remove(&key);
        } else {
            self.0.insert(key, value.into());
        }
    }
}

fn users_file() -> Option<PathBuf> {
    let config_home = match disk::environment("XDG_CONFIG_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => disk::in_home(".config")?,
    };
    Some(config_home.join("letsencrypt/cli.ini"))
}

pub fn is_true(value: &str) -> bool {
    ["true", "yes", "on", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

/// Quotes count only if they enclose the whole value. A comment needs white space before it.
fn unquoted(text: &str) -> &str {
    for quote in ['"', '\''] {
        let Some(inner) = text.strip_prefix(quote) else {
            continue;
        };
        for (at, _) in inner.match_indices(quote) {
            let (value, rest) = inner.split_at(at);
            if rest.strip_prefix(quote).is_some_and(is_only_comment) {
                return value;
            }
        }
    }

    for (at, _) in text.match_indices(char::is_whitespace) {
        let (value, rest) = text.split_at(at);
        if is_only_comment(rest) {
            return value;
        }
    }
    text
}

fn is_only_comment(rest: &str) -> bool {
    rest.is_empty()
        || (rest.starts_with(char::is_whitespace) && rest.trim_start().starts_with(['#', ';']))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn parsed(text: &str) -> CliIni {
        let mut ini = CliIni::default();
        ini.add(text);
        ini
    }

    #[test]
    fn every_spelling_of_an_option_is_read() {
        for (text, value) in [
            ("deploy-hook = a b=c", "a b=c"),
            ("deploy-hook a b=c", "a b=c"),
            ("deploy-hook: a: b", "a: b"),
            ("--deploy-hook = a;b#c ; why", "a;b#c"),
            ("[renew]\r\n  --renew-hook\t'a # b' # why\r\n", "a # b"),
            ("deploy-hook=\"/a b\" c", "\"/a b\" c"),
            (
                "deploy-hook = first\n---\n; deploy-hook = no\ndeploy-hook = last, really",
                "last, really",
            ),
        ] {
            assert_eq!(parsed(text).get("deploy_hook"), Some(value), "{text}");
        }
    }

    #[test]
    fn a_file_that_is_not_utf8_is_refused_with_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("cli.ini"), b"# caf\xe9\nreuse-key\n").unwrap();

        let problem = CliIni::read(folder.path(), &mut Vec::new()).err().unwrap();

        assert!(problem.what.contains("cli.ini"), "{problem}");
        assert!(problem.what.contains("not UTF-8"), "{problem}");
    }

    #[test]
    fn flags_and_lists_are_read() {
        let ini = parsed(
            "reuse-key # why\n--staging = Yes\nmust-staple = false\nwebroot-path = [/a, \"/b\"]",
        );

        assert!(ini.is_on("reuse_key"));
        assert!(ini.is_on("staging"));
        assert_eq!(ini.get("must_staple"), None);
        assert_eq!(ini.list("webroot_path"), ["/a", "/b"]);
    }
}
