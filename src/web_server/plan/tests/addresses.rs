//! A site gets TLS on no host at which it was not served.

use super::{A, Host};
use crate::config::WebServer;
use crate::web_server::needs::guard;

const NGINX: &str = r"
http {
    server {
        listen 443 ssl;
        server_name b.test;
    }
    server {
        listen 203.0.113.5:80;
        server_name a.test;
    }
}
";
const APACHE: &str = r"
LoadModule ssl_module mod_ssl.so
Listen 80
Listen 443
<VirtualHost *:443>
    ServerName b.test
    SSLEngine on
</VirtualHost>
<VirtualHost 203.0.113.5:80>
    ServerName a.test
</VirtualHost>
";
const GUARD: &str = r#""^(203\.0\.113\.5)$""#;

fn apache_with_one_listen() -> String {
    let text = APACHE.replace("203.0.113.5:80", "*:80");
    text.replace("Listen 80", "Listen 203.0.113.5:80")
}

#[test]
fn a_site_that_joins_a_wider_address_is_guarded() {
    for (server, text) in [
        (WebServer::Nginx, NGINX.to_owned()),
        (WebServer::Apache, APACHE.to_owned()),
        (WebServer::Apache, apache_with_one_listen()),
    ] {
        let mut host = Host::new(server, &text);

        host.add("web", A);

        assert!(host.text().contains(GUARD), "{}", host.text());
        assert!(!host.text().contains("203.0.113.5:443"));

        let draft = host.draft();
        let (chosen, _) = host.wanted(&draft, "web");
        let needs = chosen[0].needs(&draft.layout).unwrap();
        let (name, serving) = &needs.secured[0];
        let reach = guard::reach(&draft.layout, &needs, name, serving);
        assert_eq!(reach.as_deref(), Some("203.0.113.5"));

        host.delete("web");
        assert_eq!(host.text(), text);
    }
}

#[test]
fn a_site_whose_tls_is_no_wider_has_no_guard() {
    for (server, text) in [(WebServer::Nginx, NGINX), (WebServer::Apache, APACHE)] {
        let on_all = text.replace("203.0.113.5:80", "*:80");
        let on_one = text
            .replace("listen 443", "listen *:443")
            .replace("*:443", "203.0.113.5:443");

        for text in [on_all, on_one] {
            let mut host = Host::new(server, &text);
            host.add("web", A);
            let edited = host.text().to_lowercase();
            assert!(!edited.contains("server_addr"), "{edited}");
        }
    }
}

#[test]
fn a_site_that_cannot_be_guarded_is_refused() {
    let by_name = NGINX.replace("203.0.113.5", "intranet.test");
    let apart = apache_with_one_listen().replace("Listen 443", "Listen 203.0.113.6:443");

    for (server, text) in [(WebServer::Nginx, by_name), (WebServer::Apache, apart)] {
        let mut host = Host::new(server, &text);
        host.declare("web", A);

        let refusal = host.attach("web").unwrap_err();

        assert!(refusal.what.contains("is served only at"), "{refusal}");
    }
}
