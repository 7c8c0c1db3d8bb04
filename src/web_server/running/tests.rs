//! Whose files a config names, and where it serves them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::mpsc;

use tempfile::TempDir;

use super::index::Source;
use super::*;
use crate::config;
use crate::model::WebServer;
use crate::web_server::apache::Startup;

const CONFIG: &str = "
    state_dir = 'state'
    [issuer.local]
    kind = 'local'
    [certificate.web]
    names = ['web.test', '*.web.test']
    output = [{ path = 'out/web.pem', format = 'combined' }]";
const OURS: &str = "ssl_certificate state/certs/web/fullchain.pem;";

fn host() -> TempDir {
    let host = TempDir::new().unwrap();
    for folder in ["state/certs/web/1", "state/certs/webshop", "out"] {
        fs::create_dir_all(host.path().join(folder)).unwrap();
    }
    for (link, target) in [
        ("state/certs/web/current", "1"),
        ("to-state", "state"),
        ("to-current", "state/certs/web/current"),
        ("to-out", "out"),
        ("to-file.pem", "state/certs/web/fullchain.pem"),
        ("to-link.pem", "to-file.pem"),
        ("to-output.pem", "to-out/web.pem"),
        ("loop.pem", "loop.pem"),
    ] {
        symlink(target, host.path().join(link)).unwrap();
    }
    host
}

/// The addresses of `web`, if the config names its files.
fn addresses(host: &Path, server: WebServer, text: &str) -> Option<Vec<String>> {
    let source = Source {
        server,
        main: host.join("server.conf"),
        startup: Startup {
            defines: vec!["TLS".into()],
            ..Startup::default()
        },
    };
    fs::write(&source.main, text).unwrap();

    let owners = Owners::new(Arc::new(config::parse(CONFIG, host).unwrap()), Vec::new());
    let uses = owners.uses_in(&index::of(&source).unwrap());
    let addresses = uses.values().next()?.addresses.iter().map(|address| {
        let proxy = if address.target.proxy_protocol {
            " proxy"
        } else {
            ""
        };
        let guess = if address.is_known_name { "" } else { " guess" };
        format!("{}{proxy}{guess}", address.target)
    });
    Some(addresses.collect())
}

#[test]
fn a_path_is_ours_however_it_is_spelled() {
    let host = host();
    for (path, is_ours) in [
        ("state/certs/web/fullchain.pem", true),
        ("state/certs/web/current/cert.pem", true),
        ("state/certs/web/1/cert.pem", true),
        ("to-state/certs/web/fullchain.pem", true),
        ("to-current/fullchain.pem", true),
        ("to-file.pem", true),
        ("to-link.pem", true),
        ("out/web.pem", true),
        ("out/../out/web.pem", true),
        ("to-out/web.pem", true),
        ("to-output.pem", true),
        ("web.pem", false),
        ("out/other.pem", false),
        ("state/certs/webshop/fullchain.pem", false),
        ("state/certs/web/../webshop/fullchain.pem", false),
        ("loop.pem", false),
    ] {
        let text = format!("http {{ server {{ listen 443 ssl; ssl_certificate {path}; }} }}");
        let found = addresses(host.path(), WebServer::Nginx, &text);
        assert_eq!(found.is_some(), is_ours, "{path}");
    }
}

#[test]
fn each_address_of_an_nginx_site_is_asked_for_a_name_that_reaches_it() {
    let other = "server { listen 443 ssl; server_name other.test; ssl_certificate other.pem; }";
    let cases: [(&str, &[&str]); 12] = [
        (
            "http { server { listen 80; listen 443 ssl; listen [::]:443 ssl; server_name a.test b.test; OURS } }",
            &["127.0.0.1:443 (as a.test)", "[::1]:443 (as a.test)"],
        ),
        (
            "http { OURS OTHER server { listen 443; server_name other.test a.test; } }",
            &["127.0.0.1:443 (as a.test)"],
        ),
        (
            "http { OTHER server { listen 443 ssl default_server; server_name _; OURS } }",
            &["127.0.0.1:443 (as 127.0.0.1)"],
        ),
        (
            "http { OTHER server { listen 443 ssl; server_name *.web.test; OURS } }",
            &["127.0.0.1:443 (as *.web.test) guess"],
        ),
        (
            "http { OTHER server { listen 443 ssl; server_name ~^w.b\\.test$; OURS } }",
            &["127.0.0.1:443 (as web.test) guess"],
        ),
        (
            "http { server { listen 8443 ssl proxy_protocol; ssl_certificate rsa.pem; OURS } }",
            &["127.0.0.1:8443 (as web.test) proxy"],
        ),
        (
            "http { server { listen 127.0.0.1:443 ssl; } server { listen 443 ssl; OURS } }",
            &["127.0.0.2:443 (as web.test)"],
        ),
        (
            "http { OURS server { listen 443 ssl; ssl_reject_handshake on; } }",
            &[],
        ),
        (
            "http { server { listen 443 ssl; proxy_ssl_certificate out/web.pem; } }",
            &[],
        ),
        (
            "http { server { listen unix:/s ssl; listen 443 quic; OURS } }",
            &[],
        ),
        (
            "stream { OURS server { listen 636 ssl; } server { listen 389; } }",
            &["127.0.0.1:636 (as web.test)"],
        ),
        (
            "mail { OURS starttls on; server { listen 2525; protocol smtp; } server { listen 143; starttls off; } }",
            &["smtp://127.0.0.1:2525 (as web.test)"],
        ),
    ];

    let host = host();
    for (text, expected) in cases {
        let filled = text.replace("OURS", OURS).replace("OTHER", other);
        let found = addresses(host.path(), WebServer::Nginx, &filled);
        assert_eq!(found.unwrap(), expected, "{text}");
    }
}

#[test]
fn apache_is_read_with_the_defines_that_it_was_started_with() {
    let host = host();
    for (define, expected) in [("TLS", Some(1)), ("OTHER", None)] {
        let text = format!(
            "Listen 443\n<IfDefine {define}>\n<VirtualHost *:443>\nServerName a.test\n\
             SSLEngine on\nSSLCertificateFile out/web.pem\n</VirtualHost>\n</IfDefine>\n"
        );
        let found = addresses(host.path(), WebServer::Apache, &text);
        assert_eq!(found.map(|addresses| addresses.len()), expected);
    }
}

#[tokio::test]
async fn a_read_that_hangs_costs_one_thread_and_no_other_subject() {
    let subject = |name: &str| Subject::Config(name.into());
    let soon = || Instant::now() + Duration::from_millis(20);
    let later = || Instant::now() + SURVEY_LIMIT;
    let (release, released) = mpsc::channel::<()>();

    let hung = read_by(soon(), subject("hung"), move || released.recv().is_ok());
    assert_eq!(hung.await, None);
    assert_eq!(read_by(soon(), subject("hung"), || true).await, None);
    assert_eq!(
        read_by(later(), subject("other"), || true).await,
        Some(true)
    );

    drop(release);
    assert_eq!(read_by(later(), subject("hung"), || true).await, Some(true));
}
