//! The keys, defaults and rules of each kind of section.

mod address;
pub mod certificate;
mod challenge;
pub mod dns;
pub mod fleet;
pub mod host;
pub mod issuer;
pub mod keys;
pub mod link;
mod output;
pub mod service;
mod verify;
