//! A step that is ready, with all that it needs before it may start.

use std::time::Duration;

use super::event::Work;
use super::sizes::Sizes;
use crate::config::{Certificate, Method};
use crate::jobs::issue::{order_hooks, ports};
use crate::model::{
    CertificateName, Command, Fingerprint, Identifier, Record, TargetId, Timestamp,
};
use crate::plan::certificate_set::ManagedCertificate;

/// Within a round, tickets go in the order of their fields: those that have failed least, then those nearest to expiry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    /// Set by the pool.
    pub round: u64,
    pub failures: u32,
    pub expires: Timestamp,
    pub name: CertificateName,
    pub work: Work,
    pub pool: Pool,
    pub capacity: usize,
    /// No two steps that share one of these run at once.
    pub locks: Vec<Lock>,
    pub server: Option<Side>,
    pub uses_port: bool,
    /// The `after` commands that wait for this step.
    pub delays: Vec<Fingerprint>,
    pub settings: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pool {
    Orders(String),
    RenewalInfo(String),
    Sync,
    Answers,
    CleanUp,
    Files,
    Hooks,
    Verify,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lock {
    /// A CA hands the same open order, or the same authorization, to all who ask for a name.
    Name(String),
    /// Hooks written for certbot never expect to run twice at once.
    Hook(Fingerprint),
    /// A `sequential` DNS section, whose provider holds one value at a time.
    Dns(String),
}

/// What an order needs of the host's web server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Running,
    Stopped,
}

impl Ticket {
    /// `issuers` is how many share the places for orders.
    pub(super) fn new(
        managed: &ManagedCertificate,
        record: &Record,
        work: Work,
        sizes: Sizes,
        issuers: usize,
        now: Timestamp,
    ) -> Self {
        let certificate = managed.certificate.as_deref();
        let issuer = certificate.and_then(|certificate| certificate.issuers.first());
        let concurrency = issuer
            .and_then(|issuer| issuer.acme())
            .map_or(8, |acme| acme.concurrency);
        let concurrency = concurrency.min(sizes.orders / issuers.max(1)).max(1);
        let issuer_name = || issuer.map(|issuer| issuer.name.clone()).unwrap_or_default();
        let (pool, capacity) = match work {
            Work::Issue | Work::DryRun => (Pool::Orders(issuer_name()), concurrency),
            Work::RenewalInfo => (Pool::RenewalInfo(issuer_name()), concurrency),
            Work::Sync => (Pool::Sync, sizes.files),
            // Another host's order waits for it, and it holds nothing but memory.
            Work::Answer => (Pool::Answers, usize::MAX),
            Work::CleanUp => (Pool::CleanUp, sizes.commands),
            Work::Files => (Pool::Files, sizes.files),
            Work::Hook => (Pool::Hooks, sizes.commands),
            Work::Verify => (Pool::Verify, sizes.verifications),
        };
        let is_acme = |certificate: &&Certificate| {
            certificate
                .issuers
                .iter()
                .any(|issuer| issuer.acme().is_some())
        };
        let ordered = certificate
            .filter(|_| matches!(work, Work::Issue | Work::DryRun | Work::Answer))
            .filter(is_acme);
        let mut locks: Vec<Lock> = match (ordered, certificate) {
            (Some(certificate), _) if work != Work::Answer => order_locks(certificate),
            (_, Some(certificate)) if work == Work::Hook => certificate
                .deploy_hooks
                .iter()
                .map(|hook| Lock::Hook(hook.fingerprint()))
                .collect(),
            _ => Vec::new(),
        };
        locks.sort();
        locks.dedup();
        Self {
            round: 0,
            failures: failures(record, work),
            // One that is in use and about to expire is more pressing than one that nobody has yet.
            expires: record
                .current
                .as_ref()
                .map_or(now + Duration::from_secs(3600), |current| current.not_after),
            name: managed.name.clone(),
            work,
            pool,
            capacity,
            locks,
            server: ordered.and_then(side),
            uses_port: ordered.is_some_and(|certificate| !ports::needed(certificate).is_empty()),
            delays: certificate
                .map(|certificate| delays(certificate, work))
                .unwrap_or_default(),
            settings: settings(managed),
        }
    }

    /// Whether the certificate is still declared as it was when this was made.
    pub(super) fn is_for(&self, managed: &ManagedCertificate) -> bool {
        self.settings == settings(managed)
    }
}

fn order_locks(certificate: &Certificate) -> Vec<Lock> {
    let of_name = |name: &Identifier| match certificate.challenge.method(name) {
        Method::Dns(dns) if dns.sequential => {
            vec![Lock::Name(name.base()), Lock::Dns(dns.name.clone())]
        }
        _ => vec![Lock::Name(name.base())],
    };
    certificate.request.names.iter().flat_map(of_name).collect()
}

fn settings(managed: &ManagedCertificate) -> Option<Fingerprint> {
    managed
        .config_status
        .declaration()
        .map(|declaration| declaration.settings)
}

fn failures(record: &Record, work: Work) -> u32 {
    let of_deliveries = |is_kind: fn(&TargetId) -> bool| {
        let deliveries = record
            .deliveries
            .iter()
            .filter(|(consumer, _)| is_kind(consumer));
        deliveries
            .filter_map(|(_, delivery)| Some(delivery.retry.as_ref()?.count))
            .min()
    };
    let count = match work {
        Work::Files => of_deliveries(|it| matches!(it, TargetId::Files | TargetId::Output(_))),
        Work::Hook => of_deliveries(|it| matches!(it, TargetId::Hook(_))),
        Work::Verify => of_deliveries(|it| matches!(it, TargetId::Verify(_))),
        _ => record.failure.as_ref().map(|failure| failure.retry.count),
    };
    count.unwrap_or(0)
}

fn side(certificate: &Certificate) -> Option<Side> {
    let has_webroot = |name| matches!(certificate.challenge.method(name), Method::Webroot(_));
    match ports::restart_commands(certificate).is_empty() {
        false => Some(Side::Stopped),
        true => certificate
            .request
            .names
            .iter()
            .any(has_webroot)
            .then_some(Side::Running),
    }
}

/// `after` follows the installation, so that the server starts with the new certificate. `after_order` follows the
/// deploy hooks too, as certbot's post hook does.
fn delays(certificate: &Certificate, work: Work) -> Vec<Fingerprint> {
    let after_order = order_hooks::closing_commands(certificate);
    match work {
        Work::Issue | Work::DryRun | Work::Answer | Work::Files => certificate
            .challenge
            .after
            .iter()
            .chain(&after_order)
            .map(Command::fingerprint)
            .collect(),
        Work::Hook => after_order.iter().map(Command::fingerprint).collect(),
        _ => Vec::new(),
    }
}
