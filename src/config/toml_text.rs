//! Writes TOML for people to read and edit: keys in the order given, with comments.

use std::path::Path;

use toml::Value;

use crate::model::Problem;
use crate::model::text::one_line;

/// Comments and lists are wrapped at about this column.
const WIDTH: usize = 100;

#[derive(Default)]
pub struct TomlText(String);

impl TomlText {
    /// A comment that is wrapped between words.
    pub fn comment(&mut self, text: &str) {
        let mut line = String::new();
        for word in one_line(text, 4000).split(' ') {
            if !line.is_empty() && line.len() + word.len() > WIDTH {
                self.comment_line(&line);
                line.clear();
            }
            line.push_str(word);
            line.push(' ');
        }
        self.comment_line(&line);
    }

    /// A comment that stays on one line.
    pub fn comment_line(&mut self, text: &str) {
        self.line(&comment_line(text));
    }

    /// Starts `[kind.name]`.
    pub fn section(&mut self, kind: &str, name: &str) {
        self.header(&format!("[{kind}.{}]", key(name)));
    }

    /// Starts a certificate's table of `webroots`.
    pub fn webroots(&mut self, certificate: &str) {
        self.header(&format!("[certificate.{}.webroots]", key(certificate)));
    }

    /// Starts one more output of a certificate.
    pub fn output(&mut self, certificate: &str) {
        self.table_item("certificate", certificate, "output");
    }

    /// Starts `[[kind.name.list]]`.
    pub fn table_item(&mut self, kind: &str, name: &str, list: &str) {
        self.header(&format!("[[{kind}.{}.{list}]]", key(name)));
    }

    /// `key` is written as it is; see [`key`].
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let inline = value.to_string();

        match value {
            Value::Array(items) if key.len() + inline.len() > WIDTH => {
                self.line(&format!("{key} = ["));
                for item in items {
                    self.line(&format!("    {item},"));
                }
                self.line("]");
            }
            _ => self.line(&format!("{key} = {inline}")),
        }
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// An empty list is left out.
    pub fn set_list(&mut self, key: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        if !items.is_empty() {
            self.set(key, items);
        }
    }

    /// None is put at the start of the file.
    pub fn blank_line(&mut self) {
        if !self.0.is_empty() {
            self.line("");
        }
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn header(&mut self, header: &str) {
        self.blank_line();
        self.line(header);
    }

    fn line(&mut self, line: &str) {
        self.0.push_str(line);
        self.0.push('\n');
    }
}

/// A name as a key, quoted if it has to be.
pub fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if !name.is_empty() && name.chars().all(is_bare) {
        return name.into();
    }
    Value::from(name).to_string()
}

pub fn path(path: &Path) -> Result<&str, Problem> {
    path.to_str().ok_or_else(|| {
        let path = path.display();
        Problem::new(format!(
            "the path {path} is not UTF-8, so no config can name it"
        ))
        .with_fix("rename it")
    })
}

pub fn comment_line(text: &str) -> String {
    format!("# {}", one_line(text, 8000)).trim_end().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HOSTILE_TEXT: &str = "[a-c \\n\\r\\t\"'\\\\#=\\[\\]\\x00\\x1b\\x7fé]{0,150}";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn foreign_text_stays_text(text in HOSTILE_TEXT) {
            let mut file = TomlText::default();
            file.comment(&text);
            file.set("one", text.as_str());
            file.set_list("several", [&text, &text]);

            let read: toml::Table = file.finish().parse().unwrap();
            prop_assert_eq!(read.len(), 2);
            prop_assert_eq!(read["one"].as_str(), Some(text.as_str()));
            prop_assert_eq!(read["several"][1].as_str(), Some(text.as_str()));
        }
    }
}
