//! Whether this host can take part in its fleet.

use super::{Exam, Subject, Verdict};
use crate::config::{Certificate, FleetRole};
use crate::fleet::overview;
use crate::model::text;

const CHECK: &str = "fleet";

pub(super) async fn check(exam: &Exam) {
    let Some(settings) = &exam.config.fleet else {
        return;
    };
    let overview = match overview::inspect(settings, crate::os::now()).await {
        Ok(overview) => overview,
        Err(error) => {
            let fix = "see that etcd runs with a quorum, and that this host may reach it";
            return exam.record(
                &Subject::Host,
                [Verdict::failed(CHECK, &error.to_string(), fix)],
            );
        }
    };
    let warning = |warning: &String| {
        Verdict::failed(CHECK, warning, "`certkeeper fleet` shows the hosts")
            .at_worst(super::Level::Warning)
    };
    exam.record(&Subject::Host, overview.warnings.iter().map(warning));
    let hosts = text::count(overview.hosts.len(), "host");
    exam.record(
        &Subject::Host,
        [Verdict::ok(
            CHECK,
            format!("etcd answers; the fleet {} has {hosts}", overview.name),
        )],
    );
    for certificate in exam
        .certificates
        .iter()
        .filter(|it| it.fleet == FleetRole::Receives)
    {
        if !overview
            .certificates
            .iter()
            .any(|shared| shared.name == certificate.name)
        {
            let fix = "declare it under this very name on a host that can order it";
            exam.record(
                &Subject::of(certificate),
                [Verdict::error(CHECK, "no host of the fleet shares it", fix)],
            );
        }
    }
}

/// Whether a test answer of this host's alone would show anything. Behind a load balancer, another host gets the request.
pub(super) fn answers_alone(certificate: &Certificate) -> bool {
    certificate.fleet != FleetRole::Shares
}

pub(super) fn untested() -> Verdict {
    Verdict::unknown(
        CHECK,
        "any host of the fleet may get the CA's request, so this host cannot test the way there by itself",
        "`certkeeper renew --dry-run` tests it with all running hosts",
    )
}
