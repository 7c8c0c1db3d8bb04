//! Commands that change something: what is asked, whom it concerns, and what it stores before its pass begins.

mod accounts;
mod change;
pub mod changes;
pub mod client;
mod outcome;
mod request;
mod select;
pub mod status;
pub mod wire;

pub use self::change::store_change;
pub use self::client::{Connection, Unanswered, is_daemon_running};
pub use self::outcome::{Files, History, Leftover, Listing, Outcome, OwnedFile, Progress, Usage};
pub use self::request::*;
pub use self::select::select;
