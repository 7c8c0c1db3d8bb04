use super::scene::{Scene, Shape};
use super::stock::{Server, with_stock};

/// These need no more than the stock modules and mod_proxy, and are tried with and without mod_rewrite.
const BASIC: [Shape; 13] = [
    (
        "static",
        200,
        "<VirtualHost *:80>\n\tServerName NAME\n\tDocumentRoot /var/www/site\n</VirtualHost>\n",
    ),
    (
        "lower case, no last break",
        200,
        "<virtualhost *:80>\nservername http://NAME:80\ndocumentroot \"/var/www/site\"\n</virtualhost>",
    ),
    (
        "CRLF and Latin-1",
        200,
        "# caf\u{e9}\r\n<VirtualHost *:80>\r\n  ServerName NAME\r\n  DocumentRoot \\\r\n   /var/www/site\r\n</VirtualHost>\r\n",
    ),
    (
        "alias",
        200,
        "<VirtualHost *:80>\n ServerName PARENT\n ServerAlias a.test NAME\n DocumentRoot /var/www/site\n</VirtualHost>\n",
    ),
    (
        "wildcard",
        200,
        "<VirtualHost *:80>\n ServerName PARENT\n ServerAlias *.PARENT\n DocumentRoot /var/www/site\n</VirtualHost>\n",
    ),
    (
        "variables and conditions",
        200,
        "Define site NAME\n<IfModule !absent_module>\n<VirtualHost _default_:80>\n ServerName ${site}\n DocumentRoot /var/www/site\n</VirtualHost>\n</IfModule>\n<IfDefine OFF>\n<VirtualHost *:80>\n ServerName NAME\n</VirtualHost>\n</IfDefine>\n",
    ),
    (
        "redirect elsewhere",
        301,
        "<VirtualHost *:80>\n ServerName NAME\n Redirect permanent / https://other.test/\n</VirtualHost>\n",
    ),
    (
        "redirect to itself",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/site\n Redirect / https://NAME/\n</VirtualHost>\n",
    ),
    (
        "redirect by expression",
        302,
        "<VirtualHost *:80>\n ServerName NAME\n RedirectMatch ^/(.*)$ http://other.test/$1\n</VirtualHost>\n",
    ),
    (
        "basic auth",
        401,
        "<VirtualHost *:80>\n ServerName NAME\n <Location />\n  AuthType Basic\n  AuthName closed\n  AuthUserFile /run/users\n  Require valid-user\n </Location>\n</VirtualHost>\n",
    ),
    (
        "hidden files denied",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/site\n <LocationMatch \"/\\.\">\n  Require all denied\n </LocationMatch>\n</VirtualHost>\n",
    ),
    (
        "proxy",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n ProxyPass / http://127.0.0.1:8081/\n ProxyPassReverse / http://127.0.0.1:8081/\n</VirtualHost>\n",
    ),
    (
        "proxy in a location",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n <Location />\n  ProxyPass http://127.0.0.1:8081/\n </Location>\n</VirtualHost>\n",
    ),
];

const WITH_REWRITE_AND_TLS: [Shape; 8] = [
    (
        ".htaccess",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/app\n <Directory /var/www/app>\n  AllowOverride All\n </Directory>\n</VirtualHost>\n",
    ),
    (
        "rewrite to itself",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/site\n RewriteEngine on\n RewriteCond %{SERVER_NAME} =NAME\n RewriteRule ^ https://%{SERVER_NAME}%{REQUEST_URI} [END,NE,R=permanent]\n</VirtualHost>\n",
    ),
    (
        "rewrite unless TLS",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/site\n RewriteEngine On\n RewriteCond %{HTTPS} off\n RewriteRule (.*) https://%{HTTP_HOST}$1 [R,L]\n</VirtualHost>\n",
    ),
    (
        "rules that are off",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n DocumentRoot /var/www/site\n RewriteRule ^ - [F]\n</VirtualHost>\n",
    ),
    (
        "a chain file",
        200,
        "<VirtualHost *:80>\n ServerName NAME\n Redirect / https://NAME/\n</VirtualHost>\n<IfModule mod_ssl.c>\n<VirtualHost *:443>\n ServerName NAME\n DocumentRoot /var/www/site\n SSLEngine on\n SSLCertificateFile OLD.pem\n SSLCertificateKeyFile OLD.key\n SSLCertificateChainFile OLD.pem\n</VirtualHost>\n</IfModule>\n",
    ),
    (
        "TLS only",
        200,
        "<VirtualHost *:443>\n ServerName NAME\n DocumentRoot /var/www/site\n SSLEngine on\n SSLCertificateFile OLD.pem\n SSLCertificateKeyFile OLD.key\n</VirtualHost>\n",
    ),
    (
        "TLS for several names",
        200,
        "<VirtualHost *:443>\n ServerName NAME\n ServerAlias PARENT\n DocumentRoot /var/www/site\n SSLEngine on\n SSLCertificateFile OLD.pem\n SSLCertificateKeyFile OLD.key\n</VirtualHost>\n",
    ),
    (
        "TLS for a wildcard",
        200,
        "<VirtualHost *:443>\n ServerName PARENT\n ServerAlias *.PARENT\n DocumentRoot /var/www/site\n SSLEngine on\n SSLCertificateFile OLD.pem\n SSLCertificateKeyFile OLD.key\n</VirtualHost>\n",
    ),
];

fn check(modules: &[&str], shapes: &[Shape]) {
    with_stock(Server::Apache, |stock| {
        stock.enable_modules(modules);
        if modules.contains(&"ssl") {
            let pair = "SSLCertificateFile /run/other.pem\nSSLCertificateKeyFile /run/other.key";
            stock.add_site(
                "001-tls",
                format!("<VirtualHost *:443>\nSSLEngine on\n{pair}\n</VirtualHost>\n"),
            );
        }
        let scene = Scene::new(stock);
        scene.check_shapes(shapes);
    });
}

#[test]
fn sites_get_https_with_the_stock_modules() {
    check(&["proxy", "proxy_http"], &BASIC);
}

#[test]
fn sites_get_https_with_mod_rewrite() {
    check(
        &["proxy", "proxy_http", "rewrite", "ssl", "socache_shmcb"],
        &BASIC,
    );
}

#[test]
fn sites_that_rewrite_or_have_tls_get_our_certificate() {
    check(&["rewrite", "ssl", "socache_shmcb"], &WITH_REWRITE_AND_TLS);
}
