//! Whether a listener can have its port, and if not, who has it.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use super::exam::{Exam, on_disk};
use super::{Verdict, needs};
use crate::challenge::{Lease, ListenError, Port, port_holder};
use crate::config::Certificate;
use crate::model::text::some_of;

const CHECK: &str = "port";

pub struct Listener {
    pub port: Port,
    pub addresses: Vec<SocketAddr>,
    pub holder: Holder,
}

pub enum Holder {
    /// This process, until the listener is dropped.
    Doctor { _lease: Lease },
    /// The certkeeper that owns the state, for `redirect` or `stateless`.
    Daemon,
    /// The same, for a challenge.
    Renewal,
    /// Another program, and the error that a renewal would report.
    Other { holder: String, error: String },
    /// Nobody, but only the running certkeeper has the right to bind it.
    Privileged,
    /// With the reason why it cannot be bound.
    Nobody(String),
}

pub async fn take(exam: &Exam, port: Port) -> Listener {
    let http01 = &exam.config.http01;
    let addresses = if port == Port::Http {
        &http01.listen
    } else {
        &exam.config.tlsalpn01.listen
    }
    .clone();
    let holder = match exam.answers.solvers.listen(port).await {
        Ok(lease) => Holder::Doctor { _lease: lease },
        Err(ListenError::Taken(_)) if is_held_by_owner(exam, &addresses).await => {
            if port == Port::Http && (http01.redirect || http01.stateless) {
                Holder::Daemon
            } else {
                Holder::Renewal
            }
        }
        Err(ListenError::Taken(error)) => Holder::Other {
            holder: name_holder(&addresses).await,
            error,
        },
        Err(ListenError::Other(_))
            if exam.keeper.may_bind_low_ports && addresses.iter().any(is_privileged) =>
        {
            Holder::Privileged
        }
        Err(ListenError::Other(error)) => Holder::Nobody(error),
    };
    Listener {
        port,
        addresses,
        holder,
    }
}

impl Listener {
    pub async fn judge(&self, exam: &Exam, certificate: &Certificate) -> Vec<Verdict> {
        let (addresses, challenge) = (some_of(&self.addresses, 4), &certificate.challenge);
        let mut verdicts = vec![match &self.holder {
            Holder::Doctor { .. } => {
                Verdict::ok(CHECK, format!("certkeeper can listen on {addresses}"))
            }
            Holder::Daemon | Holder::Renewal => {
                Verdict::ok(CHECK, format!("the running certkeeper holds {addresses}"))
            }
            Holder::Other { holder, .. } if challenge.before.is_some() => Verdict::ok(
                CHECK,
                format!("{addresses} is in use by {holder}, and `before` is set to free it"),
            ),
            Holder::Other { holder, .. } if !challenge.before_order.is_empty() => Verdict::unknown(
                CHECK,
                format!("{addresses} is in use by {holder}, so `before_order` must free it"),
                "test that with `certkeeper renew --dry-run`",
            ),
            Holder::Privileged => {
                let fix = "run this command with sudo";
                Verdict::unknown(
                    CHECK,
                    format!(
                        "the running certkeeper may bind {addresses}, but this command may not"
                    ),
                    fix,
                )
            }
            Holder::Other { error, .. } | Holder::Nobody(error) => {
                Verdict::failed(CHECK, error, "change `listen`")
            }
        }];
        for (key, command) in [
            ("`before`", &challenge.before),
            ("`after`", &challenge.after),
        ] {
            if let Some(command) = command {
                verdicts.push(needs::command(exam, "command", key, command).await);
            }
        }
        verdicts
    }
}

fn is_privileged(address: &SocketAddr) -> bool {
    TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

async fn name_holder(addresses: &[SocketAddr]) -> String {
    let addresses = addresses.to_vec();
    let holder = on_disk(move || Ok(addresses.into_iter().find_map(port_holder))).await;
    holder
        .ok()
        .flatten()
        .map_or("another program".into(), |holder| holder.to_string())
}

async fn is_held_by_owner(exam: &Exam, addresses: &[SocketAddr]) -> bool {
    let (state, addresses, keeper) = (exam.state.clone(), addresses.to_vec(), exam.keeper.clone());
    let holds_port = exam.config.http01.redirect || exam.config.http01.stateless;
    let look = move || {
        let Some(owner) = state.lock_holder() else {
            return Ok(false);
        };
        let holders: Vec<_> = addresses.into_iter().filter_map(port_holder).collect();
        let is_owner = |holder: &crate::challenge::Holder| match &holder.process {
            Some((_, pid)) => *pid == owner,
            // Only root sees whose a socket is, so its user has to do.
            None => holds_port && holder.user == keeper.user.name,
        };
        Ok(!holders.is_empty() && holders.iter().all(is_owner))
    };
    on_disk(look).await.unwrap_or(false)
}
