//! What the early-warning checks last found.
