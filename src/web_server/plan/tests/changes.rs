//! Certificates that gain names, share a site, or leave it.

use super::{A, APACHE_TLS_ONLY, BOTH, Host, TLS_ONLY, WWW};
use crate::config::WebServer;

const RSA: &str = "key_type = 'rsa-2048'";
const LOAD_REWRITE: &str = "LoadModule rewrite_module mod_rewrite.so\n";

const NGINX_PLAIN: &str = r"
http {
    server {
        listen 80;
        server_name a.test www.a.test;
        root /srv;
    }
}
";
const APACHE_PLAIN: &str = r"
LoadModule ssl_module mod_ssl.so
Listen 80
Listen 443
<VirtualHost *:80>
    ServerName a.test
    ServerAlias www.a.test
    DocumentRoot /srv
</VirtualHost>
";
const PLAIN: [(WebServer, &str); 2] = [
    (WebServer::Nginx, NGINX_PLAIN),
    (WebServer::Apache, APACHE_PLAIN),
];

#[test]
fn a_deleted_certificates_name_gets_the_operators_certificate_back() {
    for (server, text) in TLS_ONLY {
        let mut host = Host::new(server, text);
        host.add("one", A);
        host.add("two", WWW);

        host.delete("one");

        assert_eq!(host.certificates_of("a.test"), ["/old.pem"]);
        assert_eq!(host.certificates_of("www.a.test"), ["two"]);
        host.delete("two");
        assert_eq!(host.text(), text);
    }
}

#[test]
fn twins_gain_a_name_one_after_the_other() {
    for (server, text) in PLAIN.into_iter().chain(TLS_ONLY) {
        let mut host = Host::new(server, text);
        host.add("ec", A);
        host.add("rsa", &format!("{A}\n{RSA}"));

        host.add("rsa", &format!("{BOTH}\n{RSA}"));

        assert_eq!(host.certificates_of("a.test"), ["ec", "rsa"]);
        assert_eq!(host.certificates_of("www.a.test"), ["rsa"]);

        host.add("ec", BOTH);

        assert_eq!(host.certificates_of("www.a.test"), ["ec", "rsa"]);
        host.delete("ec");
        assert_eq!(host.certificates_of("www.a.test"), ["rsa"]);
        host.delete("rsa");
        assert_eq!(host.text(), text);
    }
}

#[test]
fn a_twin_that_loses_a_name_is_no_longer_served_for_it() {
    let mut host = Host::new(WebServer::Nginx, NGINX_PLAIN);
    host.add("ec", BOTH);
    host.add("rsa", &format!("{BOTH}\n{RSA}"));

    host.add("ec", A);

    assert_eq!(host.certificates_of("a.test"), ["ec", "rsa"]);
    assert_eq!(host.certificates_of("www.a.test"), ["rsa"]);
}

#[test]
fn a_certificate_has_only_one_twin() {
    let mut host = Host::new(WebServer::Nginx, NGINX_PLAIN);
    host.add("rsa", &format!("{BOTH}\n{RSA}"));
    host.add("one", A);
    host.declare("two", WWW);

    let refusal = host.attach("two").unwrap_err();

    assert!(refusal.what.contains("the certificate one"), "{refusal}");
}

#[test]
fn our_block_for_port_80_follows_a_new_name() {
    for (server, text) in TLS_ONLY {
        let mut host = Host::new(server, text);
        host.add("web", &format!("{A}\nredirect = true"));

        host.add("web", &format!("{BOTH}\nredirect = true"));

        let layout = host.draft().layout;
        let servings = layout.named(&"www.a.test".parse().unwrap()).unwrap();
        let ports = servings
            .iter()
            .map(|serving| serving.group.listen.address.port);
        assert_eq!(Vec::from_iter(ports), [80, 443]);
        assert!(host.is_healthy("web"));
    }
}

#[test]
fn the_route_in_a_default_site_that_was_split_stays() {
    let mut host = Host::new(WebServer::Apache, &format!("Listen 80{APACHE_TLS_ONLY}"));
    host.declare("web", A);
    host.attach("web").unwrap();
    let text = host.text();

    host.attach("web").unwrap();

    assert_eq!(host.text(), text);
}

#[test]
fn lines_whose_module_is_gone_are_written_anew() {
    let mut host = Host::new(WebServer::Apache, &format!("{LOAD_REWRITE}{APACHE_PLAIN}"));
    host.add("web", &format!("{BOTH}\nredirect = true"));
    assert!(host.text().contains("RewriteRule"));
    host.edit(LOAD_REWRITE, "");
    assert!(!host.is_healthy("web"));

    host.attach("web").unwrap();

    assert!(!host.text().contains("Rewrite"), "{}", host.text());
    assert!(host.is_healthy("web"));
}

#[test]
fn detach_warns_of_a_redirect_that_now_leads_nowhere() {
    let redirects = [
        (
            "root /srv;",
            "return 301 https://$host$request_uri;",
            "main:6",
        ),
        ("DocumentRoot /srv", "Redirect / https://a.test/", "main:8"),
    ];
    for ((server, text), (line, redirect, place)) in PLAIN.into_iter().zip(redirects) {
        let mut host = Host::new(server, text);
        host.add("web", &format!("{BOTH}\nredirect = true"));
        assert!(host.delete("web").is_empty());
        host.edit(line, redirect);
        host.add("web", BOTH);

        let warnings = host.delete("web");

        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].what.contains(place), "{}", warnings[0]);
    }
}
