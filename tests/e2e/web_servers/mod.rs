//! `sites`, `attach` and `detach`, with the real nginx and Apache.

mod apache_shapes;
mod commands;
mod nginx_shapes;
pub mod scene;
pub mod stock;
