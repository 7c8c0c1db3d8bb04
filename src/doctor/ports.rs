//! Whether a listener can have its port, and if not, who has it.

use std::net::SocketAddr;

use super::exam::{Exam, on_disk};
use super::{Verdict, needs};
use crate::challenge::{Lease, ListenError, Port, Solver, port_holder};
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
    /// With the error that names it.
    Other(String),
    /// With the reason why it cannot be bound.
    Nobody(String),
}

pub async fn take(exam: &Exam, port: Port) -> Listener {
    let http01 = &exam.config.http01;
    let addresses = if port == Port::Http { &http01.listen } else { &exam.config.tlsalpn01.listen }.clone();
    let holder = match exam.answers.solvers.listen(port).await {
        Ok(lease) => Holder::Doctor { _lease: lease },
        Err(ListenError::Taken(_)) if is_held_by_owner(exam, &addresses).await => {
            if port == Port::Http && (http01.redirect || http01.stateless) { Holder::Daemon } else { Holder::Renewal }
        }
        Err(ListenError::Taken(error)) => Holder::Other(error),
        Err(ListenError::Other(error)) => Holder::Nobody(error),
    };
    Listener { port, addresses, holder }
}

impl Listener {
    pub async fn judge(&self, exam: &Exam, certificate: &Certificate) -> Vec<Verdict> {
        let (addresses, challenge) = (some_of(&self.addresses, 4), &certificate.challenge);
        let mut verdicts = vec![match &self.holder {
            Holder::Doctor { .. } => Verdict::ok(CHECK, format!("certkeeper can listen on {addresses}")),
            Holder::Daemon | Holder::Renewal => Verdict::ok(CHECK, format!("the running certkeeper holds {addresses}")),
            Holder::Other(error) if challenge.before.is_some() => {
                let holder = error.split_once("; ").map_or(&**error, |(holder, _)| holder);
                let holder = holder.strip_prefix("cannot listen on ").unwrap_or(holder);
                Verdict::ok(CHECK, format!("{holder}, and `before` is there to free it"))
            }
            Holder::Nobody(error) if error.contains("Permission denied") && exam.keeper.may_bind_low_ports => {
                let fix = "run this command with sudo";
                Verdict::unknown(
                    CHECK,
                    format!("the running certkeeper may bind {addresses}, but this command may not"),
                    fix,
                )
            }
            Holder::Other(error) | Holder::Nobody(error) => Verdict::failed(CHECK, error, "change `listen`"),
        }];
        for (key, command) in [("`before`", &challenge.before), ("`after`", &challenge.after)] {
            if let Some(command) = command {
                verdicts.push(needs::command(exam, "command", key, command).await);
            }
        }
        verdicts
    }
}

async fn is_held_by_owner(exam: &Exam, addresses: &[SocketAddr]) -> bool {
    let (state, addresses, keeper) = (exam.state.clone(), addresses.to_vec(), exam.keeper.clone());
    let holds_port = exam.config.http01.redirect || exam.config.http01.stateless;
    let look = move || {
        let Some(owner) = state.lock_holder() else { return Ok(false) };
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
