use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::backoff::Cost;
use super::issuance::Step;
use super::{backoff, issuance, *};
use crate::model::order::AriResponse;
use crate::model::{IssuanceFailure, Issued, Revision, Wait};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// One certificate, just issued by the first of two CAs.
pub struct Scene {
    pub name: CertificateName,
    pub config_status: ConfigStatus,
    pub record: Record,
    pub limits: Limits,
    pub start: Timestamp,
}

impl Scene {
    pub fn new(lifetime: Duration, settings: &str) -> Self {
        let text = format!(
            "[issuer.a]\ndirectory = 'https://a.test/'\naccept_terms = true\n[issuer.b]\ndirectory = 'https://b.test/'\n\
             accept_terms = true\n[certificate.web]\nnames = 'example.org'\nissuer = ['a', 'b']\n{settings}"
        );
        let (config, name) = (
            crate::config::parse(&text, Path::new("/etc")).unwrap(),
            "web".parse().unwrap(),
        );
        let declaration = Declaration::of(&config.certificates[&name], &config);
        let (
            start,
            Source {
                issuer,
                directory,
                request,
                ..
            },
        ) = (
            Timestamp::from_seconds(1_800_000_000),
            declaration.sources[0].clone(),
        );
        let (not_after, fingerprint) = (start + lifetime, Fingerprint::of("leaf"));
        let issued = Issued {
            revision: Revision(1),
            request,
            issuer,
            directory,
            serial: "01".into(),
            not_before: start,
            not_after,
            obtained_at: start,
            fingerprint,
            ari_id: None,
            early: 0,
            adopted: false,
            ranks_at: None,
        };
        let mut record = Record::default();
        record.advance_to(issued, start);
        Self {
            name,
            config_status: ConfigStatus::Declared(Arc::new(declaration)),
            record,
            limits: Limits::new(),
            start,
        }
    }

    pub fn declaration(&self) -> &Declaration {
        self.config_status.declaration().unwrap()
    }

    pub fn fail(&mut self, after: Duration) {
        let trouble = RetryState::after(
            None,
            "the CA is down",
            self.declaration().settings,
            self.start + after,
            |_| HOUR,
        );
        self.record.failure = Some(Box::new(IssuanceFailure {
            retry: trouble,
            tried: Vec::new(),
            wasted_order: false,
        }));
    }

    fn facts(&self, after: Duration) -> Facts<'_> {
        let Self {
            name,
            config_status,
            record,
            limits,
            start,
        } = self;
        Facts {
            name,
            config_status,
            record,
            limits,
            now: *start + after,
            options: PlanOptions::default(),
        }
    }

    fn current(&mut self) -> &mut Issued {
        self.record.current.as_mut().unwrap()
    }

    fn renews_after(&self, now: Duration) -> Duration {
        issuance::need(&self.facts(now), self.declaration())
            .at
            .since(self.start)
    }

    fn advise(&mut self, now: Duration, start: Timestamp, end: Timestamp, jitter: f64) {
        let suggestion = AriResponse {
            start,
            end,
            explanation_url: None,
            retry_after: None,
        };
        let (current, earlier) = (
            self.record.current.as_ref().unwrap(),
            self.record.renewal_info.as_ref(),
        );
        self.record.renewal_info = Some(renewal::advice(
            current,
            earlier,
            &suggestion,
            self.start + now,
            jitter,
        ));
    }
}

#[test]
fn without_advice_it_renews_at_two_thirds_or_for_short_lifetimes_at_half() {
    assert_eq!(Scene::new(90 * DAY, "").renews_after(HOUR), 60 * DAY);
    assert_eq!(Scene::new(6 * DAY, "").renews_after(HOUR), 3 * DAY);
    assert_eq!(
        Scene::new(90 * DAY, "renew_before = '7d'").renews_after(HOUR),
        83 * DAY
    );
    assert_eq!(
        Scene::new(6 * DAY, "renew_before = '30d'").renews_after(HOUR),
        3 * DAY
    );
}

#[test]
fn a_window_is_followed_as_far_as_it_makes_sense() {
    // From, to, and the renewal that follows, in days of a 90-day life, asked on day 20.
    for (from, to, expected) in [
        (40, 42, 41.0),
        (80, 82, 67.5),
        (10, 80, 60.0),
        (42, 40, 60.0),
        (1, 2, 20.0),
    ] {
        let mut scene = Scene::new(90 * DAY, "");
        scene.advise(
            20 * DAY,
            scene.start + from * DAY,
            scene.start + to * DAY,
            0.5,
        );
        assert_eq!(
            scene.renews_after(20 * DAY),
            DAY.mul_f64(expected),
            "days {from} to {to}"
        );
    }
}

#[test]
fn the_moment_is_drawn_once_for_each_window_and_renew_before_is_the_latest() {
    let mut scene = Scene::new(90 * DAY, "renew_before = '40d'");
    for jitter in [0.0, 1.0] {
        scene.advise(DAY, scene.start + 40 * DAY, scene.start + 42 * DAY, jitter);
        assert_eq!(scene.renews_after(DAY), 40 * DAY);
    }
    scene.advise(DAY, scene.start + 60 * DAY, scene.start + 62 * DAY, 0.5);
    assert_eq!(scene.renews_after(DAY), 50 * DAY);
}

#[test]
fn a_window_that_is_always_past_stays_under_five_certificates_a_week() {
    let mut elapsed = Duration::ZERO;
    for early in 0..4 {
        let mut scene = Scene::new(90 * DAY, "");
        scene.current().early = early;
        scene.advise(
            Duration::ZERO,
            scene.start - 2 * HOUR,
            scene.start - HOUR,
            0.5,
        );
        assert_eq!(scene.renews_after(Duration::ZERO).is_zero(), early == 0);
        elapsed += scene.renews_after(Duration::ZERO);
    }
    assert!(elapsed > 7 * DAY, "five certificates in {elapsed:?}");
}

#[test]
fn a_certificate_that_is_due_on_arrival_gets_half_of_what_it_has_left() {
    let mut scene = Scene::new(90 * DAY, "");
    scene.current().obtained_at = scene.start + 70 * DAY;
    assert_eq!(scene.renews_after(70 * DAY), 80 * DAY);
    // Once the clock is right again, its own dates count.
    assert_eq!(scene.renews_after(DAY), 60 * DAY);
}

#[test]
fn the_fallback_is_due_when_half_of_the_remaining_time_has_gone() {
    let mut scene = Scene::new(90 * DAY, "");
    scene.fail(60 * DAY);
    let fallback = |scene: &Scene, after| {
        issuance::fallback(&scene.facts(after), scene.declaration(), "https://a.test/")
    };
    assert_eq!(fallback(&scene, 74 * DAY), None);
    assert_eq!(
        fallback(&scene, 75 * DAY),
        Some(vec!["https://a.test/".into()])
    );
    scene.record.current = None;
    assert!(fallback(&scene, 60 * DAY).is_some());
}

#[test]
fn an_edit_or_a_clock_set_back_ends_the_back_off() {
    let mut scene = Scene::new(90 * DAY, "");
    scene.fail(70 * DAY);
    assert_eq!(
        issuance::next(&scene.facts(70 * DAY)),
        Next::At(scene.start + 70 * DAY + HOUR)
    );
    assert!(matches!(
        issuance::next(&scene.facts(65 * DAY)),
        Next::Do(Step::Open {
            revision: Revision(2),
            source: 0,
            ..
        })
    ));
    scene.config_status = Scene::new(90 * DAY, "webroot = '/srv'").config_status;
    assert!(matches!(
        issuance::next(&scene.facts(70 * DAY)),
        Next::Do(Step::Open { .. })
    ));
}

#[test]
fn a_new_root_signs_only_once_it_is_delivered_or_nothing_else_is_left() {
    use roots::{Generation, Step};
    let at = |days: u32| Timestamp::from_seconds(1_800_000_000) + days * DAY;
    let (old, new) = (
        Generation {
            number: 1,
            not_before: at(0),
            not_after: at(110),
        },
        Generation {
            number: 2,
            not_before: at(50),
            not_after: at(160),
        },
    );
    let next = |roots: &[Generation], active, day, is_delivered| {
        roots::next(roots, Some(active), 10 * DAY, at(day), || is_delivered)
    };
    assert_eq!(next(&[old], 1, 1, true), Next::At(at(50)));
    assert_eq!(next(&[old], 1, 50, true), Next::Do(Step::Introduce));
    assert_eq!(next(&[old, new], 1, 50, true), Next::At(at(90)));
    assert!(matches!(next(&[old, new], 1, 100, false), Next::At(_)));
    assert_eq!(next(&[old, new], 1, 90, true), Next::Do(Step::Activate(2)));
    assert_eq!(
        next(&[old, new], 1, 109, false),
        Next::Do(Step::Activate(2))
    );
    assert_eq!(next(&[old, new], 2, 110, true), Next::Do(Step::Drop(1)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_lifetime_gets_ten_tries_after_it_is_due(seconds in 30u64..400 * 86_400, cost in 0usize..3) {
        let (lifetime, cost) = (Duration::from_secs(seconds), [Cost::Free, Cost::Order, Cost::Issuance][cost]);
        let ten_tries: Duration = (1..10).map(|count| backoff::pause(cost, count, Some(lifetime), 0.0)).sum();
        prop_assert!(ten_tries <= lifetime / 3);
        prop_assert!(!backoff::pause(cost, u32::MAX, Some(lifetime), 1.0).is_zero());
    }

    #[test]
    fn no_window_puts_a_renewal_off_past_three_quarters(start in any::<i64>(), end in any::<i64>(), near in any::<bool>(), jitter in 0.0..=1.0) {
        let mut scene = Scene::new(90 * DAY, "");
        let time = |raw: i64| if near { scene.start + DAY * (raw.unsigned_abs() % 200) as u32 } else { Timestamp::from_millis(raw) };
        scene.advise(DAY, time(start), time(end), jitter);
        prop_assert!(scene.renews_after(DAY) <= DAY.mul_f64(67.5));
        let Wait { since, until } = scene.record.renewal_info.unwrap().fresh;
        prop_assert_eq!(until.since(since), 6 * HOUR);
    }
}

#[test]
fn orders_that_overlap_move_the_guess_at_a_delay_only_once() {
    let tried = Duration::from_millis(20);
    let after_a_wave = |polls, waited| {
        let progress = order::Progress {
            polls,
            waited,
            ..order::Progress::default()
        };
        (0..32).fold(tried, |latest, _| {
            order::usual_delay(latest, tried, &progress)
        })
    };
    assert_eq!(after_a_wave(2, 3 * tried), Duration::from_millis(30));
    assert_eq!(after_a_wave(1, tried), Duration::from_millis(16));
}
