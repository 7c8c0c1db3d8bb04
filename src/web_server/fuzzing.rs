//! The fuzzer's check of a server's config: what `attach` edits, `detach` must undo.

#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use std::collections::BTreeSet;
use std::path::Path;

use super::draft::{Direction, Draft};
use super::editor::Dialect;
use super::journal::Attached;
use super::plan::{Attach, Scope};
use super::tree::Node;
use super::wanted::Wanted;
use super::{apache, nginx, plan, tree};
use crate::config;
use crate::config::WebServer;

/// `folder` holds the files `main` and `other`. Returns whether a certificate could be attached.
pub fn attach_and_detach(server: WebServer, folder: &Path) -> bool {
    let texts = ["main", "other"].map(|name| tree::read(&folder.join(name)).unwrap_or_default());
    if texts.iter().any(|text| may_leave_the_folder(server, text)) {
        return false;
    }
    let Some(mut draft) = attached(server, folder) else {
        return false;
    };
    let owners = BTreeSet::from(["web".into()]);
    let detached = plan::detach(&*dialect(server), &mut draft, &owners, &[], &[]);

    // With marks of its own, the input was not the config as it was before any edit.
    if !texts.iter().any(|text| text.contains("# certkeeper ")) {
        assert!(detached.is_ok());
        let left = draft.changes(Direction::Detach);
        assert!(left.is_empty(), "{left:?}");
    }
    true
}

/// The config in `folder`, with a certificate for `a.test` and `www.a.test`.
pub(super) fn attached(server: WebServer, folder: &Path) -> Option<Draft> {
    let mut draft = Draft::new(server, &folder.join("main"), &Attached::default()).ok()?;

    let toml = format!(
        "issuer.ca = {{ directory = 'https://ca.test/dir', accept_terms = true }}\n\
         certificate.web = {{ names = ['a.test', 'www.a.test'], web_server = '{}', redirect = true }}",
        server.name()
    );
    let config = config::parse(&toml, folder).ok().unwrap();
    let wanted: Vec<_> = config
        .certificates
        .values()
        .map(|certificate| Wanted::new(certificate, &config.state_dir, &draft.layout))
        .collect();

    let attach = Attach {
        dialect: &*dialect(server),
        chosen: &wanted,
        others: &[],
        scope: Scope::All,
        is_ready: &|_, _| true,
    };
    attach.apply(&mut draft).ok()?;
    Some(draft)
}

fn dialect(server: WebServer) -> Box<dyn Dialect> {
    match server {
        WebServer::Nginx => Box::new(nginx::Nginx::default()),
        WebServer::Apache => Box::new(apache::Apache),
    }
}

/// Whether the text could make us read a file of this host.
fn may_leave_the_folder(server: WebServer, text: &str) -> bool {
    let nodes = match server {
        WebServer::Nginx => nginx::parse(text, 0),
        WebServer::Apache => apache::parse(text, 0),
    };
    let root = Node::root(nodes.unwrap_or_default());

    root.descendants().into_iter().any(|node| {
        let includes_path =
            node.name.starts_with("include") && node.arg(0).contains(['/', '.', '$']);
        includes_path
            || ["serverroot", "macro"].contains(&node.name.as_str())
            || node.name.contains("${")
    })
}
