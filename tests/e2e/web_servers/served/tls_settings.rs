//! The protocols and ciphers of a site that gets TLS for the first time.

use super::steps::{NAME, add_either_site, add_web, enable_tls, handshake, https, replace};
use crate::harness::{Certificate, served};
use crate::web_servers::scene::{Scene, write_pair};
use crate::web_servers::stock::Server;

with_both!(
    a_first_tls_site_speaks_http2,
    a_first_tls_site_takes_only_tls_1_2_and_1_3,
    a_first_tls_site_takes_no_cbc_suite,
    the_protocols_that_the_operator_set_are_kept,
    the_ciphers_that_the_operator_set_are_kept,
    a_neighbour_with_tls_keeps_its_settings,
);

const HTTP2: &[&str] = &["-alpn", "h2,http/1.1"];
const TLS_1_1: &[&str] = &["-tls1_1", "-cipher", "ALL:@SECLEVEL=0"];
const TLS_1_2: &[&str] = &["-tls1_2"];
const TLS_1_3: &[&str] = &["-tls1_3"];
const GCM: &[&str] = &["-tls1_2", "-cipher", "AESGCM"];
const CBC: &[&str] = &[
    "-tls1_2",
    "-cipher",
    "ALL:!AESGCM:!CHACHA20:!AESCCM:!ARIAGCM",
];

fn give_https_to_a_plain_site(scene: &Scene<'_>) {
    scene.add_plain_site("web", NAME);
    scene.stock.start();
    add_web(scene, &[]);
}

fn a_first_tls_site_speaks_http2(scene: &Scene<'_>) {
    give_https_to_a_plain_site(scene);

    handshake(NAME, HTTP2).expect_text("ALPN protocol: h2");
}

fn a_first_tls_site_takes_only_tls_1_2_and_1_3(scene: &Scene<'_>) {
    give_https_to_a_plain_site(scene);

    handshake(NAME, TLS_1_3).expect_success();
    handshake(NAME, TLS_1_2).expect_success();
    // Debian's OpenSSL fails this handshake even where TLS 1.1 is on, but with another alert.
    handshake(NAME, TLS_1_1).expect_text("alert protocol version");
}

fn a_first_tls_site_takes_no_cbc_suite(scene: &Scene<'_>) {
    give_https_to_a_plain_site(scene);

    handshake(NAME, GCM).expect_success();
    handshake(NAME, CBC).expect_text("alert handshake failure");
}

fn the_protocols_that_the_operator_set_are_kept(scene: &Scene<'_>) {
    enable_tls(scene.stock);
    match scene.stock.server {
        Server::Nginx => replace(
            &scene.stock.path("nginx.conf"),
            "ssl_protocols TLSv1 TLSv1.1 TLSv1.2 TLSv1.3;",
            "ssl_protocols TLSv1.3;",
        ),
        Server::Apache => replace(
            &scene.stock.path("mods-available/ssl.conf"),
            "SSLProtocol all -SSLv3",
            "SSLProtocol TLSv1.3",
        ),
    }

    give_https_to_a_plain_site(scene);

    handshake(NAME, TLS_1_3).expect_success();
    handshake(NAME, TLS_1_2).expect_text("alert protocol version");
}

fn the_ciphers_that_the_operator_set_are_kept(scene: &Scene<'_>) {
    let (file, line) = match scene.stock.server {
        Server::Nginx => ("conf.d/tls.conf", "ssl_ciphers ECDHE-ECDSA-AES128-SHA;\n"),
        Server::Apache => (
            "conf-enabled/tls.conf",
            "SSLCipherSuite ECDHE-ECDSA-AES128-SHA\n",
        ),
    };
    enable_tls(scene.stock);
    scene.stock.write(file, line);

    give_https_to_a_plain_site(scene);

    handshake(NAME, CBC).expect_success();
    handshake(NAME, GCM).expect_text("alert handshake failure");
}

const NGINX_NEIGHBOUR: &str = r"
server {
    listen 443 ssl;
    server_name other.test;
    ssl_certificate /run/other.pem;
    ssl_certificate_key /run/other.key;
}
";
const APACHE_NEIGHBOUR: &str = r"
<VirtualHost *:443>
    ServerName other.test
    SSLEngine on
    SSLCertificateFile /run/other.pem
    SSLCertificateKeyFile /run/other.key
</VirtualHost>
";

fn a_neighbour_with_tls_keeps_its_settings(scene: &Scene<'_>) {
    write_pair("/run/other", &["other.test"]);
    enable_tls(scene.stock);
    add_either_site(scene.stock, NGINX_NEIGHBOUR, APACHE_NEIGHBOUR);
    // This file sorts first, so its site could become the default, whose settings others share.
    scene.add_plain_site("example", NAME);
    scene.stock.start();

    add_web(scene, &[]);

    assert_eq!(https(scene, NAME, "/").text(), "site");
    let certificate = Certificate::read("/run/other.pem");
    for name in ["other.test", "unknown.test"] {
        assert_eq!(served(443, name).unwrap(), certificate);
        handshake(name, CBC).expect_success();
        handshake(name, HTTP2).expect_text("ALPN protocol: http/1.1");
    }
}
