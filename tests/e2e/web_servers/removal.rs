//! What becomes of a site when its certificate is deleted.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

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

fn a_disabled_site_loses_our_lines(server: Server) {
    with_stock(server, |stock| {
        let scene = Scene::new(stock);
        let host = &scene.host;
        let file = scene.add_plain_site("web", NAME);
        let link = stock.path("sites-enabled/web.conf");
        let original = stock.read(&file);

        for command in ["remove web", "prune", "delete web"] {
            stock.start();
            scene.add("web", &[NAME]).expect_success();
            fs::remove_file(&link).unwrap();
            if command != "delete web" {
                fs::remove_file(host.path("conf.d/web.toml")).unwrap();
            }

            host.run(&Vec::from_iter(command.split(' ')))
                .expect_success();

            assert!(!host.state("certs/web").exists(), "{command}");
            assert_eq!(stock.read(&file), original, "{command}");
            symlink(&file, &link).unwrap();
            stock.test().expect_success();
            stock.stop();
        }
    });
}

#[test]
fn a_disabled_nginx_site_loses_our_lines_with_its_certificate() {
    a_disabled_site_loses_our_lines(Server::Nginx);
}

#[test]
fn a_disabled_apache_site_loses_our_lines_with_its_certificate() {
    a_disabled_site_loses_our_lines(Server::Apache);
}

#[test]
fn an_output_that_a_disabled_site_names_outlives_its_declaration() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let host = &scene.host;
        let file = scene.add_plain_site("web", NAME);
        stock.start();
        scene.add("web", &[NAME]).expect_success();
        let outputs = r"output = [
            { path = '/run/named.pem', format = 'chain', on_retire = 'delete' },
            { path = '/run/unused.pem', format = 'chain', on_retire = 'delete' },
        ]";
        host.write("conf.d/web.toml", host.read("conf.d/web.toml") + outputs);
        host.renew();
        let line = "ssl_trusted_certificate /run/named.pem;\n";
        fs::write(&file, stock.read(&file) + line).unwrap();
        fs::remove_file(stock.path("sites-enabled/web.conf")).unwrap();
        fs::remove_file(host.path("conf.d/web.toml")).unwrap();

        let _daemon = host.daemon();

        wait_until("the other output is deleted", || {
            !Path::new("/run/unused.pem").exists()
        });
        host.run(&["files"]).expect_text("web.conf names it");
        assert!(Path::new("/run/named.pem").exists());
    });
}
