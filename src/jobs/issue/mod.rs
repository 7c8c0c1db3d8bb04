//! Getting a certificate: its key, its attempt, its order and its challenges.
//!
//! `attempt` is the entry point. It opens an attempt, and has it carried out by `order` (an ACME
//! CA), `sign` (a local issuer) or `external` (files that somebody else provides). All three end in
//! `revision`, which stores the certificate.

pub mod attempt;
pub mod attempt_store;
mod chain;
pub mod challenges;
mod conclude;
pub mod dry_run;
pub mod external;
pub mod interrupt;
pub mod job;
pub mod keys;
pub mod next_key;
pub mod optional;
pub mod order;
pub mod order_hooks;
pub mod ports;
pub mod renewal_info;
pub mod revision;
mod sign;
