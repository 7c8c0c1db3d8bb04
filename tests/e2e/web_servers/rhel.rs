//! RHEL's layout of both servers, on Debian's programs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::scene::{Scene, write_pair};
use super::stock::{Server, Stock, get_over_tls, with_stock};
use crate::harness::{
    Process, command, files_under, is_listening, loopback, served, served_and_trusted, wait_until,
};

const NAME: &str = "example.test";
const UNKNOWN: &str = "unknown.test";
const HTTPD_ROOT: &str = "/etc/httpd";

/// Mounts a copy of `/etc` that has no Debian Apache. The program is called `httpd`, and
/// the two tools that know its paths and its unit are replaced.
const BECOME_RHEL: &str = r#"
cp -a /etc /run/etc
rm -rf /run/etc/apache2 /run/etc/httpd
mount --bind /run/etc /etc
mkdir -p /run/bin /run/httpd /var/log/httpd
cp /usr/sbin/apache2 /run/bin/httpd
cat > /run/bin/apachectl <<'END'
#!/bin/sh
[ "$1" = configtest ] && set -- -t
exec /run/bin/httpd -d /etc/httpd -f conf/httpd.conf "$@"
END
sed s/apache2/httpd/g /usr/bin/systemctl > /run/bin/systemctl
chmod +x /run/bin/*
mount --bind /run/bin/apachectl /usr/sbin/apachectl
mount --bind /run/bin/systemctl /usr/bin/systemctl
"#;

const HTTPD_CONF: &str = r#"ServerRoot "/etc/httpd"
PidFile run/httpd.pid
DefaultRuntimeDir run
Listen 80
Include conf.modules.d/*.conf
User www-data
Group www-data
ServerAdmin root@localhost

<Directory />
    AllowOverride none
    Require all denied
</Directory>
DocumentRoot "/var/www/html"
<Directory "/var/www">
    AllowOverride None
    Require all granted
</Directory>
<IfModule dir_module>
    DirectoryIndex index.html
</IfModule>
<Files ".ht*">
    Require all denied
</Files>

ErrorLog "logs/error_log"
<IfModule log_config_module>
    LogFormat "%h %l %u %t \"%r\" %>s %b" common
    CustomLog "logs/access_log" common
</IfModule>
<IfModule mime_module>
    TypesConfig /etc/mime.types
</IfModule>

IncludeOptional conf.d/*.conf
"#;

const BASE_MODULES: [&str; 9] = [
    "access_compat",
    "alias",
    "authz_core",
    "authz_host",
    "dir",
    "headers",
    "mime",
    "rewrite",
    "socache_shmcb",
];

const SSL_CONF: &str = r"Listen 443 https
SSLSessionCache shmcb:/run/httpd/sslcache(512000)

<VirtualHost _default_:443>
ErrorLog logs/ssl_error_log
TransferLog logs/ssl_access_log
SSLEngine on
SSLHonorCipherOrder on
SSLCertificateFile /run/localhost.pem
SSLCertificateKeyFile /run/localhost.key
</VirtualHost>
";

const APACHE_SITE: &str = r"<VirtualHost *:80>
    ServerName example.test
    DocumentRoot /var/www/site
    CustomLog logs/example_log common
</VirtualHost>
";

const NGINX_CONF: &str = r"user www-data;
worker_processes 1;
error_log /var/log/nginx/error.log;
pid /run/nginx.pid;

events {
    worker_connections 1024;
}

http {
    include /etc/nginx/mime.types;
    default_type application/octet-stream;

    include /etc/nginx/conf.d/*.conf;

    server {
        listen       80 default_server;
        listen       [::]:80 default_server;
        server_name  _;
        root         /var/www/html;

        include /etc/nginx/default.d/*.conf;

        error_page 404 /404.html;
        location = /404.html {
        }
    }

#    server {
#        listen       443 ssl http2 default_server;
#        server_name  _;
#    }
}
";

const NGINX_SITE: &str = r"server {
    listen 80;
    server_name example.test;
    root /var/www/site;
}
";

#[test]
fn a_site_that_sorts_before_ssl_conf_gets_https() {
    check_beside_ssl_conf("conf.d/example.conf");
}

#[test]
fn a_site_that_sorts_after_ssl_conf_gets_https() {
    check_beside_ssl_conf("conf.d/www.conf");
}

#[test]
fn mod_ssl_is_loaded_if_it_is_only_installed() {
    with_stock(Server::Apache, |stock| {
        let scene = Scene::new(stock);
        install_httpd(stock);
        let site = stock.write(httpd_path("conf.d/example.conf"), APACHE_SITE);
        start_httpd();

        check_life_of_site(&scene, &site, || {
            assert_eq!(stock.get(UNKNOWN, "/").status, 200);
        });
    });
}

#[test]
fn an_nginx_site_in_conf_d_gets_https() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        install_nginx(stock);
        let site = stock.write("conf.d/example.conf", NGINX_SITE);
        stock.start();

        check_life_of_site(&scene, &site, || {
            assert_eq!(stock.get(UNKNOWN, "/").text(), "welcome");
        });
    });
}

#[test]
fn the_default_server_in_nginx_conf_gets_https() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        install_nginx(stock);
        stock.start();
        let tree = stock.tree();

        scene.add("web", &[NAME]).expect_success();

        assert_eq!(https_page(&scene), "welcome");
        assert_eq!(stock.get(UNKNOWN, "/").text(), "welcome");
        scene.host.run(&["detach", "web"]).expect_success();
        stock.assert_tree(&tree);
    });
}

fn check_beside_ssl_conf(site_file: &str) {
    with_stock(Server::Apache, |stock| {
        let scene = Scene::new(stock);
        install_httpd(stock);
        write_pair("/run/localhost", &["localhost", UNKNOWN]);
        stock.write(httpd_path("conf.modules.d/00-ssl.conf"), load_line("ssl"));
        stock.write(httpd_path("conf.d/ssl.conf"), SSL_CONF);
        let site = stock.write(httpd_path(site_file), APACHE_SITE);
        start_httpd();
        let default = served(443, UNKNOWN).unwrap();

        check_life_of_site(&scene, &site, || {
            assert_eq!(served(443, UNKNOWN).unwrap(), default);
            assert_eq!(stock.read(httpd_path("conf.d/ssl.conf")), SSL_CONF);
        });
    });
}

/// `add`, the site's file taken away and put back, and `detach`.
fn check_life_of_site(scene: &Scene, site: &Path, assert_default_stays: impl Fn()) {
    let stock = scene.stock;
    let folder = site.ancestors().nth(2).unwrap();
    let original = snapshot(folder);
    let root = scene.ca.root();
    let has_https = || served_and_trusted(443, NAME, &root).is_ok();

    scene
        .add("web", &[NAME])
        .expect_success()
        .expect_text("now serves it over HTTPS");

    assert_eq!(https_page(scene), "site");
    assert_eq!(stock.get(NAME, "/").text(), "site");
    assert_default_stays();
    let certificate = scene.host.state("certs/web");
    assert_eq!(files_naming(folder, &certificate), [site]);

    let disabled = site.with_extension("disabled");
    fs::rename(site, &disabled).unwrap();
    reload(stock);
    wait_until("the site is off", || {
        stock.get(NAME, "/").text() == "welcome" && !has_https()
    });
    assert_default_stays();

    fs::rename(&disabled, site).unwrap();
    reload(stock);
    wait_until("the site is on again", has_https);

    scene.host.run(&["detach", "web"]).expect_success();
    assert_eq!(snapshot(folder), original);
    wait_until("HTTPS is off", || !has_https());
    assert_default_stays();
}

/// All but mod_ssl's two config files. Its library is there.
fn install_httpd(stock: &Stock) {
    Process::run(command("sh").args(["-ec", BECOME_RHEL])).expect_success();

    stock.write("/var/www/html/index.html", "welcome");
    stock.write(httpd_path("conf/httpd.conf"), HTTPD_CONF);
    stock.write(
        httpd_path("conf.modules.d/00-base.conf"),
        BASE_MODULES.map(load_line).concat(),
    );
    stock.write(
        httpd_path("conf.modules.d/00-mpm.conf"),
        load_line("mpm_event"),
    );
    for (link, target) in [
        ("modules", "../../usr/lib/apache2/modules"),
        ("logs", "../../var/log/httpd"),
        ("run", "/run/httpd"),
    ] {
        symlink(target, httpd_path(link)).unwrap();
    }
}

fn install_nginx(stock: &Stock) {
    for folder in ["sites-available", "sites-enabled", "snippets"] {
        fs::remove_dir_all(stock.path(folder)).unwrap();
    }
    fs::create_dir(stock.path("default.d")).unwrap();
    stock.write("nginx.conf", NGINX_CONF);
    stock.write("/var/www/html/index.html", "welcome");
}

fn httpd_path(relative: &str) -> PathBuf {
    Path::new(HTTPD_ROOT).join(relative)
}

fn load_line(module: &str) -> String {
    format!("LoadModule {module}_module modules/mod_{module}.so\n")
}

fn start_httpd() {
    Process::run(command("apachectl").arg("configtest")).expect_success();
    // Not a `Process`, which would take the server along when it is dropped.
    let status = command("apachectl").args(["-k", "start"]).status().unwrap();
    assert!(status.success(), "httpd did not start");
    wait_until("httpd has started", || {
        httpd_path("run/httpd.pid").exists() && is_listening(80)
    });
}

fn reload(stock: &Stock) {
    let unit = match stock.server {
        Server::Nginx => "nginx",
        Server::Apache => "httpd",
    };
    stock.test().expect_success();
    Process::run(command("systemctl").args(["reload", unit])).expect_success();
}

fn https_page(scene: &Scene) -> String {
    let answer = get_over_tls(loopback(443), NAME, "/", &scene.ca.root());
    answer.unwrap().text()
}

/// Each file's mode, and its text or the target of the link.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut files = BTreeMap::new();
    for path in files_under(folder) {
        let mode = path.symlink_metadata().unwrap().mode();
        let text = match fs::read_link(&path) {
            Ok(target) => target.display().to_string(),
            Err(_) => fs::read_to_string(&path).unwrap(),
        };
        files.insert(path, (mode, text));
    }
    files
}

fn files_naming(folder: &Path, named: &Path) -> Vec<PathBuf> {
    let mut files = snapshot(folder);
    files.retain(|_, (_, text)| text.contains(named.to_str().unwrap()));
    files.into_keys().collect()
}
