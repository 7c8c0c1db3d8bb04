//! One certificate's folder, and the names in it.

use std::path::PathBuf;

pub(super) const KEY: &str = "privkey.pem";

pub(super) const META: &str = "meta.json";

pub(super) const ORDER: &str = "order.json";

pub(super) const LINKED: [&str; 4] = ["cert.pem", "chain.pem", "fullchain.pem", KEY];

/// The current revision and two to roll back to.
pub(super) const KEPT_REVISIONS: usize = 3;

#[derive(Clone, Debug)]
pub struct Folder(pub(super) PathBuf);
