//! The network: HTTP, DNS, listening on ports, and which TLS servers are trusted.

pub mod capture;
pub mod dns;
pub mod http;
pub mod listener;
pub mod trust;
