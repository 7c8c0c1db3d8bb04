//! What is wrong with a certificate that its record cannot say: a job that is stuck, and a failure
//! that could not be stored.

use std::time::Duration;

use super::certificate::{Backoff, CertificateState, StuckJob};
use super::event::{Action, Pace};
use super::job::Subject;
use super::{Scheduler, Turn};
use crate::model::{CertificateName, Problem, Wait};
use crate::plan::backoff::{self, Cost};

/// The longest back-off in memory. It is short, so that work goes on soon after the disk has
/// recovered.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Scheduler {
    /// Keeps the certificate's health up with a job that is stuck, or no longer is, and plans it
    /// again. A job that has ended counts as [`Pace::Normal`].
    pub(super) fn note_pace(
        &mut self,
        name: &CertificateName,
        subject: Subject,
        pace: Pace,
        turn: &mut Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };

        let before = certificate.unchecked();
        match pace {
            Pace::Stuck(cause) => {
                let problem = cause.explain(&describe(certificate, &subject));
                certificate.stuck.entry(subject).or_insert(StuckJob {
                    problem,
                    is_given_up: false,
                });
            }
            Pace::GivenUp => {
                if let Some(job) = certificate.stuck.get_mut(&subject) {
                    job.is_given_up = true;
                }
            }
            Pace::Normal => {
                certificate.stuck.remove(&subject);
            }
            Pace::Slow | Pace::Waiting | Pace::Stalled => {}
        }

        let after = certificate.unchecked();
        if after != before {
            turn.actions.push(Action::SetUnchecked(name.clone(), after));
        }
        self.consider(name, turn);
    }

    pub(super) fn set_unsaved(
        &mut self,
        name: &CertificateName,
        problem: Problem,
        turn: &mut Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        certificate.unsaved = Some(next_backoff(
            certificate.unsaved,
            name,
            self.jitter.f64(),
            turn,
        ));

        self.commands.report_problem(name, &problem);
        turn.actions
            .push(Action::SetUnsaved(name.clone(), Some(problem)));
    }

    pub(super) fn clear_unsaved(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        if let Some(certificate) = self.certificates.get_mut(name)
            && certificate.unsaved.take().is_some()
        {
            turn.actions.push(Action::SetUnsaved(name.clone(), None));
        }
    }
}

/// The back-off after one more failure that the store could not take.
pub(super) fn next_backoff(
    earlier: Option<Backoff>,
    name: &CertificateName,
    jitter: f64,
    turn: &Turn<'_>,
) -> Backoff {
    let failures = earlier.map_or(1, |earlier| earlier.failures.saturating_add(1));
    let lifetime = turn.facts.record(name).lifetime();
    let pause = backoff::pause(Cost::Free, failures, lifetime, jitter);

    Backoff {
        failures,
        wait: Wait::new(turn.now, pause.min(LONGEST_PAUSE)),
    }
}

fn describe(certificate: &CertificateState, subject: &Subject) -> String {
    let step = match subject {
        Subject::Service(service) => return format!("the reload of {service}"),
        Subject::Step(_, lane) => certificate.running(*lane),
        _ => None,
    };
    step.map_or("its job", |step| step.ticket.work.describe())
        .to_owned()
}
