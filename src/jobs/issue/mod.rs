//! Getting a certificate: its key, its attempt, its order and its challenges.

pub mod attempt;
pub mod attempt_store;
pub mod challenges;
pub mod external;
pub mod interrupt;
pub mod keys;
pub mod optional;
pub mod order;
pub mod order_hooks;
pub mod ports;
pub mod renewal_info;
pub mod revision;
