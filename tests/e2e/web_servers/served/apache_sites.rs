//! Apache sites whose text does not say all, or that cannot be copied as they are.

use super::steps::{NAME, add_web, https, with_apache};
use crate::harness::program;

const APACHE_MACRO: &str = r"
<Macro CustomerSite $domain>
    <VirtualHost *:80>
        ServerName $domain
        DocumentRoot /var/www/site
    </VirtualHost>
</Macro>
Use CustomerSite example.test
";

#[test]
fn a_site_from_a_macro_is_listed_and_refused_by_the_name_of_the_macro() {
    with_apache(|scene| {
        scene.stock.enable_modules(&["macro"]);
        scene.stock.add_site("web", APACHE_MACRO);
        scene.stock.start();
        let tree = scene.stock.tree();

        scene
            .host
            .run(&["sites"])
            .expect_success()
            .expect_text(NAME);
        scene
            .add("web", &[NAME])
            .expect_code(2)
            .expect_text("CustomerSite");

        scene.stock.assert_tree(&tree);
        assert_eq!(scene.ca.orders(), 0);
    });
}

const APACHE_VARIABLE: &str = r"
<VirtualHost *:80>
    ServerName ${SHOP_NAME}
    DocumentRoot /var/www/site
</VirtualHost>
";

#[test]
fn a_site_that_is_named_in_envvars_gets_https() {
    with_apache(|scene| {
        let envvars = scene.stock.read("envvars") + "export SHOP_NAME=example.test\n";
        scene.stock.write("envvars", envvars);
        scene.stock.add_site("web", APACHE_VARIABLE);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(https(scene, NAME, "/").text(), "site");
    });
}

const APACHE_DEFINE: &str = r"
<IfDefine !SHOP>
    <VirtualHost *:80>
        ServerName example.test
        DocumentRoot /var/www/app
    </VirtualHost>
</IfDefine>
<IfDefine SHOP>
    <VirtualHost *:80>
        ServerName example.test
        DocumentRoot /var/www/site
    </VirtualHost>
</IfDefine>
";

#[test]
fn the_site_that_a_define_on_the_command_line_selects_gets_https() {
    with_apache(|scene| {
        let envvars = scene.stock.read("envvars") + "export APACHE_ARGUMENTS='-D SHOP'\n";
        scene.stock.write("envvars", envvars);
        scene.stock.add_site("web", APACHE_DEFINE);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(https(scene, NAME, "/").text(), "site");
    });
}

/// Apache refuses a second daemon process of the same name.
const APACHE_WSGI: &str = r"
<VirtualHost *:80>
    ServerName example.test
    WSGIDaemonProcess shop threads=1
    WSGIProcessGroup shop
    WSGIScriptAlias / /var/www/shop.wsgi
</VirtualHost>
";
const APPLICATION: &str = r"
def application(environ, start_response):
    start_response('200 OK', [('Content-Type', 'text/plain')])
    return [b'group ' + environ['mod_wsgi.process_group'].encode()]
";

#[test]
fn a_wsgi_application_runs_in_its_daemon_process_over_https() {
    with_apache(|scene| {
        let module = program("mod_wsgi.so");
        scene.stock.write(
            "mods-enabled/wsgi.load",
            format!("LoadModule wsgi_module {module:?}\n"),
        );
        scene.stock.write("/var/www/shop.wsgi", APPLICATION);
        scene.stock.add_site("web", APACHE_WSGI);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(https(scene, NAME, "/").text(), "group shop");
        assert_eq!(scene.stock.get(NAME, "/").text(), "group shop");
    });
}
