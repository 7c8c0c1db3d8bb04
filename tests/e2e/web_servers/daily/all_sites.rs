//! `add --all`.

use super::sites::{add_site, assert_served, site};
use crate::harness::{Host, Output, files_under, served};
use crate::web_servers::scene::{Scene, write_pair};
use crate::web_servers::stock::{Server, Stock};

with_both!(
    a_clean_run_reloads_at_most_three_times,
    a_clean_run_beside_a_daemon_reloads_at_most_three_times,
    a_refused_site_does_not_stop_the_rest,
);

const NGINX_WITH_TLS: &str = "\
server {
    listen 443 ssl;
    server_name tls.test;
    ssl_certificate /run/own.pem;
    ssl_certificate_key /run/own.key;
    root /var/www/site;
}
";
const APACHE_WITH_TLS: &str = "\
<VirtualHost *:443>
    ServerName tls.test
    SSLEngine on
    SSLCertificateFile /run/own.pem
    SSLCertificateKeyFile /run/own.key
    DocumentRoot /var/www/site
</VirtualHost>
";

const NGINX_DENIES_HTTPS: &str = "    if ($scheme = https) { return 403; }\n";
const APACHE_DENIES_HTTPS: &str = r#"    <If "%{REQUEST_SCHEME} == 'https'">
        Require all denied
    </If>
"#;

fn a_clean_run_reloads_at_most_three_times(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    let names = add_ordinary_sites(stock, 4);
    add_sites_to_leave_alone(stock);
    stock.start();
    let own_certificate = served(443, "tls.test").unwrap();

    add_all(scene)
        .expect_success()
        .expect_text("tls.test")
        .expect_text("*.wild.test");

    assert_only_these_are_served(scene, &names);
    assert_eq!(served(443, "tls.test").unwrap(), own_certificate);
    let reloads = stock.reloads();
    assert!(reloads <= 3, "{reloads} reloads");

    let tree = stock.tree();
    add_all(scene).expect_success();

    stock.assert_tree(&tree);
    assert_eq!(declared(host), names);
    assert_eq!((stock.reloads(), ca.orders()), (reloads, names.len()));
}

fn a_clean_run_beside_a_daemon_reloads_at_most_three_times(
    scene @ Scene { stock, host, ca }: &Scene<'_>,
) {
    let names = add_ordinary_sites(stock, 4);
    stock.start();
    let mut daemon = host.daemon();

    add_all(scene).expect_success();

    assert_only_these_are_served(scene, &names);
    daemon.stop().expect_success();
    // A reload that the daemon has put off counts too.
    host.renew();
    let reloads = stock.reloads();
    assert!(reloads <= 3, "{reloads} reloads");
    assert_eq!(ca.orders(), names.len());
}

fn a_refused_site_does_not_stop_the_rest(scene @ Scene { stock, ca, .. }: &Scene<'_>) {
    let names = add_ordinary_sites(stock, 8);
    add_sites_to_leave_alone(stock);
    let denial = match stock.server {
        Server::Nginx => NGINX_DENIES_HTTPS,
        Server::Apache => APACHE_DENIES_HTTPS,
    };
    let refused = [
        stock.add_site("differs.test", site(stock, &["differs.test"], denial)),
        add_site(stock, &["fails.test"]),
    ];
    let originals = refused.each_ref().map(|file| stock.read(file));
    ca.dns.servfail("fails.test");
    stock.start();

    add_all(scene)
        .expect_code(1)
        .expect_text("differs.test")
        .expect_text("answers differently")
        .expect_text("fails.test");

    assert_only_these_are_served(scene, &names);
    assert_eq!(refused.each_ref().map(|file| stock.read(file)), originals);
    for name in ["differs.test", "fails.test"] {
        assert_eq!(stock.get(name, "/").text(), "site");
    }
}

fn add_all(Scene { stock, host, .. }: &Scene<'_>) -> Output {
    host.run(&["add", &format!("--{}", stock.name()), "--all"])
}

/// Each has a `www` name too. Returns their first names, sorted.
fn add_ordinary_sites(stock: &Stock, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("s{index}.test")).collect();
    for name in &names {
        add_site(stock, &[name, &format!("www.{name}")]);
    }
    names
}

/// One has TLS, and one only a wildcard. The stock site, which has no name, is a third.
fn add_sites_to_leave_alone(stock: &Stock) {
    write_pair("/run/own", &["tls.test"]);
    let with_tls = match stock.server {
        Server::Nginx => NGINX_WITH_TLS,
        Server::Apache => {
            stock.enable_modules(&["ssl", "socache_shmcb"]);
            APACHE_WITH_TLS
        }
    };
    stock.add_site("tls", site(stock, &["tls.test"], "") + with_tls);
    stock.add_site("wild", site(stock, &["*.wild.test"], ""));
}

#[track_caller]
fn assert_only_these_are_served(scene: &Scene<'_>, names: &[String]) {
    assert_eq!(declared(&scene.host), names);
    for name in names {
        assert_served(scene, name, name);
        assert_served(scene, &format!("www.{name}"), name);
    }
    scene.host.run(&["status"]).expect_success();
}

/// The certificates that have a file in `conf.d`, sorted.
fn declared(host: &Host) -> Vec<String> {
    files_under(&host.path("conf.d"))
        .iter()
        .map(|file| file.file_stem().unwrap().to_string_lossy().into_owned())
        .collect()
}
