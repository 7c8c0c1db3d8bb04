//! The operator's TOML, read into types that are valid by construction.
//!
//! `load` finds the files, `syntax` turns each into a `tree`, the modules under `sections` read the trees, and
//! `assemble` decides which files stand. Nothing is read but config files: no secret, no user database, no network.

mod assemble;
mod declarations;
pub mod dns_catalog;
pub mod draft;
mod field;
pub mod limits;
mod load;
mod paths;
mod problem;
mod section;
mod sections;
pub mod shell_variables;
mod source;
mod suggest;
mod syntax;
#[cfg(test)]
mod tests;
mod to_do;
pub mod toml_text;
mod tree;
mod types;
pub mod well_known;

pub use load::{
    Loader, guard_folder, is_same as is_same_file, load, load_candidate, load_with, parse,
};
pub use paths::{conf_d, default_state_dir, is_config_file, own_webroot};
pub use problem::{Rejected, looks_secret};
pub use to_do::ToDo;
pub use types::*;
