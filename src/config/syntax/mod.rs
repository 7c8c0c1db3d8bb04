//! From text to a tree, and what can be saved of a file that is not TOML.

mod explain;
mod recovery;
mod size;

use toml::de::DeTable;

pub use self::size::check_size;
use super::Diagnostic;
use super::source::Source;
use super::tree::{self, TableEntry};

/// What word processors and chat programs put in the place of straight quotes.
const SMART_QUOTES: [char; 7] = ['“', '”', '„', '‘', '’', '«', '»'];

#[derive(Default)]
pub struct Document {
    /// The top level, without the damaged sections.
    pub entries: Vec<TableEntry>,
    /// What the damaged sections seem to hold. Good for names, not for values.
    pub damaged: Vec<TableEntry>,
    pub problems: Vec<Diagnostic>,
}

pub fn parse(source: &Source) -> Document {
    let error = match DeTable::parse(&source.text) {
        Ok(table) => {
            return Document {
                entries: tree::entries(table.into_inner()),
                ..Document::default()
            };
        }
        Err(error) => error,
    };

    let mut document = recovery::recover(source);
    if document.problems.is_empty() {
        document.problems.push(explain::explain(source, 0, &error));
    }
    document
}
