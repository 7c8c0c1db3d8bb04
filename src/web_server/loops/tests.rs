use std::fs;

use crate::config::WebServer;
use crate::model::Identifier;
use crate::web_server::tree::Overlay;
use crate::web_server::{apache, nginx};

/// Each line is a site. In one for Apache, ` | ` stands for a line break.
const NGINX_LOOPS: &str = r#"
return 301 https://$host$request_uri;
return 301 https://${server_name}:443$request_uri;
return 301 https://$host;
return https://$host/;
rewrite ^ https://a.test$request_uri? permanent;
rewrite ^/(.*)$ https://$http_host/$1 permanent;
rewrite ^/(login|admin)(.*) https://a.test/$1$2 permanent;
location / { return 301 https://a.test/app/; }
location /app { return 301 https://a.test/app; } location / { }
location ~ ^/admin { return 301 https://$host$uri$is_args$args; }
if ($host = a.test) { return 301 https://a.test$request_uri; }
if ( $host ~* "^(www\.)?A" ) { return 301 https://$host/; }
if ($http_x_forwarded_proto != https) { return 301 https://$host$request_uri; }
if ($request_uri ~ ^/admin) { return 301 https://$host$request_uri; }"#;

const NGINX_OTHERS: &str = r"
return 301 https://a.test.example$request_uri;
return 301 https://$host:8443$request_uri;
return 301 https://$host:4430$request_uri;
rewrite ^/priv/(.*)$ https://a.test/new/$1 permanent;
rewrite ^/app/ /index.html last; return 301 https://a.test/app/;
location / { return 301 https://a.test/app/; } location /app/ { }
location = / { return 301 https://$host/app/; }
location ~ ^/old { return 301 https://$host$request_uri.html; }
if ($host = www.a.test) { return 301 https://a.test$request_uri; }
if ($host != $server_name) { return 301 https://$server_name$request_uri; }
if ($scheme = http) { return 301 https://$host$request_uri; }
if ($request_uri ~ ^/priv/(.*)) { return 301 https://$host/new/$1; }";

const APACHE_LOOPS: &str = r#"
Redirect / https://a.test/
Redirect permanent / https://a.test
Redirect /app https://a.test/app
RewriteCond %{HTTPS} off | RewriteRule ^ https://a.test/ | Redirect / https://a.test
RedirectMatch 301 ^/(?!(a|b)/)(.*) https://a.test/$2
RedirectMatch "^(?!/\.well-known/acme-challenge/)/(.*)" "https://a.test$1"
<Location /> | Redirect permanent https://a.test/new | </Location>
<If "%{HTTP_HOST} == 'a.test'"> | Redirect / https://a.test/ | </If>
<Directory /srv> | RewriteRule (.*) https://%{HTTP_HOST}/$1 [R] | </Directory>
RewriteRule ^ https://a.test [R]
RewriteRule !^/health https://%{SERVER_NAME}%{REQUEST_URI} [R]
RewriteCond %{HTTP_HOST} ^a\.test$ | RewriteRule ^ https://a.test%{REQUEST_URI}
RewriteCond %{HTTPS} off [OR] | RewriteCond %{SERVER_NAME} =a.test | RewriteRule ^ https://a.test/
RewriteCond %{REQUEST_URI} !^/health | RewriteRule ^/?(.*) https://%{HTTP_HOST}/$1
RewriteCond %{HTTP:X-Forwarded-Proto} !https | RewriteRule (.*) https://%{HTTP_HOST}$1"#;

const APACHE_OTHERS: &str = r"
Redirect / https://a.test:8443/
Redirect /old https://a.test/older
ProxyPass /app/ http://127.0.0.1:8081/ | Redirect / https://a.test/app/
RedirectMatch 301 \.php$ https://a.test/
RedirectMatch 301 (?i)/promo https://a.test/sale
RedirectMatch 301 ^/blog/(?!wp-admin)(.*) https://a.test/news/$1
RedirectMatch ^/(?!login) https://a.test/login
<Location /old> | Redirect permanent https://a.test/new | </Location>
<Directory /srv/old> | RewriteRule (.*) https://a.test/$1 [R] | </Directory>
RewriteRule ^/?(.*)/page$ https://a.test/$1 [R,L]
RewriteRule !^/login https://a.test/login [R,L]
RewriteRule ^/login - [L] | RewriteRule ^ https://a.test/login [R,L]
RewriteCond %{HTTP_COOKIE} !sid | RewriteRule ^ https://%{HTTP_HOST}/login [R,L]
RewriteCond %{QUERY_STRING} author= | RewriteRule ^ https://a.test%{REQUEST_URI}? [R,L]
RewriteCond %{HTTPS} off [OR] | RewriteCond %{HTTP_HOST} ^www | RewriteRule (.*) https://a.test$1
UseCanonicalName On | RewriteCond %{HTTP_HOST} !^a | RewriteRule ^ https://%{SERVER_NAME}";

fn has_loop(server: WebServer, lines: &str) -> bool {
    let names: [Identifier; 2] = ["a.test", "www.a.test"].map(|name| name.parse().unwrap());
    if server == WebServer::Apache {
        let lines = lines.replace(" | ", "\n");
        let text = format!(
            "<VirtualHost *:80>\nServerName a.test\nDocumentRoot /srv\n{lines}\n</VirtualHost>\n"
        );
        let nodes = apache::parse(&text, 0).unwrap();
        return !apache::self_redirects(&nodes[0], &names).is_empty();
    }

    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("main");
    let text = format!("http {{ server {{ server_name a.test www.a.test; {lines} }} }}");
    fs::write(&main, text).unwrap();
    let layout = nginx::read(&main, &Overlay::new()).unwrap();
    !nginx::self_redirects(&layout.sites[0], &names).is_empty()
}

#[test]
fn a_redirect_that_comes_back_to_itself_is_a_loop() {
    for (server, sites) in [
        (WebServer::Nginx, NGINX_LOOPS),
        (WebServer::Apache, APACHE_LOOPS),
    ] {
        for site in sites.trim().lines() {
            assert!(has_loop(server, site), "{site}");
        }
    }
}

#[test]
fn any_other_redirect_is_kept() {
    for (server, sites) in [
        (WebServer::Nginx, NGINX_OTHERS),
        (WebServer::Apache, APACHE_OTHERS),
    ] {
        for site in sites.trim().lines() {
            assert!(!has_loop(server, site), "{site}");
        }
    }
}
