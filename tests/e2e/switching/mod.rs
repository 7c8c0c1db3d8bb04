//! `import`, on trees that the real clients make against Pebble, and `add`.

mod acme_sh;
mod add;
mod certbot;
mod certbot_hooks;
mod certbot_servers;
pub mod clients;
mod lego;
mod linked_files;
