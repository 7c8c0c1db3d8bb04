//! The sites of Apache.

mod edit;
mod load;
mod parse;

use std::path::Path;

pub(super) use self::edit::Apache;
#[cfg(any(fuzzing, test))]
pub(super) use self::parse::parse;
use super::sites::{Address, Layout, Listen, Pattern, Site, split_address};
use super::tree::{Node, Overlay};
use crate::config::WebServer;
use crate::model::Problem;

pub(super) fn read(main: &Path, overlay: &Overlay) -> Result<Layout, Problem> {
    let (files, root, folder) = load::load(main, overlay)?;
    let ports = listened(&root);
    let (hosts, settings): (Vec<_>, Vec<_>) = root
        .directives()
        .into_iter()
        .partition(|it| it.name == "virtualhost");
    let main_server = Node {
        children: settings.into_iter().cloned().collect(),
        ..Node::default()
    };
    let site_of = |host: &&Node| {
        let reached = host
            .args
            .iter()
            .flat_map(|address| reached(address, &ports))
            .collect();
        site(host, &main_server, reached, &folder)
    };
    let mut sites: Vec<_> = hosts.iter().map(site_of).collect();
    let is_taken = |port| {
        sites
            .iter()
            .flat_map(|site| &site.listens)
            .any(|it| it.address.port == port)
    };
    let left: Vec<_> = ports
        .iter()
        .filter(|it| !is_taken(it.port))
        .map(|it| (it.clone(), it.reach()))
        .collect();
    // Debian listens on port 443 as soon as mod_ssl is loaded, with or without a site there.
    let left = left
        .into_iter()
        .filter(|(address, _)| address.port != 443 || is_on(&main_server, "sslengine"))
        .collect();
    sites.extend(
        Some(site(&main_server, &main_server, left, &folder))
            .filter(|site| !site.listens.is_empty()),
    );
    Ok(Layout::new(WebServer::Apache, files, root, folder, sites))
}

fn listened(root: &Node) -> Vec<Address> {
    let address = |node: &Node| {
        let (host, port) = split_address(node.arg(0));
        Some(Address::new(host, port?))
    };
    root.all("listen").filter_map(address).collect()
}

/// What an address of a `<VirtualHost>` stands for among those that Apache listens on, each with a host to connect to.
fn reached(written: &str, ports: &[Address]) -> Vec<(Address, String)> {
    let (host, port) = split_address(written);
    let on_port = ports
        .iter()
        .filter(|listened| port.is_none_or(|port| port == listened.port));
    let mut found: Vec<_> = on_port
        .map(|listened| {
            let address = Address::new(host, listened.port);
            let reach = if address.is_wildcard() {
                listened.reach()
            } else {
                address.reach()
            };
            (address, reach)
        })
        .collect();
    found.dedup_by_key(|(address, _)| address.clone());
    found
}

fn site(host: &Node, main_server: &Node, addresses: Vec<(Address, String)>, folder: &Path) -> Site {
    let own_or_inherited = |name| {
        if host.all(name).next().is_some() {
            host.all(name)
        } else {
            main_server.all(name)
        }
    };
    let paths = |name| {
        own_or_inherited(name)
            .map(|node| folder.join(node.arg(0)))
            .collect::<Vec<_>>()
    };
    let (is_tls, proxy_protocol) = (
        is_on(host, "sslengine"),
        is_on(host, "remoteipproxyprotocol"),
    );
    let server_name = host
        .all("servername")
        .next_back()
        .map(|node| Pattern::exact(host_of(node.arg(0))));
    let alias = |it: &String| {
        if it.contains(['*', '?']) {
            Pattern::wildcard(it, (0, 0))
        } else {
            Pattern::exact(it)
        }
    };
    let certificates = paths("sslcertificatefile");
    Site {
        node: host.clone(),
        listens: (addresses.into_iter())
            .map(|(address, reach)| Listen {
                address,
                reach,
                is_tls,
                is_default: false,
                proxy_protocol,
            })
            .collect(),
        names: server_name
            .into_iter()
            .chain(host.all("serveralias").flat_map(|it| &it.args).map(alias))
            .collect(),
        key: paths("sslcertificatekeyfile")
            .iter()
            .chain(&certificates)
            .next()
            .cloned(),
        certificates,
    }
}

/// `ServerName` may have a scheme and a port.
fn host_of(server_name: &str) -> &str {
    split_address(server_name.rsplit("://").next().unwrap_or(server_name)).0
}

fn is_on(block: &Node, switch: &str) -> bool {
    block
        .all(switch)
        .next_back()
        .is_some_and(|node| node.arg(0).eq_ignore_ascii_case("on"))
}
