//! Taking over from another ACME client.
//!
//! `clients` reads a client's folder into a `Tree`, `plan` turns that into a draft of new config
//! files that is known to load, and `link` takes the old paths over and gives them back.
//! `workflow` runs these steps for the command. The old client's files are data: none is ever run
//! here.

mod clients;
mod copy;
pub mod issuers;
mod link;
mod plan;
mod schedulers;
mod shell;
mod tree;
pub mod workflow;

pub use clients::Client;
pub use plan::{AccountFate, Choices, ImportPlan, Imported, Origins, draft_link, plan};
pub use tree::{Account, Note, Tree, TreeEntry};
