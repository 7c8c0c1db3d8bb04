//! The parts of a site for nginx.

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
        text: "server_name shop.example.test;\nroot /var/www/shop;",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW],
        text: "server_name shop.example.test www.example.test;\nroot /var/www/shop;",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW],
        text: "server_name WWW.example.test;\nserver_name 'shop.example.test';\nroot /var/www/www;",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, BLOG],
        text: "server_name shop.example.test blog.example.test;\nroot /var/www/shop;",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, BLOG],
        text: "server_name blog.example.test shop.example.test;\nroot /var/www/shop;",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, WWW, BLOG],
        text: "server_name *.example.test;\nroot /var/www/$folder_of_host;",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW, BLOG],
        text: "server_name .example.test;\nroot /var/www/shop;",
    },
    Names {
        certified: &[SHOP, WWW],
        matched: &[SHOP, WWW, BLOG],
        text: r"
server_name ~^(?<tenant>.+)\.example\.test$;
root /var/www/$tenant;",
    },
    Names {
        certified: &[SHOP],
        matched: &[SHOP, WWW, BLOG],
        text: r#"
server_name "~^(\w{3,4})\.example\.test$";
# After an internal redirect this runs again, when the capture may be gone.
if ($folder = '') { set $folder $1; }
root /var/www/$folder;"#,
    },
];

const LOCAL: &[Part] = &[
    Part::new(
        "/name",
        200,
        "location = /name { return 200 $server_name; }",
    ),
    Part::new(
        "/self",
        200,
        "location = /self { return 200 $scheme://$host:$server_port/; }",
    ),
    Part::new(
        "/greeting",
        200,
        "set $greeting 'hello; }';\nlocation /greeting { return 200 '$greeting $folder_of_host'; }",
    ),
    Part::new(
        "/nonce",
        200,
        "location = /nonce { return 200 'changing: $request_id'; }",
    ),
    Part::new(
        "/files/page.txt",
        200,
        "location /files/ { alias /var/www/backend/; }",
    ),
    Part::new(
        "/item/7",
        200,
        r"location ~ ^/item/(\d+)$ { return 200 'item $1'; }",
    ),
    Part::new("/pretty", 200, "rewrite ^/pretty$ /page.txt last;"),
    Part::new("/old", 302, "location = /old { return 302 /page.txt; }"),
    Part::new(
        "/away",
        301,
        "location /away { return 301 https://elsewhere.test$request_uri; }",
    ),
    Part::new(
        "/api/orders",
        200,
        r"
location /api/ {
    proxy_pass http://backend;
    proxy_set_header Host $host;
    proxy_set_header X-Forwarded-Proto $scheme;
}",
    ),
    Part::new(
        "/private/",
        401,
        r"
location /private/ {
    auth_basic private;
    auth_basic_user_file /run/users;
}",
    ),
    Part::new(
        "/admin/",
        403,
        "location /admin/ { allow 192.0.2.0/24; deny all; }",
    ),
    Part::new("/.git/config", 403, r"location ~ /\. { deny all; }"),
    Part::new("/blocked", 403, "if ($uri ~ ^/blocked) { return 403; }"),
    Part::new("/page.txt", 200, "add_header X-Site $host always;"),
];

const WHOLE_SITE: &[Part] = &[
    Part::new("/", 200, "location / { try_files $uri /index.html; }"),
    Part::new("/", 200, "location / { proxy_pass http://127.0.0.1:8081; }"),
    Part::new(
        "/",
        401,
        "auth_basic closed;\nauth_basic_user_file /run/users;",
    ),
    Part::new("/", 403, "allow 192.0.2.0/24;\ndeny all;"),
    Part::new("/", 302, "return 302 https://elsewhere.test$request_uri;"),
];

const OWN_REDIRECTS: &[Part] = &[
    Part::new("/", 301, "return 301 https://$host$request_uri;"),
    Part::new(
        "/",
        301,
        "if ($scheme = http) { return 301 https://$host$request_uri; }",
    ),
    Part::new(
        "/",
        301,
        "if ($host = shop.example.test) { return 301 https://$host$request_uri; }",
    ),
];

const HOSTILE: &[Part] = &[
    Part::new("/", 200, "if ($https) { return 403; }"),
    Part::new("/", 200, "if ($server_port = 443) { return 404; }"),
    Part::new("/", 200, "location = / { try_files /$scheme.html =404; }"),
    Part::new(
        "/",
        301,
        "if ($http_x_forwarded_proto != https) { return 301 https://$host$request_uri; }",
    ),
];
