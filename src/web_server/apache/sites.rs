//! Finds the sites in Apache's config.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::load::{LoadedConfig, Startup, load};
use crate::config::WebServer;
use crate::model::Problem;
use crate::web_server::sites::{
    Address, HTTPS_PORT, Layout, Listen, Pattern, Rank, Site, split_address,
};
use crate::web_server::tree::{Node, Overlay};

pub(in crate::web_server) fn read(
    main: &Path,
    overlay: &Overlay,
    startup: &Startup,
) -> Result<Layout, Problem> {
    let LoadedConfig {
        files,
        root,
        server_root,
    } = load(main, overlay, startup)?;
    let listened = listened(&root);
    let (hosts, settings): (Vec<_>, Vec<_>) = root
        .directives()
        .into_iter()
        .partition(|node| node.name == "virtualhost");
    let main_server = Node::root(settings.into_iter().cloned().collect());

    let written = hosts.iter().flat_map(|host| &host.args);
    let named_ports: HashSet<_> = written
        .map(|written| split_address(written))
        .filter_map(|(name, port)| Some(Address::new(name, port?)))
        .collect();

    let mut sites = Vec::new();
    for host in hosts {
        let listens = host
            .args
            .iter()
            .flat_map(|written| host_listens(host, written, &listened, &named_ports));
        sites.push(site(host, &main_server, listens.collect(), &server_root));
    }

    let listens = main_server_listens(&main_server, &listened, &sites);
    if !listens.is_empty() {
        sites.push(site(&main_server, &main_server, listens, &server_root));
    }
    Ok(Layout::new(
        WebServer::Apache,
        files,
        root,
        server_root,
        sites,
    ))
}

/// The addresses of the `Listen` directives.
pub(in crate::web_server) fn listened(root: &Node) -> Vec<Address> {
    let address = |node: &Node| {
        let (host, port) = split_address(node.arg(0));
        Some(Address::new(host, port?))
    };
    root.all("listen").filter_map(address).collect()
}

/// What one address of a `<VirtualHost>` stands for, among those that Apache listens on.
fn host_listens(
    host: &Node,
    written: &str,
    listened: &[Address],
    named_ports: &HashSet<Address>,
) -> Vec<Listen> {
    let (name, port) = split_address(written);
    let mut listens = Vec::new();
    for socket in listened {
        if port.is_some_and(|port| port != socket.port) {
            continue;
        }
        let address = Address::new(name, socket.port);
        // A host for any port yields to one that names the port, as our TLS copy will.
        let yields = named_ports.contains(&address)
            || (socket.port == HTTPS_PORT && !is_on(host, "sslengine"));
        if port.is_none() && yields {
            continue;
        }

        let reach = if address.is_wildcard() {
            socket.reach()
        } else {
            address.reach()
        };
        listens.push(listen(host, address, reach));
    }
    listens.dedup_by(|one, other| one.address == other.address);
    listens
}

/// The main server answers on the ports that no `<VirtualHost>` has.
fn main_server_listens(main_server: &Node, listened: &[Address], hosts: &[Site]) -> Vec<Listen> {
    let mut listens = Vec::new();
    for address in listened {
        let mut taken = hosts.iter().flat_map(|host| &host.listens);
        if taken.any(|listen| listen.address.port == address.port) {
            continue;
        }
        // Debian listens on port 443 as soon as mod_ssl is loaded, with or without a site there.
        if address.port == HTTPS_PORT && !is_on(main_server, "sslengine") {
            continue;
        }
        listens.push(listen(main_server, address.clone(), address.reach()));
    }
    listens
}

fn listen(host: &Node, address: Address, reach: String) -> Listen {
    Listen {
        address,
        reach,
        is_tls: is_on(host, "sslengine"),
        is_default: false,
        is_http2: false,
        proxy_protocol: is_on(host, "remoteipproxyprotocol"),
    }
}

fn site(host: &Node, main_server: &Node, listens: Vec<Listen>, server_root: &Path) -> Site {
    let paths = |name: &str| -> Vec<PathBuf> {
        let block = if host.has(name) { host } else { main_server };
        block
            .all(name)
            .map(|node| server_root.join(node.arg(0)))
            .collect()
    };
    let certificates = paths("sslcertificatefile");
    let mut keys = paths("sslcertificatekeyfile");
    // Without a key file, the key is in the certificate's file.
    keys.extend(certificates.iter().skip(keys.len()).cloned());

    Site {
        node: host.clone(),
        listens,
        quic_listens: Vec::new(),
        names: names(host),
        certificates,
        keys,
    }
}

fn names(host: &Node) -> Vec<Pattern> {
    let mut names = Vec::new();
    if let Some(node) = host.all("servername").next_back() {
        names.push(Pattern::exact(host_of(node.arg(0))));
    }
    for alias in host.all("serveralias").flat_map(|node| &node.args) {
        if alias.contains(['*', '?']) {
            names.push(Pattern::wildcard(alias, Rank::FileOrder));
        } else {
            names.push(Pattern::exact(alias));
        }
    }
    names
}

/// `ServerName` may have a scheme and a port.
pub(super) fn host_of(server_name: &str) -> &str {
    split_address(server_name.rsplit("://").next().unwrap_or(server_name)).0
}

/// The last of several switches counts.
pub(super) fn is_on(block: &Node, switch: &str) -> bool {
    block
        .all(switch)
        .next_back()
        .is_some_and(|node| node.arg(0).eq_ignore_ascii_case("on"))
}
