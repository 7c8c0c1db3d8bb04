//! nginx: its syntax, its sites, and the lines that we write for it.

mod build;
mod copy;
mod edit;
mod listens;
mod load;
mod parse;
mod redirects;
mod sites;

pub(super) use self::build::Http2;
pub(super) use self::copy::{lost_name, uses_server_name};
pub(super) use self::edit::{CIPHERS, Nginx, PROTOCOLS, pair_lines, route_lines};
pub(super) use self::parse::parse;
pub(super) use self::redirects::self_redirects;
pub(super) use self::sites::{listen, read};
