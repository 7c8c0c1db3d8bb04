//! Binding the listeners, and borrowing their ports from a web server with `before` and `after`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::order_hooks;
use crate::challenge::{Lease, ListenError, Port};
use crate::config::{Certificate, Method};
use crate::jobs::Context;
use crate::model::{Command, Fingerprint, Problem};

/// As long as systemd gives a unit to stop or start.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(90);
/// A server may still hold its port for a moment after `before` has returned.
const RELEASE_POLL: Duration = Duration::from_millis(50);
const RELEASE_POLLS: u32 = 100;

/// For each `before` in this batch, its `after` and what became of it, so that it runs once.
#[derive(Default)]
pub struct Borrowed(HashMap<Fingerprint, (Fingerprint, Result<(), Problem>)>);

/// The listeners that a certificate's names are validated through.
pub fn needed(certificate: &Certificate) -> BTreeSet<Port> {
    let ports = certificate.request.names.iter().filter_map(|name| {
        match certificate.challenge.method(name) {
            Method::HttpListener => Some(Port::Http),
            Method::TlsAlpnListener => Some(Port::TlsAlpn),
            Method::Webroot(_) | Method::Dns(_) | Method::DnsPersist | Method::HttpCommand(_) => {
                None
            }
        }
    });
    ports
        .filter(|_| {
            certificate
                .issuers
                .iter()
                .any(|issuer| issuer.acme().is_some())
        })
        .collect()
}

pub async fn listen(cx: &Context, certificate: &Certificate) -> Result<Vec<Lease>, Problem> {
    let mut leases = Vec::new();
    for port in needed(certificate) {
        let mut borrowed = cx.borrowed.lock().await;
        let lease = match (
            cx.solver.listen(port).await,
            &certificate.challenge.before,
            &certificate.challenge.after,
        ) {
            (Err(ListenError::Taken(_)), Some(before), Some(after)) => {
                match borrowed.0.entry(before.fingerprint()) {
                    Entry::Occupied(earlier) => earlier.get().1.clone()?,
                    Entry::Vacant(slot) => {
                        // Only an owed `after` ends the batch, so nothing is remembered without one.
                        cx.store.owe_command(after).await?;
                        slot.insert((after.fingerprint(), borrow(cx, port, before).await))
                            .1
                            .clone()?;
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

/// The commands that may start a server which this certificate's order has stopped to get its port.
pub fn restart_commands(certificate: &Certificate) -> Vec<Command> {
    let commands = certificate
        .challenge
        .after
        .iter()
        .cloned()
        .chain(order_hooks::closing_commands(certificate));
    if needed(certificate).is_empty() {
        Vec::new()
    } else {
        commands.collect()
    }
}

/// Runs every `after` that is owed. The listeners are closed by now.
pub async fn give_back(cx: &Context) -> Result<(), Problem> {
    let mut result = Ok(());
    for after in cx.store.pending_commands() {
        result = run_pending(cx, &after).await.and(result);
    }
    result
}

/// Runs an `after` or `after_order` that is owed. While a `before` is undone, no listener can bind.
pub async fn run_pending(cx: &Context, after: &Command) -> Result<(), Problem> {
    let mut borrowed = cx.borrowed.lock().await;
    let earlier = borrowed.0.len();
    borrowed
        .0
        .retain(|_, (undone_by, _)| *undone_by != after.fingerprint());
    let _borrowed = (borrowed.0.len() != earlier).then_some(borrowed);
    let result = order_hooks::close(cx, after).await;
    result.map_err(|error| {
        format!("`after` failed, so the server that `before` stopped may be down: {error}")
    })?;
    tracing::info!("ran `after` ({after})");
    Ok(())
}

async fn borrow(cx: &Context, port: Port, before: &Command) -> Result<(), Problem> {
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
