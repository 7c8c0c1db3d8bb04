//! One owner of the state, and the socket through which every other command reaches it.

pub mod beacon;
mod client;
mod guard;
mod owner;
pub mod privileges;
mod server;
pub mod signals;
mod wire;

pub use client::{Connection, Unanswered};
pub use owner::Owner;

pub use crate::engine::{AccountAction, AdoptedAccount, Adoption, Asked, Outcome, Progress, Renew, Request};
