//! See `plan::fleet::follow`.
