//! What the hosts of a fleet share, through etcd. etcd decides what is issued, and a host's own files what is
//! delivered. `plan::fleet` makes the decisions, and `steps::fleet` carries them out.

pub mod backend;
mod etcd;
pub mod layout;
pub mod link;
pub mod maintenance;
mod member;
pub mod overview;
mod refill;
mod seal;
mod session;
#[cfg(test)]
mod stored_values;
pub mod watch_cache;

pub use self::member::{Fleet, Held, Unconfirmed};
#[cfg(test)]
pub use self::seal::Secrets;
pub use self::watch_cache::WatchCache;
