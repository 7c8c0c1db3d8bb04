//! `--redirect`, and the redirects that sites have of their own.

use std::fs;

use super::steps::{
    NAME, add_either_site, add_stream_server, add_web, https, replace, restart, with_apache,
    with_nginx,
};
use crate::harness::{Answer, Request, loopback, served, wait_until};
use crate::web_servers::scene::{Scene, write_pair};

with_both!(
    a_request_that_came_over_https_to_a_proxy_is_not_redirected,
    a_redirect_that_goes_by_the_header_of_a_proxy_never_loops,
    only_port_80_is_redirected,
    the_path_is_redirected_as_it_was_sent,
    attach_brings_the_redirect_back_to_a_site_that_was_written_again,
    attach_takes_out_a_redirect_that_was_switched_off,
);

fn a_request_that_came_over_https_to_a_proxy_is_not_redirected(scene: &Scene<'_>) {
    scene.add_plain_site("web", NAME);
    scene.stock.start();

    add_web(scene, &["--redirect"]);

    assert_eq!(get_through_proxy("https").text(), "site");
    assert_redirect(&get_through_proxy("http"), "/");
}

const NGINX_BY_HEADER: &str = r"
server {
    listen 80;
    server_name example.test;
    root /var/www/site;
    if ($http_x_forwarded_proto != https) {
        return 301 https://$host$request_uri;
    }
}
";
const APACHE_BY_HEADER: &str = r"
<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www/site
    RewriteEngine on
    RewriteCond %{HTTP:X-Forwarded-Proto} !https
    RewriteRule ^ https://%{HTTP_HOST}%{REQUEST_URI} [R=301,L]
</VirtualHost>
";

fn a_redirect_that_goes_by_the_header_of_a_proxy_never_loops(scene: &Scene<'_>) {
    scene.stock.enable_modules(&["rewrite"]);
    add_either_site(scene.stock, NGINX_BY_HEADER, APACHE_BY_HEADER);
    scene.stock.start();
    let tree = scene.stock.tree();

    let output = scene.add("web", &[NAME]);

    assert_eq!(get_through_proxy("https").text(), "site");
    // HTTPS that works and a refusal are both free of loops.
    if output.status.success() {
        assert_eq!(https(scene, NAME, "/").text(), "site");
    } else {
        output.expect_code(1).expect_text("put back");
        scene.stock.assert_tree(&tree);
    }
}

const NGINX_TWO_PORTS: &str = r"
server {
    listen 80;
    listen 8080;
    server_name example.test;
    root /var/www/site;
}
";
const APACHE_TWO_PORTS: &str = r"
Listen 8080
<VirtualHost *:80 *:8080>
    ServerName example.test
    DocumentRoot /var/www/site
</VirtualHost>
";

fn only_port_80_is_redirected(scene: &Scene<'_>) {
    add_either_site(scene.stock, NGINX_TWO_PORTS, APACHE_TWO_PORTS);
    scene.stock.start();

    add_web(scene, &["--redirect"]);

    assert_redirect(&scene.stock.get(NAME, "/"), "/");
    // Behind a forwarded port, the `Host` header does not name the port that is listened on.
    for host in ["example.test:8080", NAME] {
        let answer = Request::new("GET", "/", host).send_to(loopback(8080));
        assert_eq!(answer.unwrap().text(), "site", "{host}");
    }
}

fn the_path_is_redirected_as_it_was_sent(scene: &Scene<'_>) {
    scene.add_plain_site("web", NAME);
    scene.stock.start();

    add_web(scene, &["--redirect"]);

    for path in ["/what%3Fx", "/a%20b%23c?d=%26&e", "/100%25", "/caf%C3%A9"] {
        assert_redirect(&scene.stock.get(NAME, path), path);
    }
}

fn attach_brings_the_redirect_back_to_a_site_that_was_written_again(scene: &Scene<'_>) {
    let file = scene.add_plain_site("web", NAME);
    let original = scene.stock.read(&file);
    scene.stock.start();
    add_web(scene, &["--redirect"]);
    fs::write(&file, original).unwrap();
    restart(scene.stock);
    assert_eq!(scene.stock.get(NAME, "/").text(), "site");

    scene.host.run(&["attach", "web"]).expect_success();

    assert_redirect(&scene.stock.get(NAME, "/"), "/");
    assert_eq!(https(scene, NAME, "/").text(), "site");
}

fn attach_takes_out_a_redirect_that_was_switched_off(scene: &Scene<'_>) {
    scene.add_plain_site("web", NAME);
    scene.stock.start();
    add_web(scene, &["--redirect"]);
    let declaration = scene.host.path("conf.d/web.toml");
    replace(&declaration, "redirect = true", "redirect = false");

    scene.host.run(&["attach", "web"]).expect_success();

    wait_until("port 80 serves the site", || {
        scene.stock.get(NAME, "/").text() == "site"
    });
    assert_eq!(https(scene, NAME, "/").text(), "site");
}

const APACHE_CLOSED_PROXY: &str = r"
<VirtualHost *:80>
    ServerName example.test
    ProxyPass / http://127.0.0.1:8081/
    <Location />
        AuthType Basic
        AuthName closed
        AuthUserFile /run/users
        Require valid-user
    </Location>
</VirtualHost>
";

#[test]
fn the_redirect_comes_before_the_password_of_a_proxy() {
    with_apache(|scene| {
        scene.stock.enable_modules(&["proxy", "proxy_http"]);
        scene.stock.add_site("web", APACHE_CLOSED_PROXY);
        scene.stock.start();

        add_web(scene, &["--redirect"]);

        assert_redirect(&scene.stock.get(NAME, "/page"), "/page");
        assert_eq!(https(scene, NAME, "/page").status, 401);
    });
}

const NGINX_INNER_TLS_PORT: &str = r"
server {
    listen 80;
    listen 127.0.0.1:8443 ssl;
    server_name example.test;
    root /var/www/site;
    ssl_certificate /run/old.pem;
    ssl_certificate_key /run/old.key;
}
";

#[test]
fn nobody_is_redirected_to_a_tls_port_on_loopback() {
    with_nginx(|scene| {
        write_pair("/run/old", &[NAME]);
        scene.stock.add_site("web", NGINX_INNER_TLS_PORT);
        scene.stock.start();

        add_web(scene, &["--redirect"]);

        assert_eq!(scene.stock.get(NAME, "/").text(), "site");
        assert_eq!(served(8443, NAME).unwrap(), scene.host.leaf("web"));
    });
}

#[test]
fn a_site_behind_a_stream_server_is_redirected_to_port_443() {
    with_nginx(|scene| {
        write_pair("/run/old", &[NAME]);
        add_stream_server(scene.stock);
        scene.stock.add_site("web", NGINX_INNER_TLS_PORT);
        scene.stock.start();

        add_web(scene, &["--redirect"]);

        assert_redirect(&scene.stock.get(NAME, "/page"), "/page");
        assert_eq!(https(scene, NAME, "/page").text(), "page");
    });
}

/// What a proxy gets from port 80 for a visitor who came with `scheme`.
fn get_through_proxy(scheme: &str) -> Answer {
    let mut request = Request::new("GET", "/", NAME);
    request.headers.set("X-Forwarded-Proto", scheme);
    request.send_to(loopback(80)).unwrap()
}

#[track_caller]
fn assert_redirect(answer: &Answer, path: &str) {
    let target = format!("https://{NAME}{path}");
    assert_eq!(answer.status, 301, "{path}");
    assert_eq!(answer.headers.get("location"), Some(target.as_str()));
}
