//! Paths in folders that other users may control.
//!
//! A folder is reached without following a symlink that another user could have put there. It is
//! then held open, so that no later swap can redirect what is done in it.

mod dir;
mod place;
#[cfg(test)]
mod tests;

pub use self::dir::{Dir, is_dead_end};
pub use self::place::{FileKind, Place};
