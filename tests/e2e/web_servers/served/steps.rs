//! What an operator and a visitor do in these tests.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Answer, Output, Process, command, loopback, program};
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, Stock, get_over_tls, with_stock};

/// The name of the site in every config here.
pub const NAME: &str = "example.test";

pub fn with_nginx(test: impl FnOnce(&Scene<'_>)) {
    with_stock(Server::Nginx, |stock| test(&Scene::new(stock)));
}

pub fn with_apache(test: impl FnOnce(&Scene<'_>)) {
    with_stock(Server::Apache, |stock| test(&Scene::new(stock)));
}

/// Adds the site `web`, in the language of the server at hand.
pub fn add_either_site(stock: &Stock, nginx: &str, apache: &str) -> PathBuf {
    match stock.server {
        Server::Nginx => stock.add_site("web", nginx),
        Server::Apache => stock.add_site("web", apache),
    }
}

/// Does nothing to nginx, which has TLS built in.
pub fn enable_tls(stock: &Stock) {
    if stock.server == Server::Apache {
        stock.enable_modules(&["ssl", "socache_shmcb"]);
    }
}

/// Gives nginx a `stream` server on port 443, which passes connections on to port 8443.
pub fn add_stream_server(stock: &Stock) {
    let module = program("ngx_stream_module.so");
    stock.write(
        "modules-enabled/50-mod-stream.conf",
        format!("load_module {module:?};\n"),
    );

    let stream = "stream { server { listen 443; ssl_preread on; proxy_pass 127.0.0.1:8443; } }\n";
    stock.write("nginx.conf", stock.read("nginx.conf") + stream);
}

/// Replaces the first `old` in a file, which must have one.
#[track_caller]
pub fn replace(file: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(old), "no {old:?} in:\n{text}");
    fs::write(file, text.replacen(old, new, 1)).unwrap();
}

/// Unlike a reload, this has taken effect when it returns.
pub fn restart(stock: &Stock) {
    stock.stop();
    stock.start();
}

/// `add web example.test`, which must succeed.
#[track_caller]
pub fn add_web(scene: &Scene<'_>, flags: &[&str]) {
    scene
        .add("web", &[&[NAME], flags].concat())
        .expect_success();
}

/// A GET on port 443, by a client that trusts only the scene's CA.
#[track_caller]
pub fn https(scene: &Scene<'_>, name: &str, path: &str) -> Answer {
    get_over_tls(loopback(443), name, path, &scene.ca.root()).unwrap()
}

/// `openssl s_client` on port 443. It succeeds if the handshake does, whoever is trusted.
#[track_caller]
pub fn handshake(name: &str, options: &[&str]) -> Output {
    Process::run(
        command("openssl")
            .args(["s_client", "-connect", "127.0.0.1:443", "-servername", name])
            .args(options),
    )
}
