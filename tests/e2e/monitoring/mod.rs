//! Knowing what is wrong: status, history, metrics, alerts and logs.

mod alerts;
mod dashboard;
mod logs;
mod metrics;
mod receivers;
pub mod scene;
pub mod status;
mod story;
mod textfile;
mod webhook;
