//! Apache: its syntax, its sites, and the lines that we write for it.

mod copied;
mod edit;
mod envvars;
mod late;
mod load;
mod loops;
mod macros;
mod modules;
mod parse;
mod port_80;
mod prepare;
mod redirects;
mod sites;
#[cfg(test)]
mod tests;
mod variables;

pub(super) use self::edit::{Apache, CIPHERS, PROTOCOLS, pair_lines};
pub(super) use self::late::unused_macro_calls;
pub(super) use self::load::Startup;
pub(super) use self::loops::self_redirects;
pub(super) use self::modules::count_module_users;
pub(super) use self::parse::parse;
pub(super) use self::port_80::{alias_route, redirect_all};
pub(super) use self::sites::{listened, read};
