//! The engine's chores beside the certificates' steps: `after`, account contacts, and the port that is held.

use std::time::Duration;

use super::schedule::PANICKED;
use super::{Done, Engine};
use crate::challenge::{Lease, Port};
use crate::model::{Timestamp, Wait};
use crate::plan::backoff::{self, Cost};
use crate::steps::{Said, ports};

#[derive(Default)]
pub(super) struct Upkeep {
    /// The jobs that need a listener, and those that install files. `after` waits for both.
    pub port_users: usize,
    pub installing: usize,
    pub inspection: Option<Wait>,
    pub roots_due: Option<Timestamp>,
    after: Chore,
    contacts: Chore,
    are_contacts_due: bool,
    /// Keeps port 80 bound, for `redirect` and `stateless`.
    pub held_port: Option<Lease>,
}

/// Something that runs once at a time, and backs off in memory when it fails.
#[derive(Default)]
struct Chore {
    is_running: bool,
    failures: u32,
    wait: Option<Wait>,
}

impl Chore {
    fn may_start(&self, now: Timestamp, retries: bool) -> bool {
        !self.is_running && self.wait.is_none_or(|wait| retries && wait.end(now).is_none())
    }

    fn ended(&mut self, succeeded: bool, now: Timestamp) {
        let failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        let wait = (!succeeded).then(|| Wait::new(now, backoff::pause(Cost::Free, failures, None, 0.0)));
        *self = Self { is_running: false, failures, wait };
    }
}

impl Upkeep {
    /// However often `status` is asked, it causes at most one inspection a second.
    pub fn inspect_soon(&mut self, now: Timestamp) {
        if let Some(wait) = &mut self.inspection {
            wait.until = wait.until.min((wait.since + Duration::from_secs(1)).max(now));
        }
    }

    pub fn retry_now(&mut self) {
        (self.after.wait, self.contacts.wait, self.are_contacts_due) = (None, None, true);
    }

    pub fn is_giving_back(&self) -> bool {
        self.after.is_running
    }
}

impl Engine {
    /// The daemon's routine, whenever it is due.
    pub(super) async fn keep_up(&mut self) {
        let now = self.cx.now();
        if self.is_daemon {
            let is_set_back = self.upkeep.inspection.is_some_and(|wait| wait.since > now + Duration::from_secs(30));
            if is_set_back {
                tracing::warn!("the clock was set back; planning everything again");
                self.look_at_everything().await;
            } else if self.next_inspection().is_some_and(|at| at <= now) {
                self.routine().await;
            }
        }
        if self.upkeep.are_contacts_due && self.upkeep.contacts.may_start(now, self.is_daemon) {
            self.send_contacts();
        }
    }

    pub(super) fn next_upkeep(&self) -> Option<Timestamp> {
        let now = self.cx.now();
        let retries =
            [&self.upkeep.after, &self.upkeep.contacts].map(|chore| chore.wait.and_then(|wait| wait.end(now)));
        retries.into_iter().chain([self.next_inspection()]).flatten().min().filter(|_| self.is_daemon)
    }

    /// A pass is not over while a web server waits for `after`, or a contact is on its way.
    pub(super) fn is_upkeep_due_for_passes(&self) -> bool {
        let Upkeep { after, contacts, are_contacts_due, port_users, .. } = &self.upkeep;
        after.is_running
            || contacts.is_running
            || (*are_contacts_due && contacts.wait.is_none())
            || (self.holds_reloads() && *port_users == 0)
    }

    /// A service that `before` has stopped cannot be reloaded.
    pub(super) fn holds_reloads(&self) -> bool {
        self.upkeep.after.wait.is_none() && !self.cx.store.owed_commands().is_empty()
    }

    pub(super) fn give_back_if_due(&mut self, now: Timestamp) {
        let is_at_rest = self.upkeep.port_users == 0 && self.upkeep.installing == 0;
        if is_at_rest && self.upkeep.after.may_start(now, self.is_daemon) && !self.cx.store.owed_commands().is_empty() {
            self.upkeep.after.is_running = true;
            let shared = self.handle.shared.clone();
            let give_back = async move {
                shared.solvers.closed().await;
                ports::give_back(&shared.cx).await
            };
            self.spawn(give_back, |result| Done::GaveBack(result.unwrap_or_else(|| Err(PANICKED.into()))));
        }
    }

    pub(super) fn gave_back(&mut self, result: Result<(), String>) {
        self.upkeep.after.ended(result.is_ok(), self.cx.now());
        self.handle.shared.set_error("after", result.err());
    }

    pub(super) async fn give_back_at_last(&mut self) {
        self.upkeep.held_port = None;
        self.handle.shared.solvers.closed().await;
        if self.holds_reloads() {
            let result = ports::give_back(&self.cx).await;
            self.gave_back(result);
        }
    }

    pub(super) fn contacts_sent(&mut self, said: Said) {
        self.upkeep.contacts.ended(said.problems.is_empty(), self.cx.now());
        self.upkeep.are_contacts_due |= !said.problems.is_empty();
        if self.upkeep.contacts.failures == 1 {
            said.problems.iter().for_each(|problem| tracing::error!("{problem}"));
        }
        self.handle.shared.set_warning("contact", said.problems.first().cloned());
        self.tell_renewals(&said);
    }

    fn send_contacts(&mut self) {
        (self.upkeep.are_contacts_due, self.upkeep.contacts.is_running) = (false, true);
        let (shared, config) = (self.handle.shared.clone(), self.handle.config());
        let send = async move {
            let mut said = Said::default();
            for (name, settings) in config.issuers.iter().filter_map(|(name, issuer)| Some((name, issuer.acme()?))) {
                match shared.registry.acme(settings).update_contact().await {
                    Ok(true) => tracing::info!("issuer {name}: sent the new contact to the CA"),
                    Ok(false) => {}
                    Err(fault) => {
                        said.problems.push(format!("issuer {name}: the new contact has not reached the CA: {fault}"))
                    }
                }
            }
            said
        };
        self.spawn(send, |said| Done::Contacts(said.unwrap_or_default()));
    }

    /// Says whether the port is held if it should be.
    pub(super) async fn hold_port(&mut self) -> bool {
        let http01 = self.handle.config().http01.clone();
        let mut error = None;
        if (http01.redirect || http01.stateless) && self.upkeep.held_port.is_none() {
            match self.cx.solver.listen(Port::Http).await {
                Ok(lease) => self.upkeep.held_port = Some(lease),
                Err(reason) => {
                    error = Some(format!("cannot hold the HTTP port for `redirect` or `stateless`: {reason}"))
                }
            }
        }
        self.handle.shared.set_error("port", error.clone());
        error.is_none()
    }

    /// Hosts behind one load balancer share the account that has an `account_key_file`.
    pub(super) async fn set_stateless(&self) {
        let (shared, config) = (&self.handle.shared, self.handle.config());
        let issuers = config.issuers.values().filter_map(|issuer| issuer.acme()).filter(|_| config.http01.stateless);
        let thumbprint = match issuers.min_by_key(|issuer| issuer.endpoint.account_key_file.is_none()) {
            Some(issuer) => Some(shared.registry.acme(issuer).thumbprint().await),
            None => None,
        };
        shared.set_error("stateless", thumbprint.clone().and_then(Result::err));
        shared.solvers.set_stateless(thumbprint.and_then(Result::ok));
    }
}
