//! Who else has port 443, and sites that do not listen in the usual way.

use std::fs;
use std::net::TcpListener;

use super::steps::{
    NAME, add_either_site, add_stream_server, add_web, https, restart, with_apache, with_nginx,
};
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::Server;

with_both!(a_site_on_one_address_gets_https_though_another_address_has_port_443_taken);

const NGINX_ONE_ADDRESS: &str = r"
server {
    listen 127.0.0.1:80;
    server_name example.test;
    root /var/www/site;
}
";
const APACHE_ONE_ADDRESS: &str = r"
<VirtualHost 127.0.0.1:80>
    ServerName example.test
    DocumentRoot /var/www/site
</VirtualHost>
";

fn a_site_on_one_address_gets_https_though_another_address_has_port_443_taken(scene: &Scene<'_>) {
    let _taken = TcpListener::bind("127.0.0.2:443").unwrap();
    if scene.stock.server == Server::Apache {
        scene.stock.write("ports.conf", "Listen 127.0.0.1:80\n");
    }
    add_either_site(scene.stock, NGINX_ONE_ADDRESS, APACHE_ONE_ADDRESS);
    scene.stock.start();

    add_web(scene, &[]);

    restart(scene.stock);
    assert_eq!(https(scene, NAME, "/").text(), "site");
}

#[test]
fn a_stream_server_on_port_443_is_refused_before_the_order() {
    with_nginx(|scene| {
        add_stream_server(scene.stock);
        scene.add_plain_site("web", NAME);
        scene.stock.start();
        let tree = scene.stock.tree();

        scene.add("web", &[NAME]).expect_code(1).expect_text("443");

        scene.stock.assert_tree(&tree);
        assert_eq!(scene.ca.orders(), 0);
        assert!(!scene.host.path("conf.d/web.toml").exists());
    });
}

const APACHE_EVERY_PORT: &str = r"
<VirtualHost *>
    ServerName example.test
    DocumentRoot /var/www/site
</VirtualHost>
";

#[test]
fn a_virtual_host_for_every_port_gets_https_and_keeps_http() {
    with_apache(|scene| {
        // The stock site names port 80, and would therefore get all of its requests.
        fs::remove_file(scene.stock.path("sites-enabled/000-default.conf")).unwrap();
        scene.stock.add_site("web", APACHE_EVERY_PORT);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(https(scene, NAME, "/").text(), "site");
        assert_eq!(scene.stock.get(NAME, "/").text(), "site");
    });
}
