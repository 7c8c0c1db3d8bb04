//! Values in lego's JSON files.

use serde_json::Value;

/// lego writes an empty string for what is not set.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
