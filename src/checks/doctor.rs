//! Finds what would make the next renewal fail. It places no order, makes no account, reloads nothing, and does not
//! take the state's lock, so it works beside a daemon as well as without one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::checks::{Exam, check_all};
pub use crate::checks::{Finding, Level, Report, Subject, Verdict};
use crate::config::Config;
use crate::model::{CertificateName, text};
use crate::os::signals::Signals;

/// For all checks together. Each has a deadline of its own, but thousands of them may run into it.
const DEADLINE: Duration = Duration::from_secs(600);

/// No `names` means all certificates, and no `resolvers` those of the config or the system.
/// A signal ends the checks, and a second one ends the wait for what they published to be withdrawn.
pub async fn examine(
    config: Arc<Config>,
    names: &[CertificateName],
    resolvers: &[SocketAddr],
    signals: &mut Signals,
) -> Report {
    let exam = Exam::new(config, names, resolvers);
    let cut_short = tokio::select! {
        () = check_all(&exam) => None,
        () = tokio::time::sleep(DEADLINE) => Some(format!("the checks were cut off after {}", text::span(DEADLINE))),
        _ = signals.next() => Some("the checks were interrupted".to_owned()),
    };
    if let Some(reason) = cut_short {
        let fix = "run `certkeeper doctor` again; with names, it checks only those certificates";
        exam.record(
            &Subject::Host,
            [Verdict::error(
                "doctor",
                format!("{reason}, so this list is incomplete"),
                fix,
            )],
        );
        tokio::select! {
            () = exam.answers.withdraw_all() => {}
            _ = signals.next() => {}
        }
    }
    exam.record(&Subject::Host, exam.answers.leftovers());
    exam.into_report()
}
