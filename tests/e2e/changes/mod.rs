//! No edit takes a site down.

mod files;
mod night;
mod plan;
mod shared_root;
