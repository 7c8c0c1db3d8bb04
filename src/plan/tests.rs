//! The scene that the table tests of the decisions start from, and the tests of `Facts`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::test_runner::{Config as ProptestConfig, RngSeed};

use super::{ConfigStatus, Declaration, Due, Facts, PlanOptions};
use crate::config::{self, Certificate};
use crate::model::{
    Attempt, CertificateName, Draft, Fingerprint, IssuanceFailure, Issued, Limits, OrderRef, Pause,
    Record, RetryState, Revision, Revocations, Timestamp,
};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

const CONFIG: &str = "
[issuer.a]
directory = 'https://a.test/'
accept_terms = true
[issuer.b]
directory = 'https://b.test/'
accept_terms = true
[certificate.web]
issuer = ['a', 'b']
";

/// One certificate, just issued by the first of two CAs. Times are given as spans since `start`.
pub struct Scene {
    pub name: CertificateName,
    pub certificate: Arc<Certificate>,
    pub config_status: ConfigStatus,
    pub record: Record,
    pub limits: Limits,
    pub revocations: Revocations,
    pub start: Timestamp,
}

impl Scene {
    /// `settings` are more lines of the certificate's section.
    pub fn new(lifetime: Duration, settings: &str) -> Self {
        Self::with_names(lifetime, &["example.org"], settings)
    }

    pub fn with_names(lifetime: Duration, names: &[&str], settings: &str) -> Self {
        let text = format!("{CONFIG}names = {names:?}\n{settings}");
        let config = config::parse(&text, Path::new("/etc")).unwrap();
        let name: CertificateName = "web".parse().unwrap();
        let certificate = config.certificates[&name].clone();
        let declaration = Declaration::of(&certificate, &config);

        let start = Timestamp::from_seconds(1_800_000_000);
        let source = declaration.sources[0].clone();
        let issued = Issued {
            revision: Revision(1),
            request: source.request,
            issuer: source.issuer,
            directory: source.directory,
            serial: "01".into(),
            not_before: start,
            not_after: start + lifetime,
            obtained_at: start,
            fingerprint: Fingerprint::of("leaf"),
            ari_id: None,
            early: 0,
            adopted: false,
            ranks_at: None,
        };
        let mut record = Record::default();
        record.advance_to(issued, start);

        Self {
            name,
            certificate,
            config_status: ConfigStatus::Declared(Arc::new(declaration)),
            record,
            limits: Limits::new(),
            revocations: Revocations::default(),
            start,
        }
    }

    pub fn declaration(&self) -> &Declaration {
        self.config_status.declaration().unwrap()
    }

    pub fn current(&mut self) -> &mut Issued {
        self.record.current.as_mut().unwrap()
    }

    pub fn facts(&self, elapsed: Duration) -> Facts<'_> {
        Facts {
            name: &self.name,
            config_status: &self.config_status,
            record: &self.record,
            limits: &self.limits,
            revocations: &self.revocations,
            now: self.start + elapsed,
            options: PlanOptions::default(),
        }
    }

    /// Applies a rule to the record, as the store would.
    pub fn change<T>(&mut self, elapsed: Duration, rule: impl FnOnce(&mut Draft) -> T) -> T {
        let mut draft = Draft::new(self.record.clone(), self.start + elapsed);
        let result = rule(&mut draft);
        self.record = Record::clone(&draft);
        result
    }

    /// Gives the record a failure with a back-off of an hour.
    pub fn fail(&mut self, elapsed: Duration) {
        let settings = self.declaration().settings;
        let now = self.start + elapsed;
        self.record.failure = Some(Box::new(IssuanceFailure {
            retry: RetryState::after(None, "the CA is down", settings, now, |_| HOUR),
            tried: Vec::new(),
            wasted_order: false,
        }));
    }

    pub fn revoke(&mut self) {
        let current = self.current().clone();
        self.revocations
            .revoke(current.fingerprint, current.not_after, self.start);
    }

    /// An attempt at the next revision from the first CA. It has no order, and is not open yet.
    pub fn attempt(&self) -> Attempt {
        let source = self.declaration().sources[0].clone();
        Attempt {
            number: 7,
            revision: self.record.counter.next(),
            reason: "a test".into(),
            opened_at: self.start,
            request: source.request,
            issuer: source.issuer,
            directory: source.directory,
            endpoint: None,
            early: 0,
            order: None,
            finalized_at: None,
        }
    }

    /// Like `attempt`, with an order.
    pub fn placed_attempt(&self) -> Attempt {
        let order = OrderRef {
            url: "https://a.test/order/1".into(),
            account: "https://a.test/account/1".into(),
            placed_at: self.start,
            links: Default::default(),
        };
        Attempt {
            order: Some(order),
            ..self.attempt()
        }
    }
}

/// The same cases in each run, and no file of failures.
pub fn repeatable_cases() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 200,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn a_pause_lasts_until_its_end_or_for_ever() {
    let mut scene = Scene::new(90 * DAY, "");
    let since = scene.start;
    let end = since + 2 * DAY;
    let cases = [
        (None, 1, Due::Never),
        (Some(end), 1, Due::At(end)),
        (Some(end), 2, Due::Now),
    ];

    assert!(!scene.facts(DAY).is_paused());
    for (until, day, expected) in cases {
        scene.record.owned.pause = Some(Pause { since, until });
        assert_eq!(scene.facts(day * DAY).resumes(), expected);
    }
}

#[test]
fn no_back_off_ends_during_a_pass() {
    let scene = Scene::new(90 * DAY, "");
    let failed = Fingerprint::of("what failed");
    let edited = Fingerprint::of("something else");
    let retry = RetryState::after(None, "it failed", failed, scene.start, |_| HOUR);
    let cases = [
        (false, Duration::ZERO, failed, Due::At(scene.start + HOUR)),
        (false, HOUR, failed, Due::Now),
        (true, HOUR, failed, Due::Never),
        (true, Duration::ZERO, edited, Due::Now),
    ];

    for (once, elapsed, inputs, expected) in cases {
        let mut facts = scene.facts(elapsed);
        facts.options.once = once;
        assert_eq!(facts.retry_due(Some(&retry), inputs), expected);
    }
}
