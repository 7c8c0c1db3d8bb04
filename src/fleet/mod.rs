//! What the hosts of a fleet share, through etcd. etcd decides what is issued, and a host's own files what is
//! delivered. `plan::fleet` makes the decisions, and `steps::fleet` carries them out.

pub(crate) mod backend;
mod chores;
mod etcd;
pub(crate) mod layout;
pub(crate) mod link;
mod member;
mod mirror;
pub(crate) mod overview;
mod refill;
mod seal;
mod session;

pub(crate) use self::member::{Fleet, Held, Unconfirmed};
pub(crate) use self::mirror::Mirror;
#[cfg(test)]
pub(crate) use self::seal::Secrets;
