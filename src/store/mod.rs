//! All that lasts: the database in `db`, and the plain files in `files`, which win when the two
//! disagree.

pub mod db;
pub mod files;
