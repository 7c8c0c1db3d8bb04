//! Finds the sites in nginx's config.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use regex_lite::RegexBuilder;

use super::load::load;
use crate::config::WebServer;
use crate::model::Problem;
use crate::web_server::sites::{
    ANY, Address, HTTP_PORT, Layout, Listen, Pattern, Rank, Rule, Site, split_address,
};
use crate::web_server::tree::{Node, Overlay};

pub(in crate::web_server) fn read(main: &Path, overlay: &Overlay) -> Result<Layout, Problem> {
    let folder = main.parent().unwrap_or(main);
    let (files, root) = load(main, folder, overlay)?;

    let mut sites = Vec::new();
    for http in root.all("http") {
        let mut inherited = http.directives();
        inherited.retain(|node| node.name.starts_with("ssl_cert"));
        sites.extend(
            http.all("server")
                .map(|server| site(server, &inherited, folder)),
        );
    }
    Ok(Layout::new(
        WebServer::Nginx,
        files,
        root,
        folder.to_owned(),
        sites,
    ))
}

fn site(server: &Node, inherited: &[&Node], folder: &Path) -> Site {
    let paths = |name: &str| -> Vec<PathBuf> {
        let own: Vec<_> = server.all(name).collect();
        let nodes = if own.is_empty() { inherited } else { &own };
        nodes
            .iter()
            .filter(|node| node.name == name)
            .map(|node| folder.join(node.arg(0)))
            .collect()
    };
    let names = server.all("server_name").flat_map(|node| &node.args);

    Site {
        node: server.clone(),
        listens: listens(server),
        quic_listens: server.all("listen").filter_map(quic_listen).collect(),
        names: names.flat_map(|name| patterns(name)).collect(),
        certificates: paths("ssl_certificate"),
        keys: paths("ssl_certificate_key"),
    }
}

fn listens(server: &Node) -> Vec<Listen> {
    let mut listens: Vec<_> = server.all("listen").filter_map(listen).collect();
    if !server.has("listen") {
        let implied = Node {
            args: vec![ANY.into()],
            ..Node::default()
        };
        listens.extend(listen(&implied));
    }

    // Before nginx 1.25, `ssl on` turns TLS on for all of a block's addresses.
    if server.all("ssl").any(|switch| switch.arg(0) == "on") {
        for listen in &mut listens {
            listen.is_tls = true;
        }
    }
    listens
}

/// Reads a `listen` directive, if it is for TCP.
pub(in crate::web_server) fn listen(node: &Node) -> Option<Listen> {
    if node.has_arg("quic") || node.has_arg("udp") {
        return None;
    }
    any_listen(node)
}

fn quic_listen(node: &Node) -> Option<Listen> {
    if !node.has_arg("quic") {
        return None;
    }
    any_listen(node)
}

fn any_listen(node: &Node) -> Option<Listen> {
    if node.arg(0).starts_with("unix:") {
        return None;
    }

    let (host, port) = split_address(node.arg(0));
    let address = Address::new(host, port.unwrap_or(HTTP_PORT));
    Some(Listen {
        reach: address.reach(),
        address,
        is_tls: node.has_arg("ssl"),
        is_default: node.has_arg("default_server") || node.has_arg("default"),
        is_http2: node.has_arg("http2"),
        proxy_protocol: node.has_arg("proxy_protocol"),
    })
}

/// What one argument of `server_name` stands for.
fn patterns(name: &str) -> Vec<Pattern> {
    if let Some(regex) = name.strip_prefix('~') {
        let regex = RegexBuilder::new(regex).case_insensitive(true).build().ok();
        let rule = Rule::Matching {
            rank: Rank::Expression,
            regex,
        };
        vec![Pattern {
            text: name.into(),
            rule,
        }]
    } else if let Some(bare) = name.strip_prefix('.') {
        vec![Pattern::exact(bare), wildcard(&format!("*{name}"))]
    } else if name.contains('*') {
        vec![wildcard(name)]
    } else {
        vec![Pattern::exact(name)]
    }
}

fn wildcard(name: &str) -> Pattern {
    let length = Reverse(name.len());
    let rank = if name.starts_with('*') {
        Rank::LeadingWildcard(length)
    } else {
        Rank::TrailingWildcard(length)
    };
    Pattern::wildcard(name, rank)
}
