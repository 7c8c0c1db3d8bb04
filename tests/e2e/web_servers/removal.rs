//! What becomes of a site when its certificate is deleted.

use std::fs;

use super::scene::Scene;
use super::stock::{Server, with_stock};
use crate::harness::wait_until;

const NAME: &str = "example.test";

fn delete_puts_the_site_back(server: Server) {
    with_stock(server, |stock| {
        let scene = Scene::new(stock);
        let host = &scene.host;
        scene.add_plain_site("web", NAME);
        let original = stock.tree();
        stock.start();
        scene.add("web", &[NAME, "--redirect"]).expect_success();

        host.run(&["delete", "web"]).expect_success();

        stock.assert_tree(&original);
        wait_until("the redirect is gone", || {
            stock.get(NAME, "/").status == 200
        });
        assert!(!host.path("conf.d/web.toml").exists());
        assert!(!host.state("certs/web").exists());
    });
}

#[test]
fn delete_puts_an_nginx_site_back() {
    delete_puts_the_site_back(Server::Nginx);
}

#[test]
fn delete_puts_an_apache_site_back() {
    delete_puts_the_site_back(Server::Apache);
}

#[test]
fn delete_changes_nothing_while_a_line_of_the_operators_names_the_files() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let host = &scene.host;
        scene.add_plain_site("web", NAME);
        stock.start();
        scene.add("web", &[NAME]).expect_success();
        let _daemon = host.daemon();
        let own_site = format!(
            r"server {{
                listen 8443 ssl;
                ssl_certificate {};
                ssl_certificate_key {};
            }}",
            host.file("web", "fullchain.pem").display(),
            host.file("web", "privkey.pem").display()
        );
        let own_file = stock.add_site("own", own_site);
        let before = stock.tree();

        host.run(&["delete", "web"])
            .expect_code(1)
            .expect_text("own.conf:3");

        stock.assert_tree(&before);
        assert!(host.path("conf.d/web.toml").exists());
        assert_eq!(scene.https_status(NAME), 200);

        fs::write(own_file, "").unwrap();
        host.run(&["delete", "web"]).expect_success();
        stock.test().expect_success();
    });
}
