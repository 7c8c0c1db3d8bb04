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
mod problem;
mod record;
mod request;
pub mod retry;
mod service;
pub mod text;
mod time;
pub mod window;

pub use challenge_response::ChallengeResponse;
pub use command::{Command, Program, Secret};
pub use delivery::{Delivery, TargetId};
pub use event::{Event, EventKind};
pub use fingerprint::Fingerprint;
pub use issuance::{Attempt, Issued, OrderRef, RenewalInfo, Window};
pub use limit::{Limit, LimitKey, Limits, RetryAfter};
pub use name::{CertificateName, Identifier, NameError, Revision};
pub use owned::{Owned, OwnedResources, Published, Removal, Rollback};
pub use problem::Problem;
pub use record::{Record, ReissueReason};
pub use request::{ChallengeKind, Endpoint, KeyType, Request, Usage};
pub use retry::{IssuanceFailure, RetryState};
pub use service::{Reload, Service};
pub use time::{Timestamp, Wait, rfc3339};
