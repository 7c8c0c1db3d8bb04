//! Putting a certificate in use: its files, hooks, reloads and verification.

pub mod install;
pub mod outputs;
pub mod services;
pub mod sites;
pub mod verify;
