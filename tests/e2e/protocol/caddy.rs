//! Caddy's `acme_server`, which shares no code with Pebble.

use super::bind::Bind;
use crate::harness::*;

#[test]
fn issues_and_renews_on_the_default_ports() {
    isolated(|| {
        let _resolver = Bind::primary("");
        let (host, port) = (Host::new(), free_port());
        let _caddy = start(&host, port);
        let root = "caddy/storage/pki/authorities/local/root.crt";
        let config = format!(
            "state_dir = 'state'\n\
             [issuer.caddy]\n\
             directory = 'https://localhost:{port}/acme/local/directory'\n\
             ca_file = '{root}'\n\
             accept_terms = true\n\
             {}{}challenge = 'tls-alpn-01'\n",
            certificate("web", &["example.test"]),
            certificate("alpn", &["www.example.test"]),
        );
        host.write("config.toml", config);
        let issued = |name| {
            Certificate::assert_chain(&host.file(name, "fullchain.pem"), &host.read(root));
            host.assert_state(name, "ok");
            host.assert_matching_pair(name)
        };

        host.renew();
        let first = issued("web");
        assert_eq!(first.names, ["example.test"]);
        assert_eq!(issued("alpn").names, ["www.example.test"]);

        host.renew();
        assert_eq!(host.revision("web"), 1);

        host.force("web").expect_success();
        assert_ne!(issued("web").serial, first.serial);
        assert_eq!(host.revision("web"), 2);
    });
}

/// With no admin API, nothing put into the system's trust store, and ports 80 and 443 left free.
fn start(host: &Host, port: u16) -> Process {
    let config = format!(
        "{{\n\
           admin off\n\
           persist_config off\n\
           skip_install_trust\n\
           local_certs\n\
           ocsp_stapling off\n\
           auto_https disable_redirects\n\
           default_bind 127.0.0.1\n\
           storage file_system {:?}\n\
         }}\n\
         https://localhost:{port} {{\n\
           acme_server\n\
         }}\n",
        host.path("caddy/storage")
    );
    let mut caddy = command("caddy");
    caddy
        .args(["run", "--adapter", "caddyfile", "--config"])
        .arg(host.write("caddy/Caddyfile", config));
    caddy
        .env_clear()
        .envs(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, host.path("caddy"))));
    let mut process = Process::spawn(&mut caddy);
    process.wait_until("Caddy has its own certificate", |_| {
        served(port, "localhost").is_ok()
    });
    process
}
