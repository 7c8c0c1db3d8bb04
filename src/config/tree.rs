//! A parsed file, in a fraction of the memory that the parser's own tables take. Certificates wait
//! in this form until every file has declared what they may refer to.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct TableEntry {
    pub key: Box<str>,
    /// Where the key starts in the file.
    pub offset: usize,
    pub value: Value,
}

pub struct ListItem {
    pub offset: usize,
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
    List(Vec<ListItem>),
    /// In the order of the file.
    Table(Vec<TableEntry>),
    /// A type that no key takes, in words.
    Other(&'static str),
}

pub fn entries(table: DeTable<'_>) -> Vec<TableEntry> {
    let mut entries = Vec::with_capacity(table.len());
    for (key, value) in table {
        entries.push(TableEntry {
            offset: key.span().start,
            key: key.into_inner().into(),
            value: Value::from(value),
        });
    }

    entries.sort_by_key(|entry| entry.offset);
    entries
}

impl Value {
    /// Its type, in words.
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

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub fn is_table(&self) -> bool {
        matches!(self, Self::Table(_))
    }

    /// Empty unless it is a table.
    pub fn entries(&self) -> &[TableEntry] {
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
            DeValue::Integer(integer) => Self::Integer {
                number: i64::from_str_radix(integer.as_str(), integer.radix()).ok(),
                radix: integer.radix(),
            },
            DeValue::Boolean(value) => Self::Bool(value),
            DeValue::Array(items) => {
                // Collecting could keep the parser's larger allocation.
                let mut list = Vec::with_capacity(items.len());
                for item in items {
                    list.push(ListItem {
                        offset: item.span().start,
                        value: item.into(),
                    });
                }
                Self::List(list)
            }
            DeValue::Table(table) => Self::Table(entries(table)),
            DeValue::Float(_) => Self::Other("a fraction"),
            DeValue::Datetime(_) => Self::Other("a date"),
        }
    }
}
