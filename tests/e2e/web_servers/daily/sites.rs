//! What an operator does to a site, and what a visitor sees of it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Process, command, loopback, served_and_trusted, wait_until};
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, Stock, get_over_tls};

pub const NAME: &str = "example.test";
pub const WWW: &str = "www.example.test";

/// A static site on port 80, with `more` lines at its end.
pub fn site(stock: &Stock, names: &[&str], more: &str) -> String {
    if stock.server == Server::Nginx {
        let names = names.join(" ");
        return format!(
            "server {{
    listen 80;
    server_name {names};
    root /var/www/site;
{more}}}
"
        );
    }

    let mut text = String::from("<VirtualHost *:80>\n");
    for (index, name) in names.iter().enumerate() {
        let is_main_name = index == 0 && !name.starts_with('*');
        let directive = if is_main_name {
            "ServerName"
        } else {
            "ServerAlias"
        };
        text += &format!("    {directive} {name}\n");
    }
    format!("{text}    DocumentRoot /var/www/site\n{more}</VirtualHost>\n")
}

/// Enables a [`site`] in a file that has its first name.
pub fn add_site(stock: &Stock, names: &[&str]) -> PathBuf {
    stock.add_site(names[0], site(stock, names, ""))
}

/// Replaces the first `old` in a file. In a site, that is in the operator's own block.
#[track_caller]
pub fn edit(file: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(old), "expected {old:?} in:\n{text}");
    fs::write(file, text.replacen(old, new, 1)).unwrap();
}

/// Gives the site of [`NAME`] the name [`WWW`] too, without a reload.
#[track_caller]
pub fn add_www(stock: &Stock, file: &Path) {
    let (line, addition) = match stock.server {
        Server::Nginx => (format!("server_name {NAME}"), " "),
        Server::Apache => (format!("ServerName {NAME}"), "\n    ServerAlias "),
    };
    edit(file, &line, &format!("{line}{addition}{WWW}"));
}

/// Reloads the server, and waits until `name` has this front page on port 80.
#[track_caller]
pub fn reload_until(stock: &Stock, name: &str, page: &str) {
    let unit = match stock.server {
        Server::Nginx => "nginx",
        Server::Apache => "apache2",
    };
    stock.test().expect_success();
    Process::run(command("systemctl").args(["reload", unit])).expect_success();
    wait_until("the server has reloaded", || {
        stock.get(name, "/").text() == page
    });
}

/// The front page over HTTPS, for a client that trusts only the CA.
#[track_caller]
pub fn https_page(scene: &Scene<'_>, name: &str) -> String {
    let answer = get_over_tls(loopback(443), name, "/", &scene.ca.root());
    answer.unwrap().text()
}

/// `name` has its page over HTTPS, with the current revision of `certificate`.
#[track_caller]
pub fn assert_served(scene: &Scene<'_>, name: &str, certificate: &str) {
    let leaf = served_and_trusted(443, name, &scene.ca.root()).unwrap();
    assert_eq!(leaf.serial, scene.host.leaf(certificate).serial, "{name}");
    assert_eq!(https_page(scene, name), "site", "{name}");
}
