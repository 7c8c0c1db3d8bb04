//! Asks a server for each name until it serves the current revision, or the time is over.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::judge;
use super::judge::ServerName;
use crate::config::Certificate;
use crate::delivery::verify::{Presented, ProbeError, ProbeErrorKind};
use crate::jobs::Context;
use crate::model::{Fingerprint, Issued, Revision};
use crate::pki::Leaf;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub enum Seen<'q> {
    Current,
    Stopped,
    /// Another revision has become current, and will have its own verification.
    Overtaken,
    VerifyFailure(VerifyFailure<'q>),
}

pub enum VerifyFailure<'q> {
    OtherCertificate(&'q ServerName, Box<Leaf>),
    /// With the subject of the intermediate.
    MissingIssuer(&'q ServerName, String),
    NoCertificate(ProbeError),
}

/// One certificate's current revision, and what has been read from its folder so far.
pub struct Watcher<'a> {
    pub cx: &'a Context,
    pub certificate: &'a Certificate,
    pub current: &'a Issued,
    intermediates: OnceCell<Vec<Leaf>>,
    revisions: OnceCell<Vec<(Fingerprint, Revision)>>,
}

impl<'a> Watcher<'a> {
    pub fn new(cx: &'a Context, certificate: &'a Certificate, current: &'a Issued) -> Self {
        Self {
            cx,
            certificate,
            current,
            intermediates: OnceCell::new(),
            revisions: OnceCell::new(),
        }
    }

    /// Wants the revision `matches` times in a row. If one of `may_be_stopped` is stopped, silence is no fault.
    pub async fn watch<'q>(
        &self,
        questions: &'q [ServerName],
        matches: u32,
        timeout: Duration,
        may_be_stopped: &[String],
    ) -> Seen<'q> {
        let cx = self.cx;
        let (mut spent, mut matched, mut earlier) = (Duration::ZERO, 0, None);
        let mut asked = questions;
        loop {
            let (began, left) = (cx.now(), timeout.saturating_sub(spent));
            let round = self.ask_each(asked, left.max(LONGEST_PAUSE)).await;
            let record = cx.store.record(&self.certificate.name);
            if record
                .current
                .as_ref()
                .is_none_or(|now| now.revision != self.current.revision)
            {
                return Seen::Overtaken;
            }
            // Once all names are right, one is enough to show that the old workers are gone.
            (matched, asked) = round.as_ref().map_or((0, questions), |one| {
                (matched + 1, std::slice::from_ref(*one))
            });
            let is_over = left.is_zero();
            match round {
                Ok(_) if matched >= matches => return Seen::Current,
                Ok(_) => {}
                Err(VerifyFailure::NoCertificate(_))
                    if (spent.is_zero() || is_over)
                        && self.is_any_stopped(may_be_stopped).await =>
                {
                    return Seen::Stopped;
                }
                Err(fault @ VerifyFailure::NoCertificate(_)) if is_over => {
                    return Seen::VerifyFailure(earlier.unwrap_or(fault));
                }
                Err(VerifyFailure::NoCertificate(_)) => {}
                Err(fault) if is_over => return Seen::VerifyFailure(fault),
                Err(fault) => earlier = Some(fault),
            }
            let pause = if matched > 0 {
                FIRST_PAUSE
            } else {
                (spent / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE).min(left)
            };
            cx.effects.sleep(pause).await;
            spent += pause.max(cx.now().since(began));
        }
    }

    /// The revision that this leaf is, if its files are still kept.
    pub async fn revision_of(&self, leaf: &Leaf) -> Option<Revision> {
        let folder = self.cx.state.folder(&self.certificate.name);
        let read = move || {
            let fingerprint =
                |revision| Some(folder.load_public(revision).ok()??.chain.leaf().fingerprint);
            Ok(folder
                .revisions()?
                .into_iter()
                .filter_map(|it| Some((fingerprint(it)?, it)))
                .collect())
        };
        let revisions = self
            .revisions
            .get_or_init(|| async { self.cx.read_blocking(read).await.unwrap_or_default() })
            .await;
        revisions
            .iter()
            .find(|(fingerprint, _)| *fingerprint == leaf.fingerprint)
            .map(|(_, revision)| *revision)
    }

    /// Gives a question that got the current revision. A name that the address does not serve is skipped, unless all are.
    async fn ask_each<'q>(
        &self,
        questions: &'q [ServerName],
        timeout: Duration,
    ) -> Result<&'q ServerName, VerifyFailure<'q>> {
        let (mut matched, mut skipped) = (None, None);
        for question in questions {
            let (fault, may_skip) = match self
                .cx
                .effects
                .presented(&question.target, &self.current.request, timeout)
                .await
            {
                Ok(presented) if presented.leaf.fingerprint == self.current.fingerprint => {
                    if let Some(subject) = self.missing_issuer(&presented).await {
                        return Err(VerifyFailure::MissingIssuer(question, subject));
                    }
                    matched = matched.or(Some(question));
                    continue;
                }
                Ok(Presented { leaf, .. }) => {
                    let may_skip = !self.is_stale(question, &leaf).await;
                    (
                        VerifyFailure::OtherCertificate(question, Box::new(leaf)),
                        may_skip,
                    )
                }
                Err(error) => {
                    let is_unserved =
                        error.kind == ProbeErrorKind::Rejected && !question.is_known_name;
                    let may_skip = is_unserved || error.kind == ProbeErrorKind::NoRoute;
                    (VerifyFailure::NoCertificate(error), may_skip)
                }
            };
            if !may_skip {
                return Err(fault);
            }
            skipped = skipped.or(Some(fault));
        }
        let nothing = || ProbeError {
            kind: ProbeErrorKind::Other,
            message: "there is no address to check".into(),
        };
        matched.ok_or_else(|| skipped.unwrap_or_else(|| VerifyFailure::NoCertificate(nothing())))
    }

    async fn is_stale(&self, question: &ServerName, other: &Leaf) -> bool {
        let name = question.target.name.as_ref();
        if question.is_known_name
            || name.is_some_and(|name| judge::is_meant_for(other, name, self.cx.now()))
        {
            !(name.is_some_and(|name| crate::pki::covers(&other.names, name))
                && self.is_renewed_elsewhere(other))
        } else {
            self.revision_of(other).await.is_some()
        }
    }

    /// Whether it is the current revision of another certificate here, and is not being left to expire.
    fn is_renewed_elsewhere(&self, leaf: &Leaf) -> bool {
        let store = &self.cx.store;
        let is_current = |name| {
            store
                .record(name)
                .current
                .as_ref()
                .is_some_and(|it| it.fingerprint == leaf.fingerprint)
        };
        leaf.not_after.since(self.cx.now()) > leaf.not_after.since(leaf.not_before) / 5
            && store.names().iter().any(is_current)
    }

    async fn missing_issuer(&self, presented: &Presented) -> Option<String> {
        let sent = presented.issuers.as_ref()?;
        let ours = self
            .intermediates
            .get_or_init(|| self.read_intermediates())
            .await;
        let missing = judge::missing_issuer(&presented.leaf, sent, ours)?;
        // A cross-signed copy of a root that clients have anyway may be left out.
        let subject = missing.subject.clone();
        let is_cross_signed = missing.subject != presented.leaf.issuer;
        let is_root = is_cross_signed
            && self
                .cx
                .read_blocking(move || Ok(is_system_root(&subject)))
                .await
                == Ok(true);
        (!is_root).then(|| missing.subject.clone())
    }

    /// None if the files cannot be read, which their own inspection reports.
    async fn read_intermediates(&self) -> Vec<Leaf> {
        // A local issuer signs with the very certificate that clients trust.
        if self
            .certificate
            .issuers
            .iter()
            .all(|issuer| issuer.acme().is_none())
        {
            return Vec::new();
        }
        let (folder, revision) = (
            self.cx.state.folder(&self.certificate.name),
            self.current.revision,
        );
        let stored = self
            .cx
            .read_blocking(move || Ok(folder.load_public(revision)?))
            .await
            .ok()
            .flatten();
        let issuers = stored
            .iter()
            .flat_map(|stored| stored.chain.certificates().skip(1));
        issuers
            .filter(|issuer| issuer.subject != issuer.issuer)
            .cloned()
            .collect()
    }

    async fn is_any_stopped(&self, names: &[String]) -> bool {
        for service in self
            .certificate
            .services
            .iter()
            .filter(|service| names.contains(&service.name))
        {
            if self.cx.effects.is_stopped(service).await {
                return true;
            }
        }
        false
    }
}

fn is_system_root(subject: &str) -> bool {
    let roots = rustls_native_certs::load_native_certs().certs;
    roots
        .iter()
        .filter_map(|der| Leaf::from_der(der).ok())
        .any(|root| root.subject == subject)
}
