//! What the hosts of a fleet share, through etcd.
//!
//! etcd decides what is issued, and a host's own files decide what is delivered. `plan::fleet`
//! makes the decisions, and `jobs::fleet` carries them out.

pub mod backend;
mod etcd;
pub mod layout;
pub mod link;
mod maintenance;
mod member;
mod member_state;
mod offers;
pub mod overview;
mod refill;
mod seal;
mod session;
#[cfg(test)]
mod stored_values;
pub mod watch_cache;
mod write;

pub use self::member::Fleet;
#[cfg(test)]
pub use self::seal::Secrets;
pub use self::watch_cache::WatchCache;
pub use self::write::{Held, Unconfirmed};
