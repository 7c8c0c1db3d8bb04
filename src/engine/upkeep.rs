//! The engine's work beside the certificates' steps: the config, the inspection of files, local roots,
//! account contacts, and the ports.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Lane;
use super::request::Outcome;
use super::schedule::{Entry, PANICKED};
use super::{Done, Engine};
use crate::challenge::{Lease, Port};
use crate::config::{self, Config, Issuer, IssuerKind};
use crate::model::{Consumer, Fingerprint, Timestamp, Wait, text};
use crate::plan::backoff::{self, Cost};
use crate::plan::delivery;
use crate::steps::{Halt, Managed, Said, audit, ports};
use crate::store::StoreError;

/// What an inspection may take for each certificate; with very many, inspections grow rarer.
const INSPECTION_SHARE: Duration = Duration::from_millis(10);
const LONGEST_INSPECTION_PAUSE: Duration = Duration::from_secs(600);
const PORT_RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Upkeep {
    /// The jobs that need a listener, and those that install files. `after` waits for both.
    pub port_users: usize,
    pub installing: usize,
    inspection: Option<Wait>,
    roots_due: Option<Timestamp>,
    after: Chore,
    contacts: Chore,
    are_contacts_due: bool,
    /// Keeps port 80 bound, for `redirect` and `stateless`.
    held_port: Option<Lease>,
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
    pub(super) async fn begin(&mut self) {
        let roster = self.handle.shared.roster();
        self.entries =
            roster.managed.iter().map(|(name, managed)| (name.clone(), Entry::new(managed.clone()))).collect();
        if self.is_daemon {
            roster.config_errors().iter().for_each(|error| tracing::error!("a config file is set aside: {error}"));
            self.look_at_everything().await;
        } else {
            self.set_stateless().await;
        }
    }

    /// For a signal, an edit or `certkeeper reload`. A bad main file leaves the last good config at work.
    pub(super) async fn reload(&mut self) -> Outcome {
        if let Err(outcome) = self.read_config().await {
            return *outcome;
        }
        self.look_at_everything().await;
        let (roster, warnings) =
            (self.handle.shared.roster(), self.handle.shared.conditions.borrow().warnings.get("restart").cloned());
        let line = format!("read the config again: {}", text::count(roster.config.certificates.len(), "certificate"));
        tracing::info!("{line}");
        let problems =
            roster.config.set_aside.iter().flat_map(|file| &file.problems).map(|problem| problem.summary()).collect();
        Outcome { lines: vec![line], problems, warnings: warnings.into_iter().collect(), ..Outcome::default() }
    }

    pub(super) async fn read_config(&mut self) -> Result<(), Box<Outcome>> {
        if std::mem::take(&mut self.is_config_fresh) {
            return Ok(());
        }
        let (shared, old) = (self.handle.shared.clone(), self.handle.config());
        let path = old.path.clone();
        let loaded = self.cx.look(move || Ok(config::load(&path))).await.map_err(Outcome::problem)?;
        let errors: Vec<String> =
            loaded.as_ref().err().iter().flat_map(|it| &it.problems).map(|problem| problem.summary()).collect();
        errors
            .iter()
            .for_each(|error| tracing::error!("the config was rejected, and the last good one goes on: {error}"));
        shared.conditions.send_modify(|conditions| conditions.config_errors = errors.clone());
        let Ok(mut config) = loaded else {
            return Err(Outcome { misuse: true, problems: errors, ..Outcome::default() }.into());
        };

        let moved = (config.state_dir != old.state_dir).then(|| {
            format!(
                "`state_dir` needs a restart of certkeeper to change; until then it stays {}",
                old.state_dir.display()
            )
        });
        moved.iter().for_each(|warning| tracing::warn!("{warning}"));
        shared.set_warning("restart", moved);
        config.state_dir.clone_from(&old.state_dir);
        shared.solvers.configure(&config.http01, &config.tlsalpn01);
        shared.registry.configure(&config);
        if config.http01 != old.http01 {
            self.upkeep.held_port = None;
        }
        let earlier_errors = shared.roster().config_errors();
        self.enrol(Arc::new(config)).await;
        for error in shared.roster().config_errors().iter().filter(|error| !earlier_errors.contains(error)) {
            tracing::error!("a config file is set aside: {error}");
        }
        self.set_stateless().await;
        Ok(())
    }

    /// Takes on a config. Only the certificates that it changes are touched.
    pub(super) async fn enrol(&mut self, config: Arc<Config>) {
        let roster = match self.handle.shared.enrol(config).await {
            Ok(roster) => roster,
            Err(error) => return self.handle.shared.set_error("state", Some(error)),
        };
        self.handle.shared.set_error("state", None);
        let mut changed = Vec::new();
        for (name, managed) in &roster.managed {
            match self.entries.get_mut(name) {
                Some(entry) if Arc::ptr_eq(&entry.managed, managed) => continue,
                Some(entry) => {
                    let orders = |it: &Managed| {
                        it.certificate.as_ref().map(|it| (it.request.clone(), it.issuers.clone(), it.challenge.clone()))
                    };
                    if orders(&entry.managed) != orders(managed) {
                        entry.cancel(Lane::Issuance);
                    }
                    entry.cancel(Lane::Verify);
                    if managed.standing.is_retired() && !entry.managed.standing.is_retired() {
                        tracing::info!(
                            certificate = name.as_str(),
                            "retired: it has left the config, and its files stay"
                        );
                    }
                    entry.managed = managed.clone();
                }
                None => drop(self.entries.insert(name.clone(), Entry::new(managed.clone()))),
            }
            changed.push(managed.clone());
        }
        self.entries.retain(|name, entry| roster.managed.contains_key(name) || !entry.is_idle() || entry.passes > 0);
        if !changed.is_empty() {
            self.inspect(changed.clone()).await;
            changed.iter().for_each(|managed| self.consider(&managed.name));
        }
    }

    /// Tends the local roots, and lets the files correct these certificates' records.
    pub(super) async fn inspect(&mut self, certificates: Vec<Arc<Managed>>) {
        self.tend_roots(&certificates).await;
        for (name, result) in audit::reconcile(&self.cx, certificates).await {
            match result {
                Ok(()) | Err(Halt::Store(StoreError::Outdated)) => {}
                Err(halt) => self.snag(&name, &halt.to_string()),
            }
            self.consider(&name);
        }
    }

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

    async fn look_at_everything(&mut self) {
        self.upkeep.retry_now();
        self.routine().await;
        let names: Vec<_> = self.entries.keys().cloned().collect();
        for name in &names {
            if let Some(entry) = self.entries.get_mut(name) {
                entry.urges.recheck = true;
            }
            self.consider(name);
        }
    }

    async fn routine(&mut self) {
        let certificates: Vec<_> = self.entries.values().map(|entry| entry.managed.clone()).collect();
        self.inspect(certificates).await;
        // An idle store writes nothing, and would never find out that its disk has recovered.
        if self.cx.store.trouble().is_some() {
            let _ = self.cx.store.probe().await;
        }
        let _ = self.cx.store.drop_spent_limits().await;
        // An account that the CA had deactivated may have been replaced, and its key with it.
        self.set_stateless().await;
        let is_port_held = self.hold_port().await;

        let declared = || self.entries.values().filter(|entry| entry.managed.certificate.is_some());
        let pause_for =
            |entry: &Entry| self.cx.store.record(&entry.managed.name).lifetime().map(backoff::inspection_interval);
        // Until a certificate is issued, nobody knows how short its life will be.
        let pause = declared()
            .map(|entry| pause_for(entry).unwrap_or(Duration::from_secs(2)))
            .min()
            .unwrap_or(LONGEST_INSPECTION_PAUSE);
        let pause = if is_port_held && self.cx.store.trouble().is_none() { pause } else { pause.min(PORT_RETRY) };
        let least = INSPECTION_SHARE.saturating_mul(self.entries.len().try_into().unwrap_or(u32::MAX));
        self.upkeep.inspection = Some(Wait::new(self.cx.now(), pause.max(least)));
    }

    fn next_inspection(&self) -> Option<Timestamp> {
        self.upkeep.inspection.map(|wait| wait.until).into_iter().chain(self.upkeep.roots_due).min()
    }

    async fn tend_roots(&mut self, certificates: &[Arc<Managed>]) {
        let (shared, config) = (self.handle.shared.clone(), self.handle.config());
        let users = || certificates.iter().filter_map(|managed| managed.certificate.as_ref());
        let is_everything = certificates.len() >= self.entries.len();
        let mut due = self.upkeep.roots_due.filter(|_| !is_everything);
        let mut subjects = Vec::new();
        for issuer in config.issuers.values() {
            let IssuerKind::Local(settings) = &issuer.kind else { continue };
            let subject = format!("root {}", issuer.name);
            if users().any(|certificate| certificate.issuers.iter().any(|used| used.name == issuer.name)) {
                let tended =
                    shared.registry.local(&issuer.name, settings).tend(self.has_delivered_roots(issuer).await).await;
                due =
                    due.into_iter().chain(tended.as_ref().map_or(Some(self.cx.now() + PORT_RETRY), |it| it.next)).min();
                shared.set_warning(
                    &subject,
                    tended.map_or_else(|error| Some(format!("issuer {}: {error}", issuer.name)), |it| it.warning),
                );
            }
            subjects.push(subject);
        }
        shared.conditions.send_if_modified(|conditions| {
            let before = conditions.warnings.len();
            conditions.warnings.retain(|subject, _| !subject.starts_with("root ") || subjects.contains(subject));
            conditions.warnings.len() != before
        });
        self.upkeep.roots_due = due;
    }

    /// Whether every output and service of the issuer's certificates has had its trust bundle as it is now.
    async fn has_delivered_roots(&self, issuer: &Arc<Issuer>) -> bool {
        let (state, settings) = (self.cx.state.clone(), issuer.clone());
        let bundle = self.cx.look(move || Ok(state.trust_bundle(&settings)?)).await.ok().flatten().map(Fingerprint::of);
        let directory = issuer.directory();
        self.entries.values().all(|Entry { managed, .. }| {
            let record = self.cx.store.record(&managed.name);
            let declaration = managed
                .standing
                .declaration()
                .filter(|_| record.current.as_ref().is_some_and(|it| it.directory == directory));
            let takes_trust = |consumer: &Consumer| matches!(consumer, Consumer::Output(_) | Consumer::Service(_));
            declaration.is_none_or(|it| {
                record.trust == bundle && !delivery::owed(it, &record).iter().any(|debt| takes_trust(&debt.consumer))
            })
        })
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
    async fn hold_port(&mut self) -> bool {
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
