//! Whether a certificate's services, hooks and `verify` addresses are there. Only a service's `test` is run.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::AccessFlags;

use super::exam::{Exam, on_disk};
use super::{Level, Verdict, needs};
use crate::config::{Certificate, Reload, Service, VerifyTarget};
use crate::delivery::{reload, verify};
use crate::os::process;
use crate::os::process::Job;

const CHECK: &str = "service";
/// For asking about a service or an address, whatever time its reload may take.
pub const ASKING_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn check(exam: &Exam, certificate: &Certificate) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for service in &certificate.services {
        verdicts.push(
            exam.once
                .services
                .get(service.name.clone(), check_service(exam, service))
                .await,
        );
    }
    for hook in &certificate.deploy_hooks {
        verdicts.push(needs::command(exam, "hook", "the deploy hook", hook).await);
    }
    for target in certificate
        .verify
        .iter()
        .filter(|_| exam.background.is_none())
    {
        verdicts.push(
            exam.once
                .targets
                .get(target.clone(), check_target(certificate, target))
                .await,
        );
    }
    verdicts
}

async fn check_service(exam: &Exam, service: &Service) -> Verdict {
    let (name, service) = (
        &service.name,
        Service {
            timeout: ASKING_TIMEOUT,
            ..service.clone()
        },
    );
    if let Err(error) = reload::check(&service).await {
        let verdict = Verdict::failed(
            CHECK,
            &error.to_string(),
            "correct the service's `unit`, `command` or `pid_file`",
        );
        return match &service.reload {
            Reload::Signal { pid_file, .. } => {
                exam.unless_denied(verdict, pid_file, AccessFlags::R_OK)
                    .await
            }
            _ => verdict,
        };
    }
    let reloader = if let Reload::Command(command) = &service.reload {
        Some(command)
    } else {
        None
    };
    for (key, command) in [("command", reloader), ("test", service.test.as_ref())] {
        let Some(command) = command else { continue };
        let verdict = needs::command(
            exam,
            CHECK,
            &format!("the `{key}` of service {name}"),
            command,
        )
        .await;
        if verdict.level != Level::Ok {
            return verdict;
        }
    }
    if !reload::is_stopped(&service).await {
        return test_config(exam, &service).await;
    }
    if let Reload::Signal { pid_file, .. } = &service.reload
        && let Some(real) = real_pid_file(exam, name, pid_file).await
    {
        let message = format!(
            "{name} would not be reloaded: {} does not exist, but {} does",
            pid_file.display(),
            real.display()
        );
        return Verdict::error(CHECK, message, "correct `pid_file`");
    }
    let (message, fix) = match &service.reload {
        Reload::Signal { pid_file, .. } => (
            format!(
                "{name} is not running, by {}, so it would not be reloaded",
                pid_file.display()
            ),
            "start it; if it does run, correct `pid_file`",
        ),
        _ => (
            format!("{name} is not running, so it would not be reloaded"),
            "start it, unless it is stopped on purpose",
        ),
    };
    Verdict::warning(CHECK, message, fix)
}

/// Only for the user whose rights the test would have.
async fn test_config(exam: &Exam, service: &Service) -> Verdict {
    let name = &service.name;
    let Some(test) = service.test.as_ref().filter(|_| exam.keeper.is_caller) else {
        return Verdict::ok(
            CHECK,
            format!("{name} is running, and can be reloaded (its config was not tested)"),
        );
    };
    let env = [
        ("CERTKEEPER_SERVICE".into(), name.into()),
        ("CERTKEEPER_CERTS_DIR".into(), exam.state.certs().into()),
    ];
    match process::run(
        test,
        Job {
            env: &env,
            timeout: service.timeout,
            ..Job::default()
        },
    )
    .await
    {
        Ok(_) => Verdict::ok(
            CHECK,
            format!("{name} is running, and its config passes its test"),
        ),
        Err(error) => Verdict::error(
            CHECK,
            format!("{name} would not be reloaded: {error}"),
            format!("fix the config of {name}"),
        ),
    }
}

/// A missing pid file usually means a stopped service. But the one that it had, or one spelled alike, may be live.
async fn real_pid_file(exam: &Exam, service: &str, missing: &Path) -> Option<PathBuf> {
    let earlier = exam
        .background
        .as_ref()
        .and_then(|background| background.pid_files.get(service).cloned());
    let declared = exam
        .config
        .services
        .values()
        .filter_map(|service| match &service.reload {
            Reload::Signal { pid_file, .. } => Some(pid_file.clone()),
            _ => None,
        });
    let (missing, declared) = (missing.to_owned(), declared.collect::<Vec<_>>());
    let find = move || {
        let is_alike = |path: &PathBuf| {
            strsim::damerau_levenshtein(&path.to_string_lossy(), &missing.to_string_lossy()) == 1
        };
        let beside = missing
            .parent()
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let candidates = earlier
            .into_iter()
            .chain(beside.map(|entry| entry.path()).filter(is_alike));
        let mut unclaimed = candidates.filter(|path| !declared.contains(path) && !missing.exists());
        Ok(unclaimed.find(|path| reload::names_a_process(path)))
    };
    on_disk(find).await.ok().flatten()
}

/// Only a warning, since a server may be waiting for its first certificate. `status` judges what it serves.
async fn check_target(certificate: &Certificate, target: &VerifyTarget) -> Verdict {
    let request = &certificate.request;
    match verify::served(
        target,
        &request.names,
        request.key_type,
        certificate.verify_timeout.min(ASKING_TIMEOUT),
    )
    .await
    {
        Ok(_) => Verdict::ok("verify", format!("{target} answers in TLS")),
        Err(error) => Verdict::failed(
            "verify",
            &error.to_string(),
            "correct `verify`, or start the server",
        )
        .at_worst(Level::Warning),
    }
}
