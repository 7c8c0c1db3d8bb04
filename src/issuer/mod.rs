//! Issuers.
