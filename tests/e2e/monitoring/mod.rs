//! Knowing what is wrong: status, history, metrics, alerts and logs.

mod alerts;
mod logs;
mod metrics;
mod scene;
mod status;
mod story;
mod textfile;
mod webhook;
