//! The operator's TOML, read into types that are valid by construction.

mod types;

pub use types::*;
