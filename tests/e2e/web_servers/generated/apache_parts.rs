//! The parts of a site for Apache.

use super::case::{BLOG, Catalog, Names, Part, SHOP, WWW};

pub const CATALOG: Catalog = Catalog {
    names: NAMES,
    local: LOCAL,
    whole_site: WHOLE_SITE,
    own_redirects: OWN_REDIRECTS,
    hostile: HOSTILE,
};

const NAMES: &[Names] = &[
    Names {
        certified: &[SHOP],
        matched: &[SHOP],
        text: "ServerName shop.example.test\nDocumentRoot /var/www/shop",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW],
        text: r"
ServerName shop.example.test
ServerAlias www.example.test
DocumentRoot /var/www/shop",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, BLOG],
        text: r"
servername shop.example.test
serveralias BLOG.example.test
documentroot '/var/www/shop'",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, BLOG],
        text: r"
ServerName blog.example.test
ServerAlias shop.example.test
DocumentRoot /var/www/shop",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW, BLOG],
        text: r"
ServerName example.test
ServerAlias *.example.test
VirtualDocumentRoot /var/www/%1",
    },
];

const LOCAL: &[Part] = &[
    Part::new("/files/page.txt", 200, "Alias /files /var/www/backend"),
    Part::new("/old", 302, "Redirect /old /page.txt"),
    Part::new(
        "/away/7",
        302,
        r"RedirectMatch ^/away/(\d+)$ https://elsewhere.test/$1",
    ),
    Part::new(
        "/api/orders",
        200,
        "ProxyPass /api/ http://127.0.0.1:8081/\nProxyPassReverse /api/ http://127.0.0.1:8081/",
    ),
    Part::new(
        "/private/",
        401,
        r"
<Location /private/>
    AuthType Basic
    AuthName private
    AuthUserFile /run/users
    Require valid-user
</Location>",
    ),
    Part::new(
        "/admin/",
        403,
        "<Location /admin/>\n    Require ip 192.0.2.0/24\n</Location>",
    ),
    Part::new(
        "/intranet/",
        403,
        "<Location /intranet/>\n    Order deny,allow\n    Deny from all\n</Location>",
    ),
    Part::new(
        "/.git/config",
        403,
        "<LocationMatch /\\.>\n    Require all denied\n</LocationMatch>",
    ),
    Part::new(
        "/locked/",
        403,
        "<Directory /var/www/*/locked>\n    AllowOverride All\n</Directory>",
    ),
    Part::new(
        "/clock",
        404,
        "<Location /clock>\n    ErrorDocument 404 'changing: %{TIME}'\n</Location>",
    ),
    Part::new("/closed/", 403, "Use Closed /closed/"),
    Part::new("/page.txt", 200, "Header always set X-Site shop"),
    Part::new(
        "/index.html",
        200,
        "CustomLog ${APACHE_LOG_DIR}/site.log combined",
    ),
    Part::new(
        "/pretty",
        200,
        "RewriteEngine on\nRewriteRule ^/pretty$ /page.txt [PT]",
    ),
    // To load mod_rewrite would wake this one.
    Part::new(
        "/legacy",
        404,
        r"
<IfModule mod_rewrite.c>
    RewriteEngine on
    RewriteRule ^/legacy - [G]
</IfModule>",
    ),
];

const WHOLE_SITE: &[Part] = &[
    Part::new("/", 200, "FallbackResource /index.html"),
    Part::new("/", 200, "ProxyPass / http://127.0.0.1:8081/"),
    Part::new(
        "/",
        401,
        r"
<Location />
    AuthType Basic
    AuthName closed
    AuthUserFile /run/users
    Require valid-user
</Location>",
    ),
    Part::new(
        "/",
        403,
        "<Location />\n    Require ip 192.0.2.0/24\n</Location>",
    ),
    Part::new("/", 302, "Redirect / https://elsewhere.test/"),
];

const OWN_REDIRECTS: &[Part] = &[
    Part::new("/", 301, "Redirect permanent / https://shop.example.test/"),
    Part::new(
        "/",
        301,
        "RewriteEngine on\nRewriteRule ^ https://%{SERVER_NAME}%{REQUEST_URI} [END,R=permanent]",
    ),
    Part::new(
        "/",
        301,
        "RewriteEngine on
RewriteCond %{HTTPS} off
RewriteRule (.*) https://%{HTTP_HOST}$1 [R=301,L]",
    ),
];

const HOSTILE: &[Part] = &[
    Part::new(
        "/",
        200,
        "<If \"%{HTTPS} == 'on'\">\n    Require all denied\n</If>",
    ),
    Part::new(
        "/",
        200,
        "<If \"%{SERVER_PORT} == '443'\">\n    DirectoryIndex https.html\n</If>",
    ),
    Part::new(
        "/",
        301,
        "RewriteEngine on
RewriteCond %{HTTP:X-Forwarded-Proto} !https
RewriteRule ^ https://%{HTTP_HOST}%{REQUEST_URI} [R=301,L]",
    ),
];
