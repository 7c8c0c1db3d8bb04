//! Keeps a `conf.d/` that has vanished from retiring the certificates that it declared.

use std::path::Path;
use std::sync::Arc;

use crate::config::{self, Config};
use crate::health::View;
use crate::model::{CertificateName, Record};
use crate::store::files::{StateDir, snapshot};

/// Sets `conf.d/` aside if it is gone, and declared a certificate that is now in no file. `known`
/// are the certificates in the state. It blocks.
pub fn guard_retirement(
    config: &mut Arc<Config>,
    state: &StateDir,
    known: &[(CertificateName, Arc<Record>)],
) {
    let undeclared: Vec<_> = known
        .iter()
        .filter(|(name, _)| !config.certificates.contains_key(name))
        .filter_map(|(name, record)| Some((name, record.source.as_deref()?)))
        .collect();
    config::set_aside_vanished_conf_d(config, |folder| would_retire(folder, &undeclared, state));
}

/// `undeclared` has the file that last declared each certificate.
fn would_retire(folder: &Path, undeclared: &[(&CertificateName, &Path)], state: &StateDir) -> bool {
    let mut strays = undeclared
        .iter()
        .filter(|(_, source)| source.starts_with(folder))
        .peekable();
    if strays.peek().is_none() {
        return false;
    }

    // What was retired before the folder went stays so. Only the snapshot knows which those are.
    let view: View = snapshot::read_latest(state)
        .ok()
        .flatten()
        .unwrap_or_default();
    strays.any(|(name, _)| {
        let entry = view.certificates.get(*name);
        entry.is_none_or(|entry| !entry.config_status.is_retired())
    })
}
