//! The words of the domain: types that cannot be invalid, and the facts that are stored.
//! Nothing here does I/O.

mod command;
pub mod dns;
pub mod dns_catalog;
mod fingerprint;
mod name;
mod published;
mod request;
pub mod text;
mod time;

pub use command::{Command, Program, Secret};
pub use fingerprint::Fingerprint;
pub use name::{CertificateName, Identifier, NameError, Revision};
pub use published::Placement;
pub use request::{ChallengeKind, Endpoint, KeyType, Request, Usage};
pub use time::{Timestamp, Wait};
