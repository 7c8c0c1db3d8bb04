//! certkeeper gets certificates, delivers them to the services that use them, and proves that they
//! are served. `docs/architecture.md` explains the layers; each module imports only from those that
//! are listed before it.

mod model;

mod os;

mod net;
mod pki;

mod config;

mod plan;
mod store;

mod challenge;
mod delivery;
mod fleet;
mod health;
mod issuer;
mod web_server;

mod checks;

mod jobs;

mod command;

mod engine;

mod monitor;

mod daemon;
mod import;

mod cli;

#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
#[cfg(test)]
mod simulation;

pub use cli::main;
