//! The real certbot, lego and acme.sh, each with its folder at `old` on a host.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

pub const OLD: &str = "old";

/// `words` are split at spaces; `more` are taken whole.
#[track_caller]
pub fn certbot(host: &Host, ca: &Pebble, words: &str, more: &[&str]) -> Output {
    let mut certbot = client("certbot", host, words, more);
    certbot
        .env("REQUESTS_CA_BUNDLE", ca.ca_file())
        .env("PYTHONWARNINGS", "ignore");
    certbot.args([
        "--config-dir",
        OLD,
        "--work-dir",
        "work",
        "--logs-dir",
        "logs",
        "--server",
        &ca.directory(),
    ]);
    certbot.args([
        "-n",
        "--agree-tos",
        "--register-unsafely-without-email",
        "--no-random-sleep-on-renew",
    ]);
    certbot.args([
        "--http-01-address",
        "127.0.0.1",
        "--http-01-port",
        &ca.http_port.to_string(),
    ]);
    Process::run(&mut certbot).expect_success()
}

/// `options` go before lego's command.
#[track_caller]
pub fn lego(host: &Host, ca: &Pebble, options: &str, action: &str) -> Output {
    let mut lego = client(
        "lego",
        host,
        options,
        &["--path", OLD, "--server", &ca.directory()],
    );
    lego.args(["--accept-tos", "--email", "ops@example.test"])
        .args(action.split(' '));
    lego.env("LEGO_CA_CERTIFICATES", ca.ca_file())
        .env("LEGO_DISABLE_CNAME_SUPPORT", "true");
    Process::run(lego.env("EXEC_PATH", host.path("dns-hook"))).expect_success()
}

#[track_caller]
pub fn acme_sh(host: &Host, ca: &Pebble, words: &str, more: &[&str]) -> Output {
    let mut acme_sh = client("acme.sh", host, words, more);
    acme_sh
        .arg("--home")
        .arg(host.path(OLD))
        .args(["--server", &ca.directory(), "--ca-bundle"])
        .arg(ca.ca_file());
    Process::run(&mut acme_sh)
}

/// Serves the folder `www/NAME` for each name, where the CA validates.
pub fn web_server(host: &Host, ca: &Pebble, names: &[&str]) -> Nginx {
    for name in names {
        host.write(format!("www/{name}/index.html"), "");
    }
    let server = format!(
        "server {{ listen 127.0.0.1:{}; root \"{}/$host\"; }}",
        ca.http_port,
        path(host, "www")
    );
    Nginx::start(host, ca.http_port, &server)
}

/// `dns-hook present|cleanup FQDN. VALUE`, for the CA's DNS server.
pub fn dns_hook(host: &Host, ca: &Pebble) -> PathBuf {
    let body = format!(
        r#"[ "$1" = present ] && call=set-txt || call=clear-txt
curl -sSf --noproxy '*' -d "{{\"host\":\"$2\",\"value\":\"$3\"}}" "http://{}/$call""#,
        ca.dns.management
    );
    host.script("dns-hook", &body)
}

pub fn path(host: &Host, relative: &str) -> String {
    host.path(relative).to_str().unwrap().into()
}

/// Each file's mode and content, and each link's target.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let content = |path: &Path| match fs::read_link(path) {
        Ok(target) => target.display().to_string(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    };
    let entry = |path: PathBuf| {
        (
            path.clone(),
            (path.symlink_metadata().unwrap().mode(), content(&path)),
        )
    };
    files_under(folder).into_iter().map(entry).collect()
}

/// The section that `conf.d/NAME.toml` has for its certificate.
#[track_caller]
pub fn section(host: &Host, name: &str) -> toml::Value {
    host.read(format!("conf.d/{name}.toml"))
        .parse::<toml::Table>()
        .unwrap()["certificate"][name]
        .clone()
}

/// These files of the old client hold certkeeper's current pair.
#[track_caller]
pub fn assert_current(host: &Host, name: &str, cert: &str, key: &str) {
    let leaf = Certificate::read(host.path(cert));
    assert_eq!(
        leaf.serial,
        host.assert_matching_pair(name).serial,
        "{cert}"
    );
    assert!(leaf.matches_key(&host.read(key)), "{key}");
}

fn client(name: &str, host: &Host, words: &str, more: &[&str]) -> Command {
    let mut client = command(name);
    client
        .current_dir(host.path(""))
        .args(words.split(' '))
        .args(more);
    client
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", host.path(""));
    client
}
