//! Whether a certificate's services, hooks and `verify` addresses are there. Nothing is reloaded or run.

use std::time::Duration;

use nix::unistd::AccessFlags;

use super::exam::Exam;
use super::{Level, Verdict, needs};
use crate::config::{Certificate, Reload, Service, VerifyTarget};
use crate::delivery::{reload, verify};

const CHECK: &str = "service";
/// For asking about a service or an address, whatever time its reload may take.
pub const ASKING_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn check(exam: &Exam, certificate: &Certificate) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for service in &certificate.services {
        verdicts.push(exam.once.services.get(service.name.clone(), check_service(exam, service)).await);
    }
    for hook in &certificate.deploy_hooks {
        verdicts.push(needs::command(exam, "hook", "the deploy hook", hook).await);
    }
    for target in &certificate.verify {
        verdicts.push(exam.once.targets.get(target.clone(), check_target(certificate, target)).await);
    }
    verdicts
}

async fn check_service(exam: &Exam, service: &Service) -> Verdict {
    let (name, service) = (&service.name, Service { timeout: ASKING_TIMEOUT, ..service.clone() });
    if let Err(error) = reload::check(&service).await {
        let verdict = Verdict::failed(CHECK, &error, "correct the service's `unit`, `command` or `pid_file`");
        return match &service.reload {
            Reload::Signal { pid_file, .. } => exam.unless_denied(verdict, pid_file, AccessFlags::R_OK).await,
            _ => verdict,
        };
    }
    let reloader = if let Reload::Command(command) = &service.reload { Some(command) } else { None };
    for (key, command) in [("command", reloader), ("test", service.test.as_ref())] {
        let Some(command) = command else { continue };
        let verdict = needs::command(exam, CHECK, &format!("the `{key}` of service {name}"), command).await;
        if verdict.level != Level::Ok {
            return verdict;
        }
    }
    if !reload::is_stopped(&service).await {
        return Verdict::ok(CHECK, format!("{name} is running, and can be reloaded (its config was not tested)"));
    }
    let (message, fix) = match &service.reload {
        Reload::Signal { pid_file, .. } => (
            format!("{name} is not running, by {}, so it would not be reloaded", pid_file.display()),
            "start it; if it does run, correct `pid_file`",
        ),
        _ => {
            (format!("{name} is not running, so it would not be reloaded"), "start it, unless it is stopped on purpose")
        }
    };
    Verdict::warning(CHECK, message, fix)
}

/// Only a warning, since a server may be waiting for its first certificate. `status` judges what it serves.
async fn check_target(certificate: &Certificate, target: &VerifyTarget) -> Verdict {
    let request = &certificate.request;
    match verify::served(target, &request.names, request.key_type, certificate.verify_timeout.min(ASKING_TIMEOUT)).await
    {
        Ok(_) => Verdict::ok("verify", format!("{target} answers in TLS")),
        Err(error) => {
            Verdict::failed("verify", &error, "correct `verify`, or start the server").at_worst(Level::Warning)
        }
    }
}
