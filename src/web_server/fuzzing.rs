//! The fuzzer's check of a server's config: what `attach` edits, `detach` must take back.

use std::collections::BTreeSet;
use std::path::Path;

use super::draft::Draft;
use super::wanted::Wanted;
use super::{Options, apache, nginx, plan, tree};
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
    let detached = plan::detach(&mut draft, &BTreeSet::from(["web".into()]), &[]);
    // With marks of its own, the input was not the config as it was before any edit.
    if !texts.iter().any(|text| text.contains("# certkeeper ")) {
        assert_eq!(detached, Ok(()));
        let left = draft.changes(false);
        assert!(left.is_empty(), "{left:?}");
    }
    true
}

/// The config in `folder`, with a certificate for `a.test` and `www.a.test`.
pub(super) fn attached(server: WebServer, folder: &Path) -> Option<Draft> {
    let mut draft = Draft::new(server, &folder.join("main"), &[], BTreeSet::new()).ok()?;
    let toml = "issuer.ca = { directory = 'https://ca.test/dir', accept_terms = true }\n\
                certificate.web.names = ['a.test', 'www.a.test']";
    let config = config::parse(toml, folder).ok().unwrap();
    let wanted = config
        .certificates
        .values()
        .map(|it| Wanted::new(it, &config.state_dir, &draft.layout));
    let wanted: Vec<_> = wanted.collect();
    let options = Options {
        redirect: true,
        ..Options::default()
    };
    plan::attach(&mut draft, (&wanted, &[]), options, &|_, _| true).ok()?;
    Some(draft)
}

fn may_leave_the_folder(server: WebServer, text: &str) -> bool {
    let parse = if server == WebServer::Nginx {
        nginx::parse
    } else {
        apache::parse
    };
    let root = tree::Node {
        children: parse(text, 0).unwrap_or_default(),
        ..tree::Node::default()
    };
    let leaves = |node: &tree::Node| {
        node.name.starts_with("include") && node.arg(0).contains(['/', '.', '$'])
    };
    root.descendants()
        .into_iter()
        .any(|node| leaves(node) || node.name == "serverroot")
}
