//! TOML for people to read and edit: keys in the order given, with comments.

use std::fmt::Write;
use std::path::Path;

use toml::Value;

use crate::model::Problem;
use crate::model::text::one_line;

const WIDTH: usize = 100;

#[derive(Default)]
pub struct TomlText(String);

impl TomlText {
    /// Wrapped between words.
    pub fn comment(&mut self, text: &str) {
        let mut line = String::new();
        for word in one_line(text, 4000).split(' ') {
            if !line.is_empty() && line.len() + word.len() > WIDTH {
                self.comment_line(&std::mem::take(&mut line));
            }
            line.extend([word, " "]);
        }
        self.comment_line(&line);
    }

    pub fn comment_line(&mut self, text: &str) {
        let _ = writeln!(self.0, "{}", comment_line(text));
    }

    pub fn section(&mut self, kind: &str, name: &str) {
        self.header(&format!("[{kind}.{}]", key(name)));
    }

    /// A table inside a certificate's section.
    pub fn webroots(&mut self, certificate: &str) {
        self.header(&format!("[certificate.{}.webroots]", key(certificate)));
    }

    pub fn output(&mut self, certificate: &str) {
        self.table_item("certificate", certificate, "output");
    }

    pub fn table_item(&mut self, kind: &str, name: &str, list: &str) {
        self.header(&format!("[[{kind}.{}.{list}]]", key(name)));
    }

    /// `key` is written as it is; see [`key`].
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let _ = match value
            .as_array()
            .filter(|_| key.len() + value.to_string().len() > WIDTH)
        {
            Some(items) => {
                let items: String = items.iter().map(|item| format!("    {item},\n")).collect();
                writeln!(self.0, "{key} = [\n{items}]")
            }
            None => writeln!(self.0, "{key} = {value}"),
        };
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// An empty list is left out.
    pub fn set_list(&mut self, key: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        self.set_some(key, Some(items).filter(|items| !items.is_empty()));
    }

    pub fn blank_line(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn header(&mut self, header: &str) {
        self.blank_line();
        let _ = writeln!(self.0, "{header}");
    }
}

/// Quoted if it has to be.
pub fn key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    if is_bare {
        name.into()
    } else {
        Value::from(name).to_string()
    }
}

pub fn path(path: &Path) -> Result<&str, Problem> {
    path.to_str()
        .ok_or_else(|| {
            format!(
                "the path {} is not UTF-8, so no config can name it; rename it",
                path.display()
            )
        })
        .map_err(Problem::from)
}

pub fn comment_line(text: &str) -> String {
    format!("# {}", one_line(text, 8000)).trim_end().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn foreign_text_stays_text(text in "[a-c \\n\\r\\t\"'\\\\#=\\[\\]\\x00\\x1b\\x7fé]{0,150}") {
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
