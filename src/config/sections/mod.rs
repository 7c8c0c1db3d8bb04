//! The keys, defaults and rules of each kind of section.

mod address;
pub mod certificate;
mod challenge;
pub mod dns;
pub mod host;
pub mod issuer;
mod output;
pub mod service;
mod verify;
