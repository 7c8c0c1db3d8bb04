//! All that is stored about one certificate. A change to these types is a change of the state's format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Consumer, Delivery, Endpoint, Fingerprint, Ledger, Request, Revision, Timestamp, Wait};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The highest revision ever committed. It only rises.
    pub counter: Revision,
    /// The ID of the last attempt that was opened.
    pub attempts: u64,
    /// How many events were added to its history.
    pub events: u64,
    /// Failed attempts and deliveries, ever.
    pub failures: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Issued>,
    /// When `current` or `trust` last changed, which is when its deliveries became owed.
    pub changed_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<Damage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Box<Attempt>>,
    /// A `--force` that is not met yet.
    pub forced: bool,
    /// When that was last asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Timestamp>,
    /// The next revision gets a new key, whatever `reuse_key` says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wants_new_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Failure>>,
    /// What the CA last said about renewing `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Advice>,
    /// The trust bundle that is delivered with the certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<Fingerprint>,
    pub deliveries: BTreeMap<Consumer, Delivery>,
    #[serde(skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
    /// The sizes and times of its files when they were last found whole. While they are the same, none is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Fingerprint>,
    /// The config file that last declared it. While that file is set aside, the certificate is not retired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preflight: Option<Box<super::preflight::Preflight>>,
    /// The optional names that cannot be validated.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<super::Identifier, super::extras::Absence>,
    /// When a revision last lacked one of those that the one before it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_key: Option<Box<super::extras::NextKey>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<super::extras::Offer>,
    /// The end of an imported revision that was replaced, which its services have until their first reload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Box<super::fleet::Followed>>,
    /// The attempt whose order was seen in `processing`, and when that first was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processing: Option<(u64, Timestamp)>,
}

impl Record {
    /// The current revision, if its key is still there.
    pub fn usable(&self) -> Option<&Issued> {
        self.current.as_ref().filter(|_| self.damage != Some(Damage::KeyLost))
    }

    pub fn is_revoked(&self) -> bool {
        self.current.as_ref().is_some_and(|current| self.ledger.revoked.contains_key(&current.revision))
    }

    /// What its back-off and thresholds scale with. Unknown before the first issuance.
    pub fn lifetime(&self) -> Option<Duration> {
        self.current.as_ref().map(Issued::lifetime)
    }

    /// The open attempt, if it has this number.
    pub fn attempt_mut(&mut self, number: u64) -> Option<&mut Attempt> {
        self.attempt.as_deref_mut().filter(|attempt| attempt.number == number)
    }

    /// Makes `issued` the current revision, and forgets what concerned the one before.
    pub fn switch_to(&mut self, issued: Issued, now: Timestamp) {
        if issued.revision <= self.counter {
            self.owe_hooks_and_reloads();
        }
        self.counter = self.counter.max(issued.revision);
        self.adopted_until = self.current.as_ref().filter(|current| current.adopted).map(|current| current.not_after);
        self.current = Some(issued);
        self.changed_at = now;
        self.damage = None;
        (self.advice, self.fleet, self.processing) = (None, None, None);
        self.stamp = None;
        // Until it is installed, a `current` link that points elsewhere is no damage.
        if let Some(files) = self.deliveries.get_mut(&Consumer::Files) {
            files.done = None;
        }
    }

    /// For a revision that is current again: a hook or reload for the one in between may have left no record.
    pub(crate) fn owe_hooks_and_reloads(&mut self) {
        let commands = self.deliveries.iter_mut();
        let commands = commands.filter(|(it, _)| matches!(it, Consumer::Hook(_) | Consumer::Service(_)));
        commands.for_each(|(_, delivery)| delivery.done = None);
    }

    /// Takes a new revision, which meets every wish for one.
    pub fn advance_to(&mut self, issued: Issued, now: Timestamp) {
        self.left_out.retain(|name, _| !issued.request.names.contains(name));
        let had = |name| self.current.as_ref().is_some_and(|current| current.request.names.contains(name));
        self.dropped_at = if self.left_out.keys().any(had) {
            Some(now)
        } else {
            self.dropped_at.filter(|_| !self.left_out.is_empty())
        };
        self.offer = None;
        self.switch_to(issued, now);
        self.attempt = None;
        self.failure = None;
        (self.forced, self.forced_at, self.wants_new_key) = (false, None, false);
        self.ledger.rollback = None;
    }

    pub fn is_private(&self) -> bool {
        self.attempt.is_some() || !self.ledger.published.is_empty() || !self.ledger.services.is_empty()
    }

    /// A copy that any user may see: proxy URLs and the arguments of commands may hold passwords.
    pub fn public(&self) -> Self {
        let mut copy = self.clone();
        copy.ledger.published.clear();
        copy.ledger.services.clear();
        if let Some(attempt) = &mut copy.attempt {
            attempt.endpoint = None;
        }
        copy
    }
}

/// A revision: what was requested, from whom, and what came back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issued {
    pub revision: Revision,
    pub request: Request,
    pub issuer: String,
    pub directory: String,
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// By our clock, which may differ from the CA's.
    pub obtained_at: Timestamp,
    /// Of the leaf.
    pub fingerprint: Fingerprint,
    /// RFC 9773, section 4.1.
    pub ari_id: Option<String>,
    /// How many early renewals in a row led to it.
    pub early: u32,
    /// It was imported. The client that got it has already run its hooks and reloaded its services.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// In a fleet, just after the certificate that it replaced, if `not_before` is no later than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks_at: Option<Timestamp>,
}

impl Issued {
    pub fn lifetime(&self) -> Duration {
        self.not_after.since(self.not_before)
    }
}

/// Why the current revision cannot go on, however long it is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    KeyLost,
    /// Its local issuer's trust bundle no longer holds the root that signed it.
    RootLost,
}

/// The one try at the next revision that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// Its ID. It is random, so that a store that was lost or restored cannot mistake it for another. 0 is a dry run.
    pub number: u64,
    pub revision: Revision,
    pub reason: String,
    pub opened_at: Timestamp,
    pub request: Request,
    pub issuer: String,
    pub directory: String,
    /// `None` for a local issuer.
    pub endpoint: Option<Endpoint>,
    /// Becomes `Issued::early`.
    pub early: u32,
    pub order: Option<OrderRef>,
    /// When the CSR was first sent. A crash can lose this, so only the CA can say that it was not.
    pub finalized_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OrderRef {
    pub url: String,
    /// The account's URL: no other account can read the order.
    pub account: String,
    pub placed_at: Timestamp,
    #[serde(default, skip_serializing_if = "super::order::Links::is_empty")]
    pub links: super::order::Links,
}

/// Failures to issue, since the last success.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub trouble: Trouble,
    /// The directories that failed in this round of fallbacks, in order.
    pub tried: Vec<String>,
    /// Whether an order was spent in vain since the last edit.
    pub wasted_order: bool,
}

/// Something that failed, and when it is tried again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trouble {
    pub error: String,
    /// Failures in a row.
    pub count: u32,
    /// The first of them.
    pub since: Timestamp,
    pub wait: Wait,
    /// The settings and content that failed. When they change, the wait is over.
    pub about: Fingerprint,
}

impl Trouble {
    /// The trouble after one more failure. `pause` turns the count into the back-off.
    pub fn after(
        earlier: Option<&Self>,
        error: &str,
        about: Fingerprint,
        now: Timestamp,
        pause: impl FnOnce(u32) -> Duration,
    ) -> Self {
        let count = earlier.filter(|it| it.about == about).map_or(1, |it| it.count.saturating_add(1));
        Self {
            error: super::text::one_line(error, 2000),
            count,
            since: earlier.map_or(now, |it| it.since.min(now)),
            wait: Wait::new(now, pause(count)),
            about,
        }
    }

    /// Ends the wait.
    pub fn hurry(&mut self) {
        self.wait.until = self.wait.since;
    }

    pub fn is_hurried(&self) -> bool {
        self.wait.until <= self.wait.since
    }
}

/// An answer to a request for renewal information (RFC 9773), or the lack of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Advice {
    /// Until when the CA asked not to be asked again.
    pub fresh: Wait,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Drawn once for each window.
    pub chosen: Timestamp,
}
