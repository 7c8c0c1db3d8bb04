//! Whether this host can take part in its fleet.

use super::finding::{Level, Subject, Verdict};
use super::run::CheckRun;
use crate::config::{Certificate, FleetRole};
use crate::fleet::overview;
use crate::model::preflight::Check;
use crate::model::{CertificateName, text};
use crate::os;

pub async fn check(run: &CheckRun) {
    let Some(settings) = &run.config.fleet else {
        return;
    };
    let overview = match overview::inspect(settings, os::now()).await {
        Ok(overview) => overview,
        Err(problem) => {
            let fix = "see that etcd runs with a quorum, and that this host may reach it";
            run.record(Subject::Host, [Verdict::failed(Check::Fleet, problem, fix)]);
            return;
        }
    };

    for warning in &overview.warnings {
        let fix = "`certkeeper fleet` shows the hosts";
        let verdict = Verdict::failed(Check::Fleet, warning.clone(), fix);
        run.record(Subject::Host, [verdict.at_worst(Level::Warning)]);
    }

    let hosts = text::count(overview.hosts.len(), "host");
    let message = format!("etcd answers; the fleet {} has {hosts}", overview.name);
    run.record(Subject::Host, [Verdict::ok(Check::Fleet, message)]);

    let is_shared = |name: &CertificateName| {
        overview
            .certificates
            .iter()
            .any(|shared| shared.name == *name && shared.is_declared)
    };
    for certificate in &run.certificates {
        if certificate.fleet == FleetRole::Receives && !is_shared(&certificate.name) {
            let fix = "declare it under this very name on a host that can order it";
            let verdict = Verdict::error(Check::Fleet, "no host of the fleet shares it", fix);
            run.record(Subject::of(certificate), [verdict]);
        }
    }
}

/// Whether a test response on this host alone would show anything. Behind a load balancer, another
/// host gets the request.
pub fn answers_alone(certificate: &Certificate) -> bool {
    certificate.fleet != FleetRole::Shares
}

/// For a certificate that this host does not answer for alone.
pub fn untested() -> Verdict {
    let message = "any host of the fleet may get the CA's request, so this host cannot test the \
                   way there by itself";
    let fix = "`certkeeper renew --dry-run` tests it with all running hosts";
    Verdict::unknown(Check::Fleet, message, fix)
}
