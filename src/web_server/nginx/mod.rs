//! The sites of nginx.

mod edit;
mod parse;

use std::path::Path;

use regex_lite::RegexBuilder;

pub(super) use self::edit::Nginx;
pub(super) use self::parse::parse;
use super::sites::{ANY, Address, Layout, Listen, Pattern, Rule, Site, split_address};
use super::tree::{Node, Overlay, Reader};
use crate::config::WebServer;
use crate::model::Problem;

pub(super) fn read(main: &Path, overlay: &Overlay) -> Result<Layout, Problem> {
    let (mut reader, folder) = (Reader::new(overlay), main.parent().unwrap_or(main));
    let mut root = Node {
        children: reader.parse(main, 0, parse)?,
        ..Node::default()
    };
    follow_includes(&mut root.children, &mut reader, folder, 1)?;
    let servers = root.all("http").flat_map(|http| {
        let inherited: Vec<_> = http
            .directives()
            .into_iter()
            .filter(|it| it.name.starts_with("ssl_cert"))
            .collect();
        http.all("server")
            .map(move |server| site(server, &inherited, folder))
    });
    let sites = servers.collect();
    Ok(Layout::new(
        WebServer::Nginx,
        reader.files,
        root,
        folder.to_owned(),
        sites,
    ))
}

fn follow_includes(
    nodes: &mut [Node],
    reader: &mut Reader<'_>,
    folder: &Path,
    depth: usize,
) -> Result<(), Problem> {
    for node in nodes {
        if node.name == "include" && node.body.is_none() {
            node.is_transparent = true;
            for path in reader.expand(folder, node.arg(0)) {
                node.children.extend(reader.parse(&path, depth, parse)?);
            }
        }
        follow_includes(&mut node.children, reader, folder, depth + 1)?;
    }
    Ok(())
}

fn site(server: &Node, inherited: &[&Node], folder: &Path) -> Site {
    let paths = |name: &str| -> Vec<_> {
        let own: Vec<_> = server.all(name).collect();
        let nodes = if own.is_empty() { inherited } else { &own };
        nodes
            .iter()
            .filter(|node| node.name == name)
            .map(|node| folder.join(node.arg(0)))
            .collect()
    };
    let mut listens: Vec<_> = server.all("listen").filter_map(listen).collect();
    if server.all("listen").next().is_none() {
        listens.extend(listen(&Node {
            args: vec![ANY.into()],
            ..Node::default()
        }));
    }
    if server.all("ssl").any(|switch| switch.arg(0) == "on") {
        listens.iter_mut().for_each(|listen| listen.is_tls = true);
    }
    Site {
        node: server.clone(),
        listens,
        names: server
            .all("server_name")
            .flat_map(|node| &node.args)
            .flat_map(|name| patterns(name))
            .collect(),
        certificates: paths("ssl_certificate"),
        key: paths("ssl_certificate_key").into_iter().next(),
    }
}

/// Only for TCP.
fn listen(node: &Node) -> Option<Listen> {
    let (host, port) = split_address(node.arg(0));
    let address = Address::new(host, port.unwrap_or(80));
    (!node.arg(0).starts_with("unix:") && !node.has_arg("quic")).then(|| Listen {
        reach: address.reach(),
        address,
        is_tls: node.has_arg("ssl"),
        is_default: node.has_arg("default_server") || node.has_arg("default"),
        proxy_protocol: node.has_arg("proxy_protocol"),
    })
}

/// nginx takes an exact name, else the longest `*.name`, else the longest `name.*`, else the first expression.
fn patterns(name: &str) -> Vec<Pattern> {
    let longest = -(name.len() as isize);
    if let Some(regex) = name.strip_prefix('~') {
        let regex = RegexBuilder::new(regex).case_insensitive(true).build().ok();
        vec![Pattern {
            text: name.into(),
            rule: Rule::Matching {
                rank: (3, 0),
                regex,
            },
        }]
    } else if let Some(bare) = name.strip_prefix('.') {
        vec![
            Pattern::exact(bare),
            Pattern::wildcard(&format!("*{name}"), (1, longest - 1)),
        ]
    } else if name.contains('*') {
        vec![Pattern::wildcard(
            name,
            (if name.starts_with('*') { 1 } else { 2 }, longest),
        )]
    } else {
        vec![Pattern::exact(name)]
    }
}
