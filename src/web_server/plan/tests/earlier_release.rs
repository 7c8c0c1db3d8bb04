//! Lines as an earlier release wrote them. Its copies have no stamp.

use super::{A, BOTH, Host};
use crate::config::WebServer;
use crate::web_server::draft::line_id;
use crate::web_server::marks;

/// The copy has taken the name on both ports, and has the redirect.
const NGINX_SPLIT: &str = r#"
http {
    server {
        # certkeeper begin: web challenge
        if (-f "/state/webroot$uri") { rewrite ^ /.certkeeper$uri last; }
        location ^~ /.certkeeper/ { internal; alias "/state/webroot/"; }
        # certkeeper end
        listen 80;
        listen 443 ssl;
        # certkeeper begin: web tls
        # certkeeper was:         server_name a.test www.a.test;
        server_name www.a.test;
        # certkeeper end
        ssl_certificate /old.pem;
        ssl_certificate_key /old.key;
        root /srv;
    }
    # certkeeper begin: web tls
    server {
        set $certkeeper_origin $scheme://$host;
        if ($certkeeper_origin ~ "^http://(a\.test)$") { return 301 https://$host$request_uri; }
        listen 80;
        listen 443 ssl;
        server_name a.test;
        ssl_certificate "/state/certs/web/current/fullchain.pem";
        ssl_certificate_key "/state/certs/web/current/privkey.pem";
        if (-f "/state/webroot$uri") { rewrite ^ /.certkeeper$uri last; }
        location ^~ /.certkeeper/ { internal; alias "/state/webroot/"; }
        root /srv;
    }
    # certkeeper end
}
"#;
const NGINX_ORIGINAL: &str = r"
http {
    server {
        listen 80;
        listen 443 ssl;
        server_name a.test www.a.test;
        ssl_certificate /old.pem;
        ssl_certificate_key /old.key;
        root /srv;
    }
}
";

/// The copy is at the end of the main file.
const APACHE_COPY: &str = r#"
LoadModule ssl_module mod_ssl.so
Listen 80
Listen 443
<VirtualHost *:80>
    # certkeeper begin: web challenge
    Alias /.well-known/acme-challenge/ "/state/webroot/.well-known/acme-challenge/"
    # certkeeper end
    # certkeeper begin: web redirect
    <If "%{REQUEST_SCHEME} == 'http' && %{SERVER_NAME} =~ /^(a\.test)$/i">
        Redirect permanent "https://%{SERVER_NAME}%{REQUEST_URI}"
        SetEnvIf Request_URI ^ no-proxy
    </If>
    # certkeeper end
    ServerName a.test
    DocumentRoot /srv
</VirtualHost>
Timeout 60
# certkeeper begin: web tls
<VirtualHost *:443>
    ServerName a.test
    SSLEngine on
    SSLCertificateFile "/state/certs/web/current/fullchain.pem"
    SSLCertificateKeyFile "/state/certs/web/current/privkey.pem"
    DocumentRoot /srv
</VirtualHost>
# certkeeper end
"#;
const APACHE_ORIGINAL: &str = r"
LoadModule ssl_module mod_ssl.so
Listen 80
Listen 443
<VirtualHost *:80>
    ServerName a.test
    DocumentRoot /srv
</VirtualHost>
Timeout 60
";

fn attached(server: WebServer, text: &str) -> Host {
    let mut host = Host::new(server, text);
    for region in marks::find(text) {
        host.journal.lines.extend(region.lines(text).map(line_id));
    }
    host.declare("web", A);
    host
}

#[test]
fn they_are_healthy_and_can_be_detached() {
    for (server, text, original) in [
        (WebServer::Nginx, NGINX_SPLIT, NGINX_ORIGINAL),
        (WebServer::Apache, APACHE_COPY, APACHE_ORIGINAL),
    ] {
        let mut host = attached(server, text);
        assert!(host.is_healthy("web"));
        host.delete("web");
        assert_eq!(host.text(), original);

        let mut host = attached(server, text);
        host.add("web", &format!("{A}\nredirect = true"));
        assert!(host.is_healthy("web"));
        host.delete("web");
        assert_eq!(host.text(), original);
    }
}

#[test]
fn attach_leaves_a_split_as_it_is() {
    let mut host = attached(WebServer::Nginx, NGINX_SPLIT);

    host.add("web", A);

    assert_eq!(host.text(), NGINX_SPLIT);
}

#[test]
fn a_split_keeps_its_redirect_and_the_operators_line_with_a_new_name() {
    let mut host = attached(WebServer::Nginx, NGINX_SPLIT);
    host.edit("root /srv;", "root /srv;\n        deny all;");

    host.add("web", BOTH);

    for text in served_texts(&host) {
        assert!(text.contains("\n        deny all;"), "{text}");
        assert!(text.contains("return 301"), "{text}");
    }
    assert_eq!(host.certificates_of("www.a.test"), ["web"]);
}

#[test]
fn a_late_copy_keeps_its_redirect_and_the_operators_line_with_a_new_name() {
    let mut host = attached(WebServer::Apache, APACHE_COPY);
    host.edit("SSLEngine on", "SSLEngine on\n    Options None");
    host.edit(
        "</VirtualHost>\nTimeout",
        "ServerAlias www.a.test\n</VirtualHost>\nTimeout",
    );

    host.add("web", BOTH);

    let [plain, tls] = served_texts(&host);
    assert!(plain.contains("https://a.test/"), "{plain}");
    assert!(plain.contains("https://www.a.test/"), "{plain}");
    assert!(tls.contains("\n    Options None"), "{tls}");
    assert!(host.is_healthy("web"));
}

/// The blocks that serve `a.test` on port 80 and on port 443.
fn served_texts(host: &Host) -> [String; 2] {
    let layout = host.draft().layout;
    let servings = layout.named(&"a.test".parse().unwrap()).unwrap();
    [0, 1].map(|index| {
        let block = &layout.sites[servings[index].site].node;
        layout.files.text_of(block).to_owned()
    })
}
