//! Pieces of `sh` scripts that hold foreign text.

use std::path::Path;

use crate::config::toml_text;
use crate::model::Problem;

/// As one word. A NUL is left out, since no word can hold one.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', ""))
        .unwrap_or_default()
        .into_owned()
}

pub fn path(path: &Path) -> Result<String, Problem> {
    toml_text::path(path).map(quote)
}

/// `name` must be a valid name for a variable.
pub fn export(name: &str, value: &str) -> String {
    format!("export {name}={}\n", quote(value))
}
