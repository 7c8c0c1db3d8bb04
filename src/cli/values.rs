//! Parsers of the values that several commands take.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::{self, KeyType, Problem};

/// A number alone is seconds.
pub fn duration(text: &str) -> Result<Duration, Problem> {
    if let Ok(seconds) = text.parse() {
        return Ok(Duration::from_secs(seconds));
    }
    model::parse_duration(text)
        .map_err(|error| Problem::new(error).with_fix("write it as 90s, 10m or 1h"))
}

pub fn key_type() -> impl TypedValueParser<Value = KeyType> {
    PossibleValuesParser::new(KeyType::ALL.map(KeyType::name)).try_map(|name| {
        let mut all = KeyType::ALL.into_iter();
        all.find(|key_type| key_type.name() == name)
            .ok_or("there is no such key type")
    })
}
