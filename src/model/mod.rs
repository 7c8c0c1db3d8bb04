//! The words of the domain: types that cannot be invalid, and the facts that are stored.
//! Nothing here does I/O.

pub mod challenge_response;
mod command;
mod delivery;
pub mod dns;
mod event;
mod fingerprint;
pub mod fleet;
mod issuance;
mod limit;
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

pub use challenge_response::*;
pub use command::*;
pub use delivery::*;
pub use event::*;
pub use fingerprint::*;
pub use issuance::*;
pub use limit::*;
pub use name::*;
pub use owned::*;
pub use problem::*;
pub use record::*;
pub use request::*;
pub use retry::*;
pub use service::*;
pub use time::*;
