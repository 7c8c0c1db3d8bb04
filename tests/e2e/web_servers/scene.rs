//! A stock server with a CA, and the checks that every shape of site must pass.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::stock::{Server, Stock, get_over_tls};
use crate::harness::{Host, Output, Pebble, TestCa, loopback, served};

pub struct Scene<'a> {
    pub stock: &'a Stock,
    pub ca: Pebble,
    pub host: Host,
}

/// A site for `NAME`, and how it answers `/` over TLS once it is attached. `OLD` is a pair's path without its ending.
pub type Shape = (&'static str, u16, &'static str);

const NGINX_OTHERS: &str = "\
server { listen 127.0.0.1:8081; return 200 backend; }
server { listen 80; listen 443 ssl; server_name other.test; return 200 other;
         ssl_certificate /run/other.pem; ssl_certificate_key /run/other.key; }
";
const APACHE_OTHERS: &str = "\
Listen 127.0.0.1:8081
<VirtualHost 127.0.0.1:8081>\nDocumentRoot /var/www/site\n</VirtualHost>
<VirtualHost *:80>\nServerName other.test\nRedirect / http://elsewhere.test/\n</VirtualHost>
<IfModule ssl_module>\n<VirtualHost *:443>\nServerName other.test\nSSLEngine on
SSLCertificateFile /run/other.pem\nSSLCertificateKeyFile /run/other.key\n</VirtualHost>\n</IfModule>
";

pub fn write_pair(path: &str, names: &[&str]) {
    let (chain, key) = TestCa::generate().issue(names);
    fs::write(format!("{path}.pem"), chain).unwrap();
    fs::write(format!("{path}.key"), key).unwrap();
}

impl<'a> Scene<'a> {
    pub fn new(stock: &'a Stock) -> Self {
        let (ca, host) = (stock.pebble(), Host::new());
        // The server's workers read the tokens.
        fs::set_permissions(host.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        host.configure(&ca, "");
        stock.write("/var/www/site/index.html", "site");
        stock.write("/var/www/site/page", "page");
        stock.write("/var/www/app/index.html", "app");
        stock.write(
            "/var/www/app/.htaccess",
            "RewriteEngine on\nRewriteRule ^ /index.html [END]\n",
        );
        stock.write("/run/users", "");
        Self { stock, ca, host }
    }

    /// A static site on port 80.
    pub fn add_plain_site(&self, file: &str, name: &str) -> std::path::PathBuf {
        self.stock.add_site(
            file,
            match self.stock.server {
                Server::Nginx => {
                    format!("server {{\n    listen 80;\n    server_name {name};\n    root /var/www/site;\n}}\n")
                }
                Server::Apache => {
                    format!("<VirtualHost *:80>\n\tServerName {name}\n\tDocumentRoot /var/www/site\n</VirtualHost>\n")
                }
            },
        )
    }

    pub fn add(&self, certificate: &str, more: &[&str]) -> Output {
        self.host.run(
            &[
                &["add", certificate, &format!("--{}", self.stock.name())],
                more,
            ]
            .concat(),
        )
    }

    pub fn declare(&self, certificate: &str, name: &str) {
        let key = format!("web_server = '{}'\n", self.stock.name());
        self.host.write(
            format!("conf.d/{certificate}.toml"),
            crate::harness::certificate(certificate, &[name]) + &key,
        );
    }

    #[track_caller]
    pub fn https_status(&self, name: &str) -> u16 {
        get_over_tls(loopback(443), name, "/", &self.ca.root())
            .unwrap()
            .status
    }

    /// Each shape gets HTTPS with one command, no other answer changes, and `detach` gives the original tree.
    pub fn check_shapes(&self, shapes: &[Shape]) {
        let stock = self.stock;
        write_pair("/run/other", &["other.test"]);
        let has_tls = stock.path("mods-enabled/ssl.load").exists();
        let apache_others = if has_tls {
            APACHE_OTHERS
        } else {
            APACHE_OTHERS.split("<IfModule").next().unwrap()
        };
        stock.add_site(
            "z-others",
            if stock.server == Server::Nginx {
                NGINX_OTHERS
            } else {
                apache_others
            },
        );
        let file = stock.add_site("shape", "");
        for (number, (what, over_tls, text)) in shapes.iter().enumerate() {
            println!("shape: {what}");
            let (certificate, name) = (format!("c{number}"), format!("www.s{number}.test"));
            let parent = format!("s{number}.test");
            write_pair("/run/old", &[&name, &parent]);
            let text = text
                .replace("NAME", &name)
                .replace("PARENT", &parent)
                .replace("OLD", "/run/old");
            fs::write(&file, text.chars().map(|it| it as u8).collect::<Vec<_>>()).unwrap();
            stock.start();
            let (tree, answers) = (stock.tree(), self.answers(&name, &parent));

            self.add(&certificate, &[&name]).expect_success();

            println!("{}", stock.read(&file));
            stock.test().expect_success();
            assert_eq!(self.host.assert_state(&certificate, "ok")["verified"], true);
            assert_eq!(self.https_status(&name), *over_tls);
            assert_eq!(
                stock
                    .get(&name, "/.well-known/acme-challenge/certkeeper-route-test")
                    .status,
                200
            );
            let now = self.answers(&name, &parent);
            answers.iter().zip(now).for_each(|(before, now)| {
                assert!(before.is_none() || *before == now, "{before:?} is {now:?}")
            });
            assert_eq!(
                self.host
                    .run(&["attach", "--dry-run"])
                    .expect_success()
                    .stdout,
                ""
            );
            self.host.run(&["detach", &certificate]).expect_success();
            stock.assert_tree(&tree);
            fs::remove_file(self.host.path(format!("conf.d/{certificate}.toml"))).unwrap();
            stock.stop();
        }
    }

    /// `None` where nothing listens.
    fn answers(&self, name: &str, parent: &str) -> Vec<Option<String>> {
        let names = [parent, "other.test", "unknown.test"];
        let requests = names
            .iter()
            .chain([&name])
            .flat_map(|name| ["/", "/page?a=b", "/.git/config"].map(|path| (name, path)));
        let plain = requests.map(|(name, path)| {
            let answer = self.stock.get(name, path);
            Some(format!(
                "{name}{path}: {} {:?} {}",
                answer.status,
                answer.headers.get("location"),
                answer.body.len()
            ))
        });
        let tls = names.iter().map(|name| {
            Some(format!(
                "{name}: {:?}",
                served(443, name).ok()?.public_key()
            ))
        });
        plain.chain(tls).collect()
    }
}
