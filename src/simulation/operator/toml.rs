//! Writes a config, and keeps track of which keys it has.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};

#[derive(Default)]
pub(super) struct Toml {
    pub text: String,
    /// As the manual's tables have them, such as `certificate.names`.
    pub keys: BTreeSet<String>,
    /// Comes before the keys of the section that is being written.
    prefix: String,
}

impl Toml {
    /// Begins `[kind.name]`, or `[kind]`. The manual lists its keys under `kind`.
    pub fn section(&mut self, kind: &str, name: Option<&str>) {
        match name {
            Some(name) => self.table(&format!("[{kind}.{name}]"), kind),
            None => self.table(&format!("[{kind}]"), kind),
        }
    }

    pub fn table(&mut self, header: &str, listed_under: &str) {
        self.text += &format!("\n{header}\n");
        self.prefix = format!("{listed_under}.");
    }

    /// For plain words, paths, numbers and lists of them, which Rust spells as TOML does.
    pub fn key(&mut self, key: &str, value: impl Debug) {
        self.spelled(key, format!("{value:?}"));
    }

    pub fn spelled(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key} = {value}\n");
        self.keys.insert(format!("{}{key}", self.prefix));
    }
}
