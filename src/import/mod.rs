//! Taking over from another ACME client, and writing config files for the operator.
//!
//! `clients` reads a client's folder into a `Tree`, `plan` turns that into a `draft` of new files that is known to
//! load, and `link` takes the old paths over and back. The old client's files are data: none is ever run here.

mod clients;
mod copy;
pub mod issuers;
pub mod link;
mod plan;
pub mod schedulers;
mod shell;
mod tree;

pub use clients::Client;
pub use plan::{AccountFate, Choices, Imported, Origins, Plan, draft_link, plan};
pub use tree::{Account, Entry, Note, Part, Tree};
