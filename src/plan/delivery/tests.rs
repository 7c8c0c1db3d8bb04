use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::change::{Delivered, FailedDelivery};
use super::*;
use crate::config::Config;
use crate::model::Stage::{Hook, Install, Reload, Verify, Write};
use crate::model::window::Zone;
use crate::model::{
    CertificateName, Draft, Fingerprint, Limits, OwnedOutput, Record, Revision, Revocations,
    TargetId,
};
use crate::plan::backoff::CLEANUP_TRIES;
use crate::plan::tests::{DAY, HOUR, Scene};
use crate::plan::{ConfigStatus, PlanOptions};

/// A target of each stage.
const ALL_STAGES: &str = "
    output = [{ path = '/a', format = 'key' }]
    deploy_hook = 'true'
    services = 'db'
    verify = 'example.org:443'
    [service.db]
    command = 'true'
";

/// The certificate `web`, from a local issuer.
pub fn config(settings: &str) -> Config {
    let text = format!(
        "[issuer.local]\nkind = 'local'\n\
         [certificate.web]\nnames = 'example.org'\nissuer = 'local'\n{settings}"
    );
    crate::config::parse(&text, Path::new("/etc")).unwrap()
}

/// A certificate for 90 days, issued at 08:00 UTC.
struct Case {
    name: CertificateName,
    status: ConfigStatus,
    declaration: Declaration,
    draft: Draft,
    limits: Limits,
    revocations: Revocations,
    options: PlanOptions,
}

impl Case {
    fn new(settings: &str) -> Self {
        let scene = Scene::new(90 * DAY, settings);
        let mut case = Self {
            name: scene.name.clone(),
            status: ConfigStatus::Retired,
            declaration: scene.declaration().clone(),
            draft: Draft::new(scene.record, scene.start),
            limits: Limits::new(),
            revocations: Revocations::default(),
            options: PlanOptions::default(),
        };
        case.set_zone("UTC");
        case
    }

    fn set_zone(&mut self, zone: &str) {
        self.declaration.zone = Some(Box::new(Zone::from(zone.to_owned())));
        self.status = ConfigStatus::Declared(Arc::new(self.declaration.clone()));
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            name: &self.name,
            config_status: &self.status,
            record: &self.draft,
            limits: &self.limits,
            revocations: &self.revocations,
            now: self.draft.now,
            options: self.options,
        }
    }

    fn wanted_at(&self, stage: Stage) -> PendingDelivery {
        let mut wanted = wanted(&self.declaration, &self.draft).into_iter();
        wanted
            .find(|delivery| delivery.target.stage() == stage)
            .unwrap()
    }

    fn deliver(&mut self, stages: &[Stage]) {
        for stage in stages {
            let done = Delivered::new(&self.wanted_at(*stage), &self.draft);
            change::delivered(&mut self.draft, &done);
        }
    }

    fn fail(&mut self, pending: &PendingDelivery) {
        let failure = FailedDelivery {
            pending,
            error: "it broke",
            jitter: 0.5,
        };
        change::failed(&mut self.draft, failure);
    }

    /// Makes a new revision current, when the one before has `left` to go.
    fn renew(&mut self, left: Duration) {
        let mut issued = self.draft.current.clone().unwrap();
        let now = issued.not_after - left;
        issued.revision = Revision(2);
        issued.not_before = now;
        issued.not_after = now + 90 * DAY;
        self.draft.now = now;
        self.draft.advance_to(issued, now);
    }

    /// The stages that may run now.
    fn ready(&self) -> Vec<Stage> {
        let plan = next(&self.facts());
        let stages = [
            (
                Install,
                matches!(plan.files, Next::Do(FileStep::Install(_))),
            ),
            (Write, matches!(plan.files, Next::Do(FileStep::Outputs(_)))),
            (Hook, matches!(plan.hook, Next::Do(_))),
            (
                Reload,
                plan.reloads.iter().any(|reload| reload.due == Due::Now),
            ),
            (Verify, matches!(plan.verify, Next::Do(_))),
        ];
        let ready = stages.into_iter().filter(|(_, is_ready)| *is_ready);
        ready.map(|(stage, _)| stage).collect()
    }
}

const STAGES: [Stage; 5] = [Install, Write, Hook, Reload, Verify];

#[test]
fn the_stages_run_in_their_order() {
    let mut case = Case::new(ALL_STAGES);
    for stage in STAGES {
        assert_eq!(case.ready(), [stage]);
        case.deliver(&[stage]);
    }
    assert_eq!(case.ready(), []);

    case.options.recheck = true;
    assert_eq!(case.ready(), [Verify]);
}

#[test]
fn only_a_failed_hook_lets_the_next_stage_run() {
    for (done, failed, ready) in [
        (&STAGES[..0], Install, &[][..]),
        (&STAGES[..1], Write, &[]),
        (&STAGES[..2], Hook, &[Reload]),
        (&[Install, Write, Reload], Hook, &[]),
        (&STAGES[..3], Reload, &[]),
        // The reload shares the back-off of its address.
        (&STAGES[..3], Verify, &[]),
    ] {
        let mut case = Case::new(ALL_STAGES);
        case.deliver(done);
        case.fail(&case.wanted_at(failed));
        assert_eq!(case.ready(), ready, "{failed:?}");
    }
}

#[test]
fn a_failing_output_holds_nothing_back_when_the_served_certificate_nears_its_end() {
    for (left, ready) in [(30 * DAY, &[][..]), (HOUR, &[Hook])] {
        let mut case = Case::new(ALL_STAGES);
        case.deliver(&STAGES);
        case.renew(left);
        case.deliver(&[Install]);
        case.fail(&case.wanted_at(Write));
        assert_eq!(case.ready(), ready, "{left:?}");
    }
}

#[test]
fn a_placeholder_and_an_imported_revision_cause_no_hook_and_no_reload() {
    let stages = |case: &Case| -> Vec<_> {
        let pending = pending(&case.declaration, &case.draft);
        pending
            .iter()
            .map(|delivery| delivery.target.stage())
            .collect()
    };
    let mut case = Case::new(&format!("placeholder = true\n{ALL_STAGES}"));
    case.draft.current.as_mut().unwrap().adopted = true;
    assert_eq!(stages(&case), [Install, Write, Verify]);

    *case.draft = Record::default();
    assert_eq!(stages(&case), [Install, Write]);
}

fn with_window() -> Case {
    Case::new(&format!("{ALL_STAGES}window = '10:00-12:00'"))
}

fn db() -> TargetId {
    TargetId::Service("db".into())
}

/// The hours from now to the window that the reload waits for.
fn hours_to_window(case: &Case, declaration: &Declaration) -> Option<i64> {
    match reload_time(&case.facts(), declaration, &db()) {
        ReloadTime::Now => None,
        ReloadTime::InWindow { opening } => {
            Some((opening.seconds() - case.draft.now.seconds()) / 3600)
        }
    }
}

#[test]
fn a_reload_waits_for_its_window_in_the_declared_zone_while_it_can() {
    for (zone, left, is_urgent, hours) in [
        ("UTC", 30 * DAY, false, Some(2)),
        ("EST5", 30 * DAY, false, Some(7)),
        ("MSK-3", 30 * DAY, false, Some(-1)),
        ("UTC", 30 * DAY, true, None),
        ("UTC", DAY, false, None),
    ] {
        let mut case = with_window();
        case.set_zone(zone);
        assert_eq!(hours_to_window(&case, &case.declaration), None);

        case.deliver(&STAGES);
        case.renew(left);
        case.deliver(&STAGES[..3]);
        case.draft.deliveries.get_mut(&db()).unwrap().is_urgent = is_urgent;
        assert_eq!(hours_to_window(&case, &case.declaration), hours, "{zone}");
        let waits = hours.is_some_and(|hours| hours > 0);
        assert_eq!(case.ready().is_empty(), waits, "{zone}");
    }
}

#[test]
fn a_reader_in_another_zone_judges_by_the_zone_of_the_last_run() {
    let mut case = with_window();
    case.deliver(&STAGES);
    case.renew(30 * DAY);
    let done = Delivered::new(&case.wanted_at(Install), &case.draft);
    let timers_zone = Zone::from("EST5".to_owned());
    change::installed(&mut case.draft, &done, None, Some(&timers_zone));

    let status = in_zone_of_last_run(&case.status, &case.draft);
    assert_eq!(
        hours_to_window(&case, status.declaration().unwrap()),
        Some(7)
    );
}

#[test]
fn an_output_is_deleted_once_it_has_left_the_config_until_that_is_given_up() {
    let declared = Case::new(ALL_STAGES).status;
    let undeclared = Case::new("").status;
    for (status, delete_on_retire, failures, is_deleted) in [
        (declared, true, 0, false),
        (undeclared, true, 0, true),
        (ConfigStatus::Retired, false, 0, false),
        (ConfigStatus::Retired, true, CLEANUP_TRIES - 1, true),
        (ConfigStatus::Retired, true, CLEANUP_TRIES, false),
    ] {
        let mut case = Case::new("");
        case.status = status;
        let owned = OwnedOutput {
            written: Some(Fingerprint::of("key")),
            delete_on_retire,
            ..OwnedOutput::default()
        };
        case.draft.owned.outputs.insert("/a".into(), owned);
        for _ in 0..failures {
            case.fail(&PendingDelivery::cleanup(TargetId::Output("/a".into())));
        }

        case.draft.now = case.draft.now + 30 * DAY;
        assert_eq!(is_retiring(&case.facts()), is_deleted, "{failures}");
    }
}
