//! Parsers of the values that several commands take.

use std::time::Duration;

use crate::model::{self, Problem};

/// A number alone is seconds.
pub fn duration(text: &str) -> Result<Duration, Problem> {
    if let Ok(seconds) = text.parse() {
        return Ok(Duration::from_secs(seconds));
    }
    model::parse_duration(text)
        .map_err(|error| Problem::new(error).with_fix("write it as 90s, 10m or 1h"))
}
