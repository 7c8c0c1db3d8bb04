//! Our rewrite rules, beside those of Apache's directories.

use super::scene::Scene;
use super::stock::{Server, get_over_tls, with_stock};
use crate::harness::loopback;

const NAME: &str = "example.test";
const SITE: &str = r"
<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www
    <Directory /var/www>
        AllowOverride All
    </Directory>
</VirtualHost>
";
const FRONT_PAGE: &str = r"
RewriteEngine on
RewriteCond %{REQUEST_FILENAME} !-f
RewriteRule . /app/index.html [L]
";

#[test]
fn dormant_rules_stay_so_and_a_front_page_does_not_change_the_redirect() {
    with_stock(Server::Apache, |stock| {
        let scene = Scene::new(stock);
        stock.enable_modules(&["rewrite"]);
        stock.write("/var/www/site/.htaccess", "RewriteRule ^ - [F]\n");
        stock.write("/var/www/app/.htaccess", FRONT_PAGE);
        stock.add_site("web", SITE);
        stock.start();

        scene.add("web", &[NAME, "--redirect"]).expect_success();

        for (path, page) in [("/site/page", "page"), ("/app/a%20post?b=c", "app")] {
            let redirect = stock.get(NAME, path);
            let target = format!("https://{NAME}{path}");
            assert_eq!(redirect.headers.get("location"), Some(target.as_str()));

            let answer = get_over_tls(loopback(443), NAME, path, &scene.ca.root());
            assert_eq!(answer.unwrap().text(), page);
        }
    });
}
