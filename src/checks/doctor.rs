//! The checks as an operator runs them. They do not take the state's lock, so they work beside a
//! daemon as well as without one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

pub use super::finding::{Level, Report, Subject, Verdict};
use super::run::CheckRun;
use super::suite;
use crate::config::Config;
use crate::model::preflight::Check;
use crate::model::{CertificateName, text};
use crate::os::signals::Signals;
use crate::plan::certificate_set::found;
use crate::web_server::{self, SURVEY_LIMIT, SurveyRequest};

/// For all checks together. Each has a deadline of its own, but thousands of them may run into it.
const DEADLINE: Duration = Duration::from_secs(600);

/// No `names` means all certificates, and no `resolvers` those of the config or the system.
///
/// A signal ends the checks. A second one ends the wait for their test responses to be withdrawn.
pub async fn diagnose(
    config: Arc<Config>,
    names: &[CertificateName],
    resolvers: &[SocketAddr],
    signals: &mut Signals,
) -> Report {
    let run = CheckRun::new(with_servers(config).await, names, resolvers);
    let interruption = tokio::select! {
        () = suite::check_all(&run) => None,
        () = sleep(DEADLINE) => Some(format!("cut off after {}", text::span(DEADLINE))),
        _ = signals.next() => Some("interrupted".to_owned()),
    };

    if let Some(how) = interruption {
        let message = format!("the checks were {how}, so this list is incomplete");
        let fix = "run `certkeeper doctor` again; with names, it checks only those certificates";
        run.record(Subject::Host, [Verdict::error(Check::Doctor, message, fix)]);

        tokio::select! {
            () = run.withdraw_test_responses() => {}
            _ = signals.next() => {}
        }
    }

    run.record(Subject::Host, run.responses.leftovers());
    run.into_report()
}

/// A web server that names a certificate's files is checked as any of its services is.
async fn with_servers(config: Arc<Config>) -> Arc<Config> {
    let request = SurveyRequest {
        config: config.clone(),
        undeclared: Vec::new(),
        earlier: Arc::default(),
        limit: SURVEY_LIMIT,
    };
    found::with_servers(config, Arc::new(web_server::survey(request).await))
}
