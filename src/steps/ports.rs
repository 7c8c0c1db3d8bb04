//! Binding the listeners, and borrowing their ports from a web server with `before` and `after`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Context;
use crate::challenge::{Lease, ListenError, Port};
use crate::config::{Certificate, Method};
use crate::model::{Command, Fingerprint};

/// As long as systemd gives a unit to stop or start.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(90);
/// A server may still hold its port for a moment after `before` has returned.
const RELEASE_POLL: Duration = Duration::from_millis(50);
const RELEASE_POLLS: u32 = 100;

/// What became of each `before` in this batch, so that it runs once.
#[derive(Default)]
pub(super) struct Borrowed(HashMap<Fingerprint, Result<(), String>>);

/// The listeners that a certificate's names are proved by.
pub fn needed(certificate: &Certificate) -> BTreeSet<Port> {
    let ports = certificate.request.names.iter().filter_map(|name| match certificate.challenge.method(name) {
        Method::HttpListener => Some(Port::Http),
        Method::TlsAlpnListener => Some(Port::TlsAlpn),
        Method::Webroot(_) | Method::Dns(_) | Method::HttpCommand(_) => None,
    });
    ports.filter(|_| certificate.issuers.iter().any(|issuer| issuer.acme().is_some())).collect()
}

pub(super) async fn listen(cx: &Context, certificate: &Certificate) -> Result<Vec<Lease>, String> {
    let mut leases = Vec::new();
    for port in needed(certificate) {
        let mut borrowed = cx.borrowed.lock().await;
        let lease = match (cx.solver.listen(port).await, &certificate.challenge.before, &certificate.challenge.after) {
            (Err(ListenError::Taken(_)), Some(before), Some(after)) => {
                match borrowed.0.entry(before.fingerprint()) {
                    Entry::Occupied(earlier) => earlier.get().clone()?,
                    Entry::Vacant(slot) => {
                        // Only an owed `after` ends the batch, so nothing is remembered without one.
                        cx.store.owe_command(after).await?;
                        slot.insert(borrow(cx, port, before).await).clone()?;
                    }
                }
                cx.solver.listen(port).await
            }
            (result, ..) => result,
        };
        leases.push(lease.map_err(|error| error.to_string())?);
    }
    Ok(leases)
}

/// Runs every `after` that is owed. The listeners are closed by now, and none can bind meanwhile.
pub async fn give_back(cx: &Context) -> Result<(), String> {
    let mut borrowed = cx.borrowed.lock().await;
    borrowed.0.clear();
    let mut result = Ok(());
    for after in cx.store.owed_commands() {
        match cx.effects.run(&after, COMMAND_TIMEOUT).await {
            Ok(()) => {
                tracing::info!("ran `after` ({after}) to give the port back");
                // If this is not stored, the next start runs it once more, which is harmless.
                let _ = cx.store.command_ran(&after).await;
            }
            Err(error) => {
                result = Err(format!("`after` failed, so the server that `before` stopped may be down: {error}"))
            }
        }
    }
    result
}

async fn borrow(cx: &Context, port: Port, before: &Command) -> Result<(), String> {
    cx.effects
        .run(before, COMMAND_TIMEOUT)
        .await
        .map_err(|error| format!("the port is taken, and `before` failed: {error}"))?;
    tracing::info!("ran `before` ({before}) to free the port");
    for _ in 0..RELEASE_POLLS {
        if !matches!(cx.solver.listen(port).await, Err(ListenError::Taken(_))) {
            break;
        }
        cx.effects.sleep(RELEASE_POLL).await;
    }
    Ok(())
}
