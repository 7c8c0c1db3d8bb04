//! `doctor`. Whatever looks a name up or connects to port 80 runs in a network of its own.

mod dns;
mod host;
mod http;
mod issuers;
pub mod scene;
mod sites;
