//! nginx: its syntax, its sites, and the lines that we write for it.

mod edit;
mod load;
mod parse;
mod sites;

pub(super) use self::edit::Nginx;
#[cfg(any(fuzzing, test))]
pub(super) use self::parse::parse;
pub(super) use self::sites::{listen, read};
