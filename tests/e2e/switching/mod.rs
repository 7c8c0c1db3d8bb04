//! `import`, on trees that the real clients make against Pebble, and `add`.

mod acme_sh;
mod add;
mod certbot;
mod clients;
mod lego;
