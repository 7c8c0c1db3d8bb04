//! Makes nginx's config for a seed.

use std::fs;

use fastrand::Rng;

use super::case::{Case, EXTRA_PORT, NEIGHBOUR_PAIR, Neighbour, OLD_PAIR, block};
use super::nginx_parts::CATALOG;
use crate::web_servers::stock::Stock;

/// What the parts refer to.
const SHARED: &str = r"
map $host $folder_of_host {
    default shop;
    blog.example.test blog;
}
upstream backend {
    server 127.0.0.1:8081;
}
server {
    listen 127.0.0.1:8081;
    return 200 'backend for $http_x_forwarded_proto://$host$request_uri';
}
";

/// Changes what all seeds have in common.
pub fn prepare(stock: &Stock) {
    let main = stock.read("nginx.conf");
    stock.write(
        "nginx.conf",
        main.replace("worker_processes auto", "worker_processes 1"),
    );
}

pub fn generate(stock: &Stock, seed: u64) -> Case {
    let case = Case::choose(seed, &mut Rng::with_seed(seed), &CATALOG, |_| true);

    stock.write("conf.d/shared.conf", SHARED);
    if !case.has_stock_site {
        fs::remove_file(stock.path("sites-enabled/default")).unwrap();
    }
    for neighbour in &case.neighbours {
        stock.add_site(neighbour.file, neighbour_text(&case, neighbour));
    }

    let mut local = case.local_text();
    if case.has_include {
        stock.write("snippets/site.conf", &local);
        local = "include snippets/site.conf;".to_owned();
    }
    stock.add_site(case.file, site_text(&case, &local));
    case
}

fn site_text(case: &Case, local: &str) -> String {
    let families = if case.has_ipv6 { 2 } else { 1 };
    let addresses = &addresses(case)[..families];
    let mut plain = listens(addresses, "80");
    if case.has_extra_port {
        plain += &listens(addresses, &EXTRA_PORT.to_string());
    }

    let names = case.names.text;
    let redirect = case.own_redirect_text();
    let whole_site = case.whole_site.text;
    if !case.has_tls {
        return server(&[&plain, names, redirect, local, whole_site]);
    }

    let tls = tls_lines(addresses, OLD_PAIR);
    if case.own_redirect.is_none() {
        return server(&[&plain, &tls, names, local, whole_site]);
    }
    server(&[&plain, names, redirect]) + &server(&[&tls, names, local, whole_site])
}

fn neighbour_text(case: &Case, neighbour: &Neighbour) -> String {
    let addresses = addresses(case);
    let mut ports = listens(&addresses, "80");
    if neighbour.has_tls {
        ports += &tls_lines(&addresses, NEIGHBOUR_PAIR);
    }

    let label = neighbour.label;
    let names = format!("server_name {label}.test;\nroot /var/www/{label};");
    server(&[&ports, &names])
}

/// What goes before a port, for IPv4 and for IPv6.
fn addresses(case: &Case) -> [&'static str; 2] {
    if case.has_specific_addresses {
        ["127.0.0.1:", "[::1]:"]
    } else {
        ["", "[::]:"]
    }
}

fn listens(addresses: &[&str], port: &str) -> String {
    let mut lines = String::new();
    for address in addresses {
        lines += &format!("listen {address}{port};\n");
    }
    lines
}

fn tls_lines(addresses: &[&str], pair: &str) -> String {
    let listens = listens(addresses, "443 ssl");
    format!("{listens}ssl_certificate {pair}.pem;\nssl_certificate_key {pair}.key;\n")
}

fn server(texts: &[&str]) -> String {
    block("server {", texts, "}")
}
