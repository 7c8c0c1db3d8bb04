//! `certkeeper wait`.

use std::time::Duration;

use tokio::time::Instant;

use super::{CliError, Exit, Invocation};
use crate::command::Connection;
use crate::health::{Health, State};
use crate::model::{CertificateName, Problem, text};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Also wait until the revision on disk is what the config asks for
    #[arg(long)]
    current: bool,
    /// Give up after this long, such as 90s or 10m
    #[arg(long, default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

/// Never takes the state's lock, which would keep out the very engine that it waits for.
pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let began = Instant::now();
    loop {
        let outcome = invocation.status(&args.names, false).await?;
        // A daemon may not have read the edit that declares it yet.
        let is_declared = || {
            invocation.loaded().is_ok_and(|config| {
                args.names
                    .iter()
                    .all(|name| config.certificates.contains_key(name))
            })
        };
        let missing: Vec<String> = match &outcome.report {
            Some(report) => report
                .certificates
                .iter()
                .filter(|health| {
                    !is_there(health) || (args.current && !is_current(health, invocation))
                })
                .map(describe)
                .collect(),
            None if is_declared() => outcome.problems.clone(),
            None => return Err(CliError::of(&outcome)),
        };
        if missing.is_empty() {
            return Ok(Exit::Success);
        }
        let missing = text::one_line(&missing.join("; "), 4000);
        if Connection::open(&invocation.state().await?)
            .await
            .is_ok_and(|owner| owner.is_from_hook())
        {
            return Err(format!(
                "a hook of certkeeper's cannot wait, since certkeeper is waiting for the hook: {missing}"
            )
            .into());
        }
        let left = args.timeout.saturating_sub(began.elapsed());
        if left.is_zero() {
            return Err(format!(
                "gave up after {}: {missing}",
                humantime::format_duration(args.timeout)
            )
            .into());
        }
        tokio::time::sleep(
            (began.elapsed() / 10)
                .clamp(Duration::from_millis(50), Duration::from_secs(1))
                .min(left),
        )
        .await;
    }
}

fn is_there(health: &Health) -> bool {
    health.on_disk && health.state != State::Revoked
}

/// A daemon may not have read the latest edit yet, so the file has a say too.
fn is_current(health: &Health, invocation: &Invocation) -> bool {
    let declared = invocation
        .loaded()
        .ok()
        .and_then(|config| config.certificates.get(&health.name).cloned());
    health.details.as_declared
        && declared.is_none_or(|it| it.request.names.is_empty() || it.request.names == health.names)
}

fn describe(health: &Health) -> String {
    let why = health
        .error
        .as_ref()
        .or(health.next.as_ref())
        .map(|why| format!(" ({why})"));
    let place = if is_there(health) {
        "on disk as declared"
    } else {
        "on disk"
    };
    format!(
        "{} is not {place}, but {}{}",
        health.name,
        health.state,
        why.unwrap_or_default()
    )
}

pub(super) fn duration(text: &str) -> Result<Duration, Problem> {
    let seconds = text.parse().map(Duration::from_secs);
    seconds
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|error| format!("{error}; write it as 90s, 10m or 1h"))
        .map_err(Problem::from)
}
