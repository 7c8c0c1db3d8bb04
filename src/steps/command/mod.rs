//! Commands that change something: what is asked, whom it concerns, and what it stores before its pass begins.

mod accounts;
mod change;
mod request;
mod select;

pub(crate) use self::change::store_change;
pub use self::request::*;
pub(crate) use self::select::select;
