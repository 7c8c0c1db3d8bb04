//! certkeeper.
