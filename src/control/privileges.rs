//! Root acting on a state directory that another user owns.

pub use crate::host::privileges::{Foreign, foreign_owner};
