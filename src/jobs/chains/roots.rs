//! The roots that a certificate's clients are taken to have.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::config::Certificate;
use crate::os::sync::locked;
use crate::pki::{self, Leaf};
use crate::store::files::StateDir;

/// Reading the system's roots takes hundreds of files, and many certificates may ask in a row.
const SYSTEM_ROOTS_KEPT_FOR: Duration = Duration::from_secs(60);

static SYSTEM_ROOTS: Mutex<Option<(Instant, Vec<Leaf>)>> = Mutex::new(None);

/// Those of the system and of the certificate's issuers. What cannot be read is left out. It blocks.
pub fn known(state: &StateDir, certificate: &Certificate) -> Vec<Leaf> {
    let mut roots = system_roots();
    for issuer in &certificate.issuers {
        if let Ok(Some(pem)) = state.trust_bundle(issuer) {
            roots.extend(pki::bundle(pem.as_bytes()).unwrap_or_default());
        }
    }

    // A bundle may hold intermediates too, which a client that has only the root lacks.
    roots.retain(Leaf::is_self_signed);
    roots
}

/// It blocks.
pub fn system_roots() -> Vec<Leaf> {
    if let Some((read_at, roots)) = &*locked(&SYSTEM_ROOTS)
        && read_at.elapsed() < SYSTEM_ROOTS_KEPT_FOR
    {
        return roots.clone();
    }

    let found = rustls_native_certs::load_native_certs().certs;
    let parsed = found.iter().filter_map(|der| Leaf::from_der(der).ok());
    let roots: Vec<Leaf> = parsed.filter(Leaf::is_self_signed).collect();
    *locked(&SYSTEM_ROOTS) = Some((Instant::now(), roots.clone()));
    roots
}
