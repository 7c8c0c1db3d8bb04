use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::has_outdated_lines;
use crate::config::{self, Config, WebServer};
use crate::web_server::draft::{Direction, Draft};
use crate::web_server::editor::Dialect;
use crate::web_server::journal::Attached;
use crate::web_server::plan::{Attach, Scope};
use crate::web_server::wanted::Wanted;
use crate::web_server::{apache, nginx, notes, template_lines};

const CHANGED: &str = "has changed since it was copied";
const DENY: &str = "location /private { deny all; }";
const OLD_PAIR: &str = "ssl_certificate old.pem;\nssl_certificate_key old.key;";
const REDIRECT: &str = "return 301 https://$host$request_uri;";
const APACHE_MAIN: &str = r"Listen 80
Listen 443
LoadModule alias_module mod_alias.so
LoadModule rewrite_module mod_rewrite.so
LoadModule ssl_module mod_ssl.so
Include sites
";

/// A server's config in a folder, with the certificate `web` for `a.test`.
struct Scene {
    server: WebServer,
    folder: TempDir,
    certificates: String,
}

impl Scene {
    fn new(server: WebServer, sites: &str) -> Self {
        let scene = Self {
            server,
            folder: tempfile::tempdir().unwrap(),
            certificates: "certificate.web.names = ['a.test']".into(),
        };
        let main = match server {
            WebServer::Nginx => "http { include sites; }\n",
            WebServer::Apache => APACHE_MAIN,
        };
        scene.write("main", main);
        scene.write("sites", sites);
        scene
    }

    fn nginx(port: &str, names: &str, body: &str) -> Self {
        Self::new(WebServer::Nginx, &block(port, names, body))
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    fn sites(&self) -> String {
        fs::read_to_string(self.path("sites")).unwrap()
    }

    fn count(&self, text: &str) -> usize {
        self.sites().matches(text).count()
    }

    fn edit_first(&self, old: &str, new: &str) {
        let sites = self.sites();
        let (before, after) = sites.split_once(old).unwrap();
        self.write("sites", &format!("{before}{new}{after}"));
    }

    fn edit_last(&self, old: &str, new: &str) {
        let sites = self.sites();
        let (before, after) = sites.rsplit_once(old).unwrap();
        self.write("sites", &format!("{before}{new}{after}"));
    }

    fn config(&self) -> Config {
        let toml = format!(
            "issuer.ca = {{ directory = 'https://ca.test/dir', accept_terms = true }}\n{}",
            self.certificates
        );
        config::parse(&toml, self.folder.path()).ok().unwrap()
    }

    fn read(&self) -> (Draft, Vec<Wanted>) {
        let draft = Draft::new(self.server, &self.path("main"), &Attached::default()).unwrap();
        let config = self.config();
        let wanted = config
            .certificates
            .values()
            .map(|certificate| Wanted::new(certificate, &config.state_dir, &draft.layout))
            .collect();
        (draft, wanted)
    }

    /// Attaches the certificate whose name sorts first.
    fn try_attach(&self) -> Result<(), String> {
        let (mut draft, wanted) = self.read();
        let dialect: Box<dyn Dialect> = match self.server {
            WebServer::Nginx => Box::new(nginx::Nginx::default()),
            WebServer::Apache => Box::new(apache::Apache),
        };
        let (chosen, others) = wanted.split_at(1);
        let attach = Attach {
            dialect: &*dialect,
            chosen,
            others,
            scope: Scope::All,
            is_ready: &|_, _| true,
        };
        if let Err(refusals) = attach.apply(&mut draft) {
            return Err(refusals.0[0].problem.to_string());
        }

        for change in draft.changes(Direction::Attach) {
            fs::write(&change.path, &change.after).unwrap();
        }
        Ok(())
    }

    #[track_caller]
    fn attach(&self) {
        self.try_attach().unwrap();
        assert!(!self.is_outdated(), "{}", self.sites());
    }

    fn is_outdated(&self) -> bool {
        let layout = self.read().0.layout;
        (0..layout.sites.len()).any(|site| has_outdated_lines(&layout, site))
    }

    fn has_note(&self, text: &str) -> bool {
        let (draft, mut wanted) = self.read();
        wanted[0].redirect = Some(true);
        let needs = wanted[0].needs(&draft.layout).unwrap();
        let notes = notes::of(&draft.layout, &wanted[0], &needs);
        notes.iter().any(|note| note.what.contains(text))
    }

    #[track_caller]
    fn refresh(&self) {
        assert!(self.has_note(CHANGED), "{}", self.sites());
        self.attach();
    }
}

fn block(port: &str, names: &str, body: &str) -> String {
    format!("server {{\nlisten {port};\nserver_name {names};\n{body}\n}}\n")
}

#[test]
fn a_rule_reaches_the_copy_of_a_site_that_redirects_to_itself() {
    let login = format!("location /login {{ {REDIRECT} }}");
    let moved = format!("{OLD_PAIR}\nrewrite ^/old/(.*)$ https://a.test/new/$1;");
    for (port, rest) in [("80", REDIRECT), ("80", &*login), ("443 ssl", &*moved)] {
        let scene = Scene::nginx(port, "a.test b.test", &format!("root /a;\n{rest}"));
        scene.attach();

        let names = "a.test b.test;";
        scene.edit_first(names, &format!("{names}\n{DENY}"));
        scene.refresh();

        assert_eq!(scene.count(DENY), 2, "{}", scene.sites());
    }
}

#[test]
fn a_rule_reaches_the_copy_of_an_apache_site_that_redirects_to_itself() {
    let site = r"<VirtualHost *:80>
ServerName a.test
DocumentRoot /a
RewriteEngine on
RewriteRule ^ https://%{SERVER_NAME}%{REQUEST_URI} [END,R]
</VirtualHost>
";
    let scene = Scene::new(WebServer::Apache, site);
    scene.attach();

    let changed = "DocumentRoot /b\n<Location /p>\nRequire all denied\n</Location>";
    scene.edit_first("DocumentRoot /a", changed);
    scene.refresh();

    assert_eq!(scene.count(changed), 2, "{}", scene.sites());
    assert_eq!(scene.count("DocumentRoot /a"), 0);
}

#[test]
fn a_copy_outlives_an_original_that_is_cut_down_to_a_redirect() {
    let proxy = "location / { proxy_pass http://app; }";
    let scene = Scene::nginx("80", "a.test b.test", proxy);
    scene.attach();

    scene.edit_first(proxy, &format!("location / {{ {REDIRECT} }}"));
    assert!(!scene.is_outdated());

    scene.edit_first("b.test;", &format!("b.test;\n{DENY}"));
    scene.refresh();

    assert_eq!([proxy, DENY].map(|text| scene.count(text)), [1, 2]);
    assert_eq!(scene.count("location / {"), 2, "{}", scene.sites());
}

#[test]
fn a_split_copy_follows_its_tls_site_and_not_the_redirect_beside_it() {
    let sites = [
        block("443 ssl", "a.test b.test", &format!("{OLD_PAIR}\n{DENY}")),
        block("80", "a.test b.test", REDIRECT),
    ];
    let scene = Scene::new(WebServer::Nginx, &sites.concat());
    scene.attach();

    scene.edit_last(DENY, "");
    scene.refresh();

    assert_eq!(scene.count(DENY), 0, "{}", scene.sites());
}

#[test]
fn a_rule_reaches_a_copy_from_an_include_that_it_has_inlined() {
    for snippet in ["listen 8080;", "fastcgi_param SERVER_NAME $server_name;"] {
        let scene = Scene::nginx("80", "b.test a.test", "include snippet;");
        scene.write("snippet", snippet);
        scene.attach();

        scene.write("snippet", &format!("{snippet}\n{DENY}"));
        scene.refresh();

        assert_eq!(scene.count(DENY), 1, "{}", scene.sites());
    }
}

#[test]
fn an_include_that_the_copy_keeps_may_change() {
    let scene = Scene::nginx("80", "a.test b.test", "include snippet;");
    scene.write("snippet", "gzip on;");
    scene.attach();

    scene.write("snippet", DENY);

    assert!(!scene.is_outdated());
}

#[test]
fn a_rule_reaches_a_site_from_the_snippet_that_had_its_certificate() {
    let sites = ["b.test", "a.test"].map(|name| block("443 ssl", name, "include snippet;"));
    let scene = Scene::new(WebServer::Nginx, &sites.concat());
    scene.write("snippet", &format!("{OLD_PAIR}\ngzip on;"));
    scene.attach();

    let renewed = OLD_PAIR.replace("old", "new");
    scene.write("snippet", &format!("{renewed}\ngzip on;"));
    assert!(!scene.is_outdated());

    scene.write("snippet", &format!("{renewed}\ngzip on;\n{DENY}"));
    scene.refresh();

    assert_eq!(scene.count(DENY), 1, "{}", scene.sites());
}

#[test]
fn server_name_follows_the_first_name_of_the_original() {
    let scene = Scene::nginx("80", "b.test a.test", "return 200 $server_name;");
    scene.attach();

    scene.edit_first("b.test a.test", "z.test a.test");
    scene.refresh();

    assert_eq!(scene.count("return 200 z.test;"), 1, "{}", scene.sites());
}

#[test]
fn the_operators_line_in_the_copy_wins_unless_the_directive_may_repeat() {
    for (in_original, in_copy, count) in [
        ("root /b;", "root /c;", 1),
        (DENY, "location ^~ /private { return 404; }", 1),
        ("add_header X-A 1;", "add_header X-A 2;", 1),
        ("add_header X-A 1;", "add_header X-B 1;", 2),
        ("deny 192.0.2.1;", "deny 192.0.2.2;", 2),
        (DENY, "location /other { return 404; }", 2),
    ] {
        let scene = Scene::nginx("80", "a.test b.test", "root /a;");
        scene.attach();

        scene.edit_first("root /a;", in_original);
        scene.edit_last("root /a;", in_copy);
        scene.refresh();
        scene.edit_first("b.test;", "b.test;\ngzip on;");
        scene.refresh();

        let counts = [in_original, in_copy].map(|line| scene.count(line));
        assert_eq!(counts, [count, 1], "{}", scene.sites());
    }
}

#[test]
fn only_a_name_without_tls_may_join_an_amended_copy() {
    for (port, pair, is_refused) in [("443 ssl", OLD_PAIR, true), ("80", "", false)] {
        let mut scene = Scene::nginx(port, "a.test b.test", &format!("root /a;\n{pair}"));
        scene.attach();
        let names = "server_name a.test;";
        scene.edit_first(names, &format!("{names}\n{DENY}"));

        scene.certificates = "certificate.web.names = ['a.test', 'b.test']".into();
        let result = scene.try_attach();

        let has_cause = |problem: &String| problem.contains("b.test would move");
        assert_eq!(result.is_err(), is_refused, "{result:?}");
        assert!(result.err().iter().all(has_cause));
    }
}

#[test]
fn the_second_certificate_of_a_block_gets_our_settings() {
    let mut scene = Scene::nginx("80", "a.test", "root /a;");
    scene.attach();

    scene.edit_first("a.test;", "a.test b.test;");
    scene.certificates += "\ncertificate.second.names = ['b.test']";
    scene.attach();

    let sites = scene.sites();
    let copies: Vec<_> = sites
        .split("server {")
        .filter(|block| block.contains("/second/"))
        .collect();
    assert_eq!(copies.len(), 1, "{sites}");
    for line in [nginx::PROTOCOLS, nginx::CIPHERS] {
        assert!(copies[0].contains(line), "{sites}");
    }
}

#[test]
fn a_site_on_a_dual_stack_socket_gets_https_over_ipv4_too() {
    let sites = [
        block("[::]:80 ipv6only=off", "b.test", ""),
        block("[::]:80", "a.test", ""),
    ];
    let mut scene = Scene::new(WebServer::Nginx, &sites.concat());
    scene.attach();
    scene.certificates += "\ncertificate.second.names = ['b.test']";
    scene.attach();

    let lines = ["listen 443 ssl", "listen [::]:443 ssl", "ipv6only"];
    assert_eq!(lines.map(|line| scene.count(line)), [2, 2, 1]);
}

#[test]
fn a_site_that_comes_to_listen_on_ipv6_gets_https_there() {
    for (names, note) in [("a.test", "only over IPv4"), ("a.test b.test", CHANGED)] {
        let scene = Scene::nginx("80", names, "root /a;");
        scene.attach();

        scene.edit_first("listen 80;", "listen 80;\nlisten [::]:80;");
        assert!(scene.has_note(note));
        scene.attach();

        assert_eq!(scene.count("listen [::]:443 ssl"), 1, "{}", scene.sites());
    }
}

#[test]
fn only_a_site_without_any_redirect_is_said_not_to_redirect() {
    let mut printing = Scene::nginx("80", "a.test", "");
    printing.certificates += "\ncertificate.web.web_server = 'nginx'\n\
                              certificate.web.redirect = true";
    let config = printing.config();
    let certificate = config.certificates.values().next().unwrap();
    let printed = template_lines(certificate, WebServer::Nginx, &config.state_dir).join("\n");
    let login = format!("location /login {{ {REDIRECT} }}");

    for (body, has_note) in [(&*printed, false), (REDIRECT, false), (&*login, true)] {
        let scene = Scene::nginx("80", "a.test", body);
        scene.attach();

        assert_eq!(scene.has_note("does not redirect"), has_note, "{body}");
    }
}
