//! `sites`, `attach` and `detach`, with the real nginx and Apache.

mod apache_shapes;
mod commands;
mod daily;
mod generated;
mod large;
mod nginx_shapes;
mod redirects;
mod removal;
mod rhel;
pub mod scene;
mod served;
pub mod stock;
