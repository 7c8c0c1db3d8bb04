//! certkeeper gets certificates, delivers them to the services that use them, and proves that they
//! are served. `docs/architecture.md` explains the layers; each module imports only from those that
//! are listed before it.

// The product never panics on input or I/O.
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]
// These keep the code easy to read. Their settings are in `clippy.toml`.
#![warn(
    clippy::absolute_paths,
    clippy::fn_params_excessive_bools,
    clippy::manual_let_else,
    clippy::match_bool,
    clippy::needless_for_each,
    clippy::option_option,
    clippy::redundant_else,
    clippy::semicolon_if_nothing_returned,
    clippy::too_many_lines,
    clippy::unnecessary_wraps,
    clippy::unused_async,
    clippy::wildcard_imports
)]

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
mod setup;

mod cli;

#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
#[cfg(test)]
mod simulation;

pub use cli::main;
