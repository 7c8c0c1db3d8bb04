//! The words of the domain: types that cannot be invalid, and the facts that are stored.
//! Nothing here does I/O.

pub mod challenge_response;
mod command;
mod delivery;
pub mod dns;
mod event;
pub mod extras;
mod fingerprint;
pub mod fleet;
mod issuance;
mod limit;
pub mod load;
mod name;
pub mod order;
pub mod owned;
pub mod persist;
pub mod preflight;
mod record;
mod request;
pub mod retry;
mod service;
pub mod text;
mod time;
pub mod window;

pub use challenge_response::Placement;
pub use command::{Command, Program, Secret};
pub use delivery::{Consumer, Delivery};
pub use event::{Event, EventKind};
pub use fingerprint::Fingerprint;
pub use issuance::{Advice, Attempt, Issued, OrderRef, Window};
pub use limit::{Hold, Limit, LimitKey, Limits};
pub use name::{CertificateName, Identifier, NameError, Revision};
pub use owned::{Ledger, Owned, Published, Removal, Rollback};
pub use record::{Damage, Record};
pub use request::{ChallengeKind, Endpoint, KeyType, Request, Usage};
pub use retry::{Failure, Trouble};
pub use service::{Reload, Service};
pub use time::{Timestamp, Wait, rfc3339};
