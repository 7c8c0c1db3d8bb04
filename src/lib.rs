//! certkeeper gets certificates, delivers them to the services that use them,
//! and proves that they are served. `docs/architecture.md` explains the layers;
//! each module imports only from those listed before it.

pub mod model;

pub mod host;

pub mod pki;

pub mod config;

pub mod plan;
pub mod store;

pub mod state;

pub mod challenge;
pub mod delivery;
mod fleet;
pub mod health;
pub mod issuer;
mod web_server;

mod probe;

pub mod steps;

mod schedule;
mod status;

pub mod engine;

pub mod monitor;

pub mod control;

pub mod daemon;
pub mod doctor;
pub mod import;

pub mod cli;

#[cfg(any(fuzzing, test))]
pub mod fuzzing;
#[cfg(test)]
mod simulation;
