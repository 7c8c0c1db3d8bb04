//! Finding what would make the next renewal fail.
