//! The answers before and after an edit are compared, and the server must have loaded it.

use std::fs;
use std::path::{Path, PathBuf};

use super::steps::{NAME, add_either_site, add_web, enable_tls, https, replace, with_nginx};
use crate::harness::{Kind, Output, files_under, is_listening, wait_until};
use crate::web_servers::scene::Scene;

with_both!(
    a_site_that_would_answer_differently_is_shown_and_put_back,
    the_try_after_a_refusal_costs_no_order,
    force_keeps_a_site_that_answers_differently,
    only_get_and_head_reach_the_site,
    an_edit_that_was_saved_but_not_loaded_is_no_difference,
);

const PLAIN_PAGE: &str = "Welcome to the shop";
const TLS_PAGE: &str = "Salaries of our staff";

const NGINX_BY_SCHEME: &str = r"
server {
    listen 80;
    server_name example.test;
    root /var/www/$scheme;
}
";
const APACHE_BY_SCHEME: &str = r"
<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www/site
    RewriteEngine on
    RewriteRule ^/$ /var/www/%{REQUEST_SCHEME}/index.html
</VirtualHost>
";

fn start_site_with_a_page_for_each_scheme(scene: &Scene<'_>) {
    scene.stock.write("/var/www/http/index.html", PLAIN_PAGE);
    scene.stock.write("/var/www/https/index.html", TLS_PAGE);
    scene.stock.enable_modules(&["rewrite"]);
    add_either_site(scene.stock, NGINX_BY_SCHEME, APACHE_BY_SCHEME);
    scene.stock.start();
}

fn a_site_that_would_answer_differently_is_shown_and_put_back(scene: &Scene<'_>) {
    start_site_with_a_page_for_each_scheme(scene);

    expect_put_back(scene, &[NAME])
        .expect_text("answers differently")
        .expect_text("200")
        .expect_text(PLAIN_PAGE)
        .expect_text(TLS_PAGE);

    wait_until("port 443 is closed again", || !is_listening(443));
    assert_eq!(scene.stock.get(NAME, "/").text(), PLAIN_PAGE);
}

fn the_try_after_a_refusal_costs_no_order(scene: &Scene<'_>) {
    start_site_with_a_page_for_each_scheme(scene);
    scene.add("web", &[NAME]).expect_code(1);
    assert_eq!(scene.ca.orders(), 1);
    scene.stock.write("/var/www/https/index.html", PLAIN_PAGE);

    add_web(scene, &[]);

    assert_eq!(https(scene, NAME, "/").text(), PLAIN_PAGE);
    assert_eq!(scene.ca.orders(), 1);
}

fn force_keeps_a_site_that_answers_differently(scene: &Scene<'_>) {
    start_site_with_a_page_for_each_scheme(scene);

    add_web(scene, &["--force"]);

    assert_eq!(https(scene, NAME, "/").text(), TLS_PAGE);
    scene.host.assert_state("web", "ok");
}

const NGINX_LOGGED: &str = r"
log_format methods '$request_method $scheme';
server {
    listen 80;
    server_name example.test;
    root /var/www/site;
    access_log /var/log/methods methods;
    location /orders/ { }
}
";
const APACHE_LOGGED: &str = r#"
<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www/site
    Alias /orders/ /var/www/app/
    CustomLog /var/log/methods "%m %{REQUEST_SCHEME}x"
</VirtualHost>
"#;

fn only_get_and_head_reach_the_site(scene: &Scene<'_>) {
    // Apache's log knows the scheme only through mod_ssl.
    enable_tls(scene.stock);
    add_either_site(scene.stock, NGINX_LOGGED, APACHE_LOGGED);
    scene.stock.start();

    add_web(scene, &[]);

    // A request is logged after its answer.
    scene.stock.stop();
    let log = scene.stock.read("/var/log/methods");
    let only_reads = |line: &str| line.starts_with("GET ") || line.starts_with("HEAD ");
    assert!(log.lines().all(only_reads), "{log}");
    assert!(log.contains(" https"), "HTTPS was never asked:\n{log}");
}

fn an_edit_that_was_saved_but_not_loaded_is_no_difference(scene: &Scene<'_>) {
    let site = scene.add_plain_site("web", NAME);
    let neighbour = scene.add_plain_site("other", "other.test");
    scene.stock.start();
    assert_eq!(scene.stock.get(NAME, "/").text(), "site");
    for file in [site, neighbour] {
        replace(&file, "/var/www/site", "/var/www/app");
    }

    add_web(scene, &[]);

    assert_eq!(https(scene, NAME, "/").text(), "app");
    assert_eq!(scene.stock.get("other.test", "/").text(), "app");
}

#[test]
fn a_page_that_changes_with_each_request_is_no_difference() {
    check_accepted("return 200 'Your ticket is $request_id';");
}

#[test]
fn a_page_that_changes_each_second_is_no_difference() {
    check_accepted("return 200 'It is $time_iso8601';");
}

#[test]
fn a_page_that_prints_its_scheme_and_port_is_no_difference() {
    check_accepted(
        r"add_header Link '<$scheme://$host/>; rel=canonical';
          return 200 'You came by $scheme to $scheme://$host:$server_port/';",
    );
}

#[test]
fn cookies_are_no_difference() {
    check_accepted(
        r"set $flags '';
          if ($https) { set $flags '; Secure'; }
          add_header Set-Cookie 'session=$request_id$flags';
          return 200 shop;",
    );
}

#[test]
fn hsts_is_no_difference() {
    check_accepted(
        r"set $hsts '';
          if ($https) { set $hsts max-age=63072000; }
          add_header Strict-Transport-Security $hsts always;
          return 200 shop;",
    );
}

fn check_accepted(directives: &str) {
    with_nginx(|scene| {
        let site = format!("server {{\nlisten 80;\nserver_name {NAME};\n{directives}\n}}\n");
        scene.stock.add_site("web", site);
        scene.stock.start();

        scene
            .add("web", &[NAME])
            .expect_success()
            .expect_text("now serves it over HTTPS");

        assert_eq!(scene.https_status(NAME), 200);
    });
}

/// The application never learns that a visitor came over HTTPS, so it sends them there again.
const NGINX_LOOP: &str = r"
server {
    listen 80;
    server_name example.test;
    location / {
        proxy_pass http://127.0.0.1:8081;
    }
}
server {
    listen 127.0.0.1:8081;
    return 301 https://example.test$request_uri;
}
";

#[test]
fn a_redirect_loop_is_put_back() {
    with_nginx(|scene| {
        scene.stock.add_site("web", NGINX_LOOP);
        scene.stock.start();

        expect_put_back(scene, &[NAME]);
    });
}

#[test]
fn a_reload_that_nginx_gives_up_is_put_back_even_with_force() {
    with_nginx(|scene| {
        start_site_with_a_zone(scene);
        change_key_of_zone();
        scene.stock.test().expect_success();

        expect_put_back(scene, &[NAME, "--force"]);

        assert_eq!(scene.ca.orders(), 0);
    });
}

#[test]
fn a_reload_that_nginx_gives_up_after_the_order_is_put_back_even_with_force() {
    with_nginx(|scene| {
        start_site_with_a_zone(scene);
        scene.ca.proxy.once(Kind::Finalize, |call| {
            change_key_of_zone();
            call.forward()
        });

        expect_put_back(scene, &[NAME, "--force"]);

        assert_eq!(scene.ca.issued(), 1);
    });
}

/// Outside the server's folder, which must be as before in the end.
const ZONE_FILE: &str = "/run/zone.conf";

fn start_site_with_a_zone(scene: &Scene<'_>) {
    fs::write(ZONE_FILE, "limit_req_zone $host zone=shop:1m rate=1r/s;\n").unwrap();
    scene
        .stock
        .add_site("zone", format!("include {ZONE_FILE};\n"));
    scene.add_plain_site("web", NAME);
    scene.stock.start();
}

/// This passes `nginx -t`, but a running nginx only logs an error and keeps its old config.
fn change_key_of_zone() {
    replace(Path::new(ZONE_FILE), "$host", "$uri");
}

/// Runs an `add` that must fail, and leave the server's config and `conf.d` as they were.
#[track_caller]
fn expect_put_back(scene: &Scene<'_>, arguments: &[&str]) -> Output {
    scene.host.write("conf.d/mine.toml", "# The operator's\n");
    let tree = scene.stock.tree();
    let declared = declarations(scene);

    let output = scene
        .add("web", arguments)
        .expect_code(1)
        .expect_text("put back");

    scene.stock.assert_tree(&tree);
    assert_eq!(declarations(scene), declared);
    output
}

fn declarations(scene: &Scene<'_>) -> Vec<(PathBuf, String)> {
    files_under(&scene.host.path("conf.d"))
        .into_iter()
        .map(|path| (path.clone(), scene.host.read(path)))
        .collect()
}
