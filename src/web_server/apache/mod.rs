//! Apache: its syntax, its sites, and the lines that we write for it.

mod edit;
mod envvars;
mod load;
mod macros;
mod parse;
mod redirects;
mod sites;
mod variables;

pub(super) use self::edit::Apache;
pub(super) use self::load::Startup;
#[cfg(any(fuzzing, test))]
pub(super) use self::parse::parse;
pub(super) use self::sites::read;
