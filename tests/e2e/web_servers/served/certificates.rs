//! Sites that already have certificates: their key types, and every block that names them.

use super::steps::{NAME, add_either_site, add_web, enable_tls, handshake, https, with_nginx};
use crate::harness::{Certificate, Process, command};
use crate::web_servers::scene::{Scene, write_pair};

with_both!(
    a_site_with_only_rsa_suites_gets_an_rsa_key,
    an_rsa_and_an_ecdsa_certificate_are_replaced_one_by_one,
);

const RSA: &str = "rsa_pss_rsae_sha256";
const ECDSA: &str = "ecdsa_secp256r1_sha256";

const NGINX_RSA_ONLY: &str = r"
server {
    listen 80;
    listen 443 ssl;
    server_name example.test;
    root /var/www/site;
    ssl_certificate /run/rsa.pem;
    ssl_certificate_key /run/rsa.key;
    ssl_protocols TLSv1.2;
    ssl_ciphers ECDHE-RSA-AES128-GCM-SHA256;
}
";
const APACHE_RSA_ONLY: &str = r"
<VirtualHost *:443>
    ServerName example.test
    DocumentRoot /var/www/site
    SSLEngine on
    SSLCertificateFile /run/rsa.pem
    SSLCertificateKeyFile /run/rsa.key
    SSLProtocol TLSv1.2
    SSLCipherSuite ECDHE-RSA-AES128-GCM-SHA256
</VirtualHost>
";

fn a_site_with_only_rsa_suites_gets_an_rsa_key(scene: &Scene<'_>) {
    write_rsa_pair();
    enable_tls(scene.stock);
    add_either_site(scene.stock, NGINX_RSA_ONLY, APACHE_RSA_ONLY);
    scene.stock.start();

    add_web(scene, &[]);

    assert_eq!(https(scene, NAME, "/").text(), "site");
    let declaration = scene.host.read("conf.d/web.toml");
    assert!(declaration.contains("rsa-2048"), "{declaration}");
}

const NGINX_TWO_PAIRS: &str = r"
server {
    listen 80;
    listen 443 ssl;
    server_name example.test;
    root /var/www/site;
    ssl_certificate /run/rsa.pem;
    ssl_certificate_key /run/rsa.key;
    ssl_certificate /run/old.pem;
    ssl_certificate_key /run/old.key;
}
";
const APACHE_TWO_PAIRS: &str = r"
<VirtualHost *:443>
    ServerName example.test
    DocumentRoot /var/www/site
    SSLEngine on
    SSLCertificateFile /run/rsa.pem
    SSLCertificateKeyFile /run/rsa.key
    SSLCertificateFile /run/old.pem
    SSLCertificateKeyFile /run/old.key
</VirtualHost>
";

fn an_rsa_and_an_ecdsa_certificate_are_replaced_one_by_one(scene: &Scene<'_>) {
    write_rsa_pair();
    write_pair("/run/old", &[NAME]);
    enable_tls(scene.stock);
    add_either_site(scene.stock, NGINX_TWO_PAIRS, APACHE_TWO_PAIRS);
    scene.stock.start();

    add_web(scene, &["--key-type", "ecdsa-p256"]);

    assert_eq!(served_for(ECDSA), scene.host.leaf("web"));
    assert_eq!(served_for(RSA), Certificate::read("/run/rsa.pem"));

    scene
        .add("web-rsa", &[NAME, "--key-type", "rsa-2048"])
        .expect_success();

    assert_eq!(served_for(ECDSA), scene.host.leaf("web"));
    assert_eq!(served_for(RSA), scene.host.leaf("web-rsa"));
}

const QUIC: &str = r"
server {
    listen 443 quic;
    server_name example.test;
    root /var/www/site;
    ssl_certificate /run/old.pem;
    ssl_certificate_key /run/old.key;
}
";

/// Debian 12's nginx has no QUIC, so this reads the edit instead of asking the server.
#[test]
fn a_separate_quic_block_is_repointed() {
    with_nginx(|scene| {
        write_pair("/run/old", &[NAME]);
        scene.add_plain_site("web", NAME);
        scene.stock.start();
        add_web(scene, &[]);
        scene.stock.add_site("quic", QUIC);

        let diff = scene
            .host
            .run(&["attach", "--dry-run"])
            .expect_success()
            .stdout;

        let (_, edit) = diff.split_once("quic.conf").expect("no edit of quic.conf");
        for file in ["fullchain.pem", "privkey.pem"] {
            let path = format!("/certs/web/current/{file}");
            let adds_path = |line: &str| line.starts_with('+') && line.contains(&path);
            assert!(edit.lines().any(adds_path), "{diff}");
        }
    });
}

/// Writes `/run/rsa.pem` and `/run/rsa.key`.
fn write_rsa_pair() {
    Process::run(
        command("openssl")
            .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes"])
            .args(["-subj", "/CN=example.test"])
            .args(["-addext", "subjectAltName=DNS:example.test"])
            .args(["-addext", "basicConstraints=CA:FALSE"])
            .args(["-out", "/run/rsa.pem", "-keyout", "/run/rsa.key"]),
    )
    .expect_success();
}

/// The leaf that a client gets if it knows only this signature algorithm.
#[track_caller]
fn served_for(algorithm: &str) -> Certificate {
    let output = handshake(NAME, &["-sigalgs", algorithm]).expect_success();
    Certificate::from_pem(&output.stdout)
}
