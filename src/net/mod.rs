//! The network: HTTP, DNS, and which TLS servers are trusted.

pub mod capture;
pub mod dns;
pub mod http;
pub mod trust;
