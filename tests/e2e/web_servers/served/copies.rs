//! A site that is copied for TLS answers as its original does.

use std::fs;

use super::steps::{NAME, add_web, https, replace, restart, with_apache, with_nginx};
use crate::harness::served;
use crate::web_servers::scene::{Scene, write_pair};

const WWW: &str = "www.example.test";

const NGINX_TENANTS: &str = r"
server {
    listen 80;
    server_name ~^(?<tenant>.+)\.example\.test$;
    root /var/www/$tenant;
}
";

#[test]
fn a_tenant_of_a_regex_name_gets_its_own_folder_over_https() {
    with_nginx(|scene| {
        let tenant = "site.example.test";
        scene.stock.add_site("web", NGINX_TENANTS);
        scene.stock.start();

        scene.add("web", &[tenant]).expect_success();

        assert_eq!(https(scene, tenant, "/").text(), "site");
        assert_eq!(https(scene, tenant, "/app/index.html").status, 404);
        assert_eq!(scene.stock.get("app.example.test", "/").text(), "app");
    });
}

const NGINX_TWO_NAMES: &str = r"
server {
    listen 80;
    server_name example.test www.example.test;
    return 200 $server_name;
}
";

#[test]
fn server_name_keeps_its_value_for_the_names_that_are_left_behind() {
    with_nginx(|scene| {
        scene.stock.add_site("web", NGINX_TWO_NAMES);
        scene.stock.start();

        add_web(scene, &[]);

        assert_eq!(scene.stock.get(WWW, "/").text(), NAME);
        assert_eq!(https(scene, NAME, "/").text(), NAME);
    });
}

#[test]
fn server_name_keeps_its_value_in_the_copy() {
    with_nginx(|scene| {
        scene.stock.add_site("web", NGINX_TWO_NAMES);
        scene.stock.start();

        scene.add("web", &[WWW]).expect_success();

        assert_eq!(https(scene, WWW, "/").text(), NAME);
    });
}

const DENY_PAGE: &str = r"
    <Files page>
        Require all denied
    </Files>";

#[test]
fn a_rule_that_the_operator_adds_to_the_copy_survives_a_new_name() {
    with_apache(|scene| {
        let plain = "<VirtualHost *:80>";
        let tls = "<VirtualHost *:443>";
        let file = scene.add_plain_site("web", NAME);
        scene.stock.start();
        add_web(scene, &[]);
        replace(&file, tls, &format!("{tls}{DENY_PAGE}"));
        replace(&file, plain, &format!("{plain}\n\tServerAlias {WWW}"));
        restart(scene.stock);
        assert_eq!(https(scene, NAME, "/page").status, 403);

        scene
            .host
            .run(&["add", "web", WWW, "--expand"])
            .expect_success();

        for name in [NAME, WWW] {
            assert_eq!(https(scene, name, "/").text(), "site");
            assert_eq!(https(scene, name, "/page").status, 403);
        }
    });
}

#[test]
fn a_rule_that_is_added_to_the_original_is_reported_until_attach_copies_it() {
    with_apache(|scene| {
        let note = "has changed since it was copied";
        let plain = "<VirtualHost *:80>";
        let file = scene.add_plain_site("web", NAME);
        scene.stock.start();
        add_web(scene, &[]);

        replace(&file, plain, &format!("{plain}{DENY_PAGE}"));
        restart(scene.stock);

        let resolver = scene.ca.dns.address.to_string();
        for command in [
            &["status"][..],
            &["doctor", "--resolver", &resolver],
            &["sites"],
        ] {
            scene
                .host
                .run(command)
                .expect_success()
                .expect_text(note)
                .expect_text("certkeeper attach web");
        }

        scene.host.run(&["attach", "web"]).expect_success();

        assert_eq!(https(scene, NAME, "/page").status, 403);
        assert!(!scene.host.run(&["status"]).text().contains(note));
    });
}

const APACHE_NAMED_DEFAULT: &str = r"
<VirtualHost *:443>
    ServerName other.test
    SSLEngine on
    SSLCertificateFile /run/other.pem
    SSLCertificateKeyFile /run/other.key
</VirtualHost>
";

#[test]
fn a_site_whose_file_sorts_first_goes_offline_with_its_file() {
    with_apache(|scene| check_site_that_sorts_before(scene, APACHE_NAMED_DEFAULT));
}

/// As in RHEL's `ssl.conf`.
const APACHE_NAMELESS_DEFAULT: &str = r"
<VirtualHost _default_:443>
    SSLEngine on
    SSLCertificateFile /run/other.pem
    SSLCertificateKeyFile /run/other.key
</VirtualHost>
";

#[test]
fn a_site_before_a_nameless_default_goes_offline_with_its_file() {
    with_apache(|scene| check_site_that_sorts_before(scene, APACHE_NAMELESS_DEFAULT));
}

fn check_site_that_sorts_before(scene: &Scene<'_>, default_site: &str) {
    let stock = scene.stock;
    write_pair("/run/other", &["other.test"]);
    stock.enable_modules(&["ssl", "socache_shmcb"]);
    stock.add_site("ssl", default_site);
    scene.add_plain_site("example", NAME);
    stock.start();

    add_web(scene, &[]);

    assert_eq!(https(scene, NAME, "/").text(), "site");
    assert_eq!(served(443, "unknown.test").unwrap().names, ["other.test"]);

    // As `a2dissite` does, which would also write outside the test's copy of the config.
    fs::remove_file(stock.path("sites-enabled/example.conf")).unwrap();
    restart(stock);

    assert_eq!(served(443, NAME).unwrap().names, ["other.test"]);
}
