//! What the tests of this folder share.

use std::time::Duration;

use super::output::Material;
use crate::model::{KeyType, Request};
use crate::os::now;
use crate::pki::Root;
use crate::pki::tests::{DAY, issue, request};

/// Long enough for a machine under heavy load.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A new certificate, from a root of its own.
pub fn material(names: &[&str], key_type: KeyType) -> Material {
    let root = Root::generate("test", now(), 2 * DAY).unwrap();
    let request = Request {
        key_type,
        ..request(names)
    };
    let (key, chain) = issue(&root, &request);
    Material {
        key: Some(key),
        chain,
        trust: Some(root.cert_pem()),
        alias: "web".into(),
    }
}
