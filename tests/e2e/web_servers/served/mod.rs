//! What the sites answer after an edit, and what becomes of an edit that changes their answers.

/// Runs each check with both servers.
macro_rules! with_both {
    ($($check:ident),* $(,)?) => {
        mod nginx {
            $(#[test]
            fn $check() {
                crate::web_servers::served::steps::with_nginx(super::$check);
            })*
        }
        mod apache {
            $(#[test]
            fn $check() {
                crate::web_servers::served::steps::with_apache(super::$check);
            })*
        }
    };
}

mod apache_sites;
mod certificates;
mod challenges;
mod copies;
mod cut_off;
mod ports;
mod proof;
mod redirects;
mod steps;
mod tls_settings;
