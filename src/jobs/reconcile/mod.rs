//! Bringing records in line with the files and the config.

pub mod inspect;
pub mod inspector;
pub mod owned;
pub mod removal;
pub mod rename;
