//! `attach --print`, for sites that another tool writes.

use std::fs;

use super::sites::{NAME, add_site, assert_served, site};
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, Stock};

with_both!(the_printed_lines_are_all_that_a_site_needs);

fn the_printed_lines_are_all_that_a_site_needs(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    if stock.server == Server::Apache {
        stock.enable_modules(&["ssl", "socache_shmcb", "rewrite"]);
    }
    let file = add_site(stock, &[NAME]);
    scene.declare("web", NAME);
    let original = stock.tree();

    let printed = host.run(&["attach", "--print", "web"]).expect_success();

    stock.assert_tree(&original);
    fs::write(&file, render(stock, &printed.stdout)).unwrap();
    let rendered = stock.tree();
    stock.start();

    host.renew();

    host.run(&["status"]).expect_success();
    assert_eq!(host.assert_state("web", "ok")["verified"], true);
    assert_served(scene, NAME, "web");
    stock.assert_tree(&rendered);
}

/// The site, with the printed lines where their headings say.
fn render(stock: &Stock, printed: &str) -> String {
    if stock.server == Server::Nginx {
        return site(stock, &[NAME], printed);
    }

    let plain = site(stock, &[NAME], &part(printed, "*:80"));
    let tls = site(stock, &[NAME], &part(printed, "*:443"));
    plain + &tls.replacen("*:80", "*:443", 1)
}

/// The lines for one of Apache's virtual hosts.
fn part(printed: &str, address: &str) -> String {
    let heading = format!("# In <VirtualHost {address}>");
    let lines: Vec<_> = printed
        .lines()
        .skip_while(|line| !line.starts_with(&heading))
        .skip(1)
        .take_while(|line| !line.starts_with("# In <VirtualHost "))
        .collect();

    assert!(!lines.is_empty(), "no lines under {heading:?}:\n{printed}");
    lines.join("\n") + "\n"
}
