use super::scene::{Scene, Shape};
use super::stock::{Server, with_stock};

const PLAIN: [Shape; 15] = [
    (
        "static",
        200,
        "server {\n    listen 80;\n    listen [::]:80;\n    server_name NAME;\n    root /var/www/site;\n}\n",
    ),
    (
        "one line, no last break",
        200,
        "server{listen 80;server_name NAME;root /var/www/site;}",
    ),
    (
        "CRLF and Latin-1",
        200,
        "# caf\u{e9}\r\nserver {\r\n\tlisten 80;\r\n\tserver_name NAME;\r\n\troot /var/www/site;\r\n}\r\n",
    ),
    (
        "no listen",
        200,
        "server {\n  server_name NAME;\n  root /var/www/site;\n}\n",
    ),
    (
        "quotes and comments",
        200,
        "server # {\n{ # }\n listen '80'; # server_name x;\n server_name \"NAME\";\n return 200 \"a;}\";\n}\n",
    ),
    (
        "proxy",
        200,
        "server {\n listen 80;\n server_name NAME;\n location / {\n  proxy_pass http://127.0.0.1:8081;\n }\n}\n",
    ),
    (
        "hidden files denied",
        200,
        "server {\n listen 80;\n server_name NAME;\n root /var/www/site;\n location ~ /\\. { deny all; }\n}\n",
    ),
    (
        "front controller",
        200,
        "server {\n listen 80;\n server_name NAME;\n root /var/www/app;\n rewrite ^ /index.html last;\n}\n",
    ),
    (
        "basic auth",
        401,
        "server {\n listen 80;\n server_name NAME;\n auth_basic closed;\n auth_basic_user_file /run/users;\n}\n",
    ),
    (
        "closed",
        403,
        "server {\n listen 80;\n server_name NAME;\n deny all;\n location ^~ /.well-known/acme-challenge/ { return 404; }\n}\n",
    ),
    (
        "redirect elsewhere",
        301,
        "server {\n listen 80;\n server_name NAME;\n return 301 https://other.test$request_uri;\n}\n",
    ),
    (
        "redirect to itself",
        200,
        "server {\n listen 80;\n server_name NAME;\n root /var/www/site;\n return 301 https://$host$request_uri;\n}\n",
    ),
    (
        "several names",
        200,
        "server {\n listen 80;\n server_name PARENT\n   NAME;\n root /var/www/site;\n}\n",
    ),
    (
        "wildcard",
        200,
        "server {\n listen 80;\n server_name .PARENT;\n root /var/www/site;\n}\n",
    ),
    (
        "expression",
        200,
        "server {\n listen 80;\n server_name \"~^www\\.(?<site>s\\d{1,2})\\.test$\";\n return 200 $host;\n}\n",
    ),
];

const WITH_TLS: [Shape; 8] = [
    (
        "both ports",
        200,
        "server {\n listen 80;\n listen 443 ssl http2;\n server_name NAME;\n root /var/www/site;\n ssl_certificate OLD.pem; # ours\n ssl_certificate_key OLD.key;\n ssl_protocols TLSv1.3;\n}\nserver { listen 443 ssl default_server; ssl_certificate /run/other.pem; ssl_certificate_key /run/other.key; }\n",
    ),
    (
        "as certbot leaves it",
        200,
        "server {\n server_name NAME;\n root /var/www/site;\n listen 443 ssl; # managed\n ssl_certificate OLD.pem; # managed\n ssl_certificate_key OLD.key; # managed\n}\nserver {\n if ($host = NAME) {\n  return 301 https://$host$request_uri;\n } # managed\n listen 80;\n server_name NAME;\n return 404; # managed\n}\nserver { listen 443 ssl default_server; ssl_reject_handshake on; }\n",
    ),
    (
        "TLS only",
        200,
        "server { listen 443 ssl default_server; ssl_reject_handshake on; }\nserver {\n listen 443 ssl;\n server_name NAME;\n root /var/www/site;\n ssl_certificate OLD.pem;\n ssl_certificate_key OLD.key;\n}\n",
    ),
    (
        "inherited pair",
        200,
        "ssl_certificate OLD.pem;\nssl_certificate_key OLD.key;\nserver { listen 443 ssl; }\nserver {\n listen 80;\n listen 443 ssl;\n server_name NAME;\n root /var/www/site;\n}\n",
    ),
    (
        "shared snippet",
        200,
        "server { listen 443 ssl; server_name PARENT; include snippets/tls.conf; }\nserver {\n listen 80;\n listen 443 ssl;\n server_name NAME;\n root /var/www/site;\n include snippets/tls*.conf;\n}\n",
    ),
    (
        "TLS for several names",
        200,
        "server {\n listen 80;\n listen 443 ssl;\n server_name PARENT NAME;\n root /var/www/site;\n ssl_certificate OLD.pem;\n ssl_certificate_key OLD.key;\n}\n",
    ),
    (
        "TLS for a wildcard",
        200,
        "server {\n listen 80;\n listen 443 ssl;\n server_name *.PARENT;\n root /var/www/site;\n ssl_certificate OLD.pem;\n ssl_certificate_key OLD.key;\n}\n",
    ),
    (
        "two TLS ports",
        200,
        "server { listen 443 ssl; ssl_reject_handshake on; }\nserver {\n listen 80;\n listen 443 ssl; listen [::1]:8443 ssl;\n server_name NAME;\n root /var/www/site;\n ssl_certificate OLD.pem; ssl_certificate_key OLD.key;\n}\n",
    ),
];

#[test]
fn plain_sites_get_https() {
    with_stock(Server::Nginx, |stock| {
        Scene::new(stock).check_shapes(&PLAIN)
    });
}

#[test]
fn sites_with_tls_get_our_certificate() {
    with_stock(Server::Nginx, |stock| {
        stock.write(
            "snippets/tls.conf",
            "ssl_certificate /run/old.pem;\nssl_certificate_key /run/old.key;\ngzip off;\n",
        );
        Scene::new(stock).check_shapes(&WITH_TLS);
    });
}
