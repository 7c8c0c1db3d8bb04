//! Tests that drive the real binary against real servers. Run them with `tests/run`.
//!
//! They are one test binary, with a module per topic, so that they are linked once.

pub mod harness;

mod harness_checks;
