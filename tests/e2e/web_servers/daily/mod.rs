//! A site's whole life, one command a step, and the commands that messages and the manual print.

/// Makes two tests of each check, one for each server.
macro_rules! with_both {
    ($($check:ident),* $(,)?) => {
        with_both!(@module nginx, Nginx, $($check),*);
        with_both!(@module apache, Apache, $($check),*);
    };
    (@module $module:ident, $server:ident, $($check:ident),*) => {
        mod $module {
            use crate::web_servers::scene::Scene;
            use crate::web_servers::stock::{Server, with_stock};

            $(
                #[test]
                fn $check() {
                    with_stock(Server::$server, |stock| super::$check(&Scene::new(stock)));
                }
            )*
        }
    };
}

mod all_sites;
mod manual;
mod messages;
mod names;
mod options;
mod printed;
mod reuse;
mod sites;
mod templates;
