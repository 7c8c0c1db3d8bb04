//! The route for challenges: where it answers, and what it leaves alone.

use super::steps::{NAME, add_either_site, add_web, enable_tls, https, with_apache};
use crate::web_servers::scene::{Scene, write_pair};

with_both!(
    the_tokens_of_another_client_are_still_served,
    a_challenge_that_a_cdn_fetches_from_port_443_is_answered,
);

const ROUTE_TEST: &str = "/.well-known/acme-challenge/certkeeper-route-test";

fn the_tokens_of_another_client_are_still_served(scene: &Scene<'_>) {
    let token = "/.well-known/acme-challenge/their-token";
    scene.add_plain_site("web", NAME);
    scene.stock.start();
    add_web(scene, &[]);

    scene.stock.write(format!("/var/www/site{token}"), "theirs");

    assert_eq!(scene.stock.get(NAME, token).text(), "theirs");
    assert_eq!(https(scene, NAME, token).text(), "theirs");
}

const NGINX_BEHIND_CDN: &str = r"
server {
    listen 80;
    server_name example.test;
    return 301 https://$host$request_uri;
}
server {
    listen 443 ssl;
    server_name example.test;
    root /var/www/site;
    ssl_certificate /run/old.pem;
    ssl_certificate_key /run/old.key;
}
";
const APACHE_BEHIND_CDN: &str = r"
<VirtualHost *:80>
    ServerName example.test
    Redirect permanent / https://example.test/
</VirtualHost>
<VirtualHost *:443>
    ServerName example.test
    DocumentRoot /var/www/site
    SSLEngine on
    SSLCertificateFile /run/old.pem
    SSLCertificateKeyFile /run/old.key
</VirtualHost>
";

fn a_challenge_that_a_cdn_fetches_from_port_443_is_answered(scene: &Scene<'_>) {
    write_pair("/run/old", &[NAME]);
    enable_tls(scene.stock);
    add_either_site(scene.stock, NGINX_BEHIND_CDN, APACHE_BEHIND_CDN);
    scene.stock.start();

    add_web(scene, &[]);

    let answer = https(scene, NAME, ROUTE_TEST);
    assert_eq!(answer.status, 200);
    assert_eq!(answer.body, scene.stock.get(NAME, ROUTE_TEST).body);
}

const APACHE_OLD_ACCESS_RULES: &str = r"
<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www/site
    <Location />
        Order deny,allow
        Deny from all
        Allow from 192.0.2.1
    </Location>
</VirtualHost>
";

#[test]
fn a_site_that_order_and_deny_close_gets_https_and_stays_closed() {
    with_apache(|scene| {
        scene.stock.add_site("web", APACHE_OLD_ACCESS_RULES);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(https(scene, NAME, "/").status, 403);
        assert_eq!(scene.stock.get(NAME, "/").status, 403);
    });
}
