//! The words of the domain: types that cannot be invalid, and the facts that are stored.
//! Nothing here does I/O.

mod command;
mod delivery;
pub mod dns;
pub mod dns_catalog;
mod event;
pub mod extras;
mod fingerprint;
pub mod fleet;
mod issuance;
mod ledger;
mod limit;
pub(crate) mod load;
mod name;
pub mod order;
pub(crate) mod persist;
pub(crate) mod preflight;
mod published;
mod record;
mod request;
mod service;
pub mod text;
mod time;
mod trouble;
pub(crate) mod variables;
pub mod window;

pub use command::{Command, Program, Secret};
pub use delivery::{Consumer, Delivery};
pub use event::{Event, EventKind};
pub use fingerprint::Fingerprint;
pub use issuance::{Advice, Attempt, Issued, OrderRef, Window};
pub use ledger::{Ledger, Owned, Published, Removal, Rollback};
pub use limit::{Hold, Limit, LimitKey, Limits};
pub use name::{CertificateName, Identifier, NameError, Revision};
pub use published::Placement;
pub use record::{Damage, Record};
pub use request::{ChallengeKind, Endpoint, KeyType, Request, Usage};
pub use service::{Reload, Service};
pub use time::{Timestamp, Wait, rfc3339};
pub use trouble::{Failure, Trouble};
