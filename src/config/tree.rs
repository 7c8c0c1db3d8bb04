//! A parsed file, in a fraction of the memory that the parser's own tables take.
//! Certificates wait in this form until every file has declared what they may refer to.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Entry {
    pub key: Box<str>,
    /// The key's offset in the file.
    pub at: usize,
    pub value: Value,
}

pub enum Value {
    Text(Box<str>),
    /// `number` is `None` when it does not fit.
    Integer {
        number: Option<i64>,
        radix: u32,
    },
    Bool(bool),
    /// With each item's offset.
    List(Vec<(usize, Value)>),
    /// In the order of the file.
    Table(Vec<Entry>),
    /// A type that no key takes, in words.
    Other(&'static str),
}

pub fn entries(table: DeTable<'_>) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(table.len());
    for (key, value) in table {
        entries.push(Entry {
            at: key.span().start,
            key: key.into_inner().into(),
            value: Value::from(value),
        });
    }
    entries.sort_by_key(|entry| entry.at);
    entries
}

impl Value {
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Text(_) => "a string",
            Self::Integer { .. } => "a number",
            Self::Bool(_) => "a boolean",
            Self::List(_) => "a list",
            Self::Table(_) => "a table",
            Self::Other(words) => words,
        }
    }

    /// Empty unless it is a table.
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Table(entries) => entries,
            _ => &[],
        }
    }
}

impl From<Spanned<DeValue<'_>>> for Value {
    fn from(value: Spanned<DeValue<'_>>) -> Self {
        match value.into_inner() {
            DeValue::String(text) => Self::Text(text.into()),
            DeValue::Integer(integer) => {
                let radix = integer.radix();
                Self::Integer {
                    number: i64::from_str_radix(integer.as_str(), radix).ok(),
                    radix,
                }
            }
            DeValue::Boolean(value) => Self::Bool(value),
            DeValue::Array(items) => {
                let mut list = Vec::with_capacity(items.len());
                list.extend(
                    items
                        .into_iter()
                        .map(|item| (item.span().start, item.into())),
                );
                Self::List(list)
            }
            DeValue::Table(table) => Self::Table(entries(table)),
            DeValue::Float(_) => Self::Other("a fraction"),
            DeValue::Datetime(_) => Self::Other("a date"),
        }
    }
}
