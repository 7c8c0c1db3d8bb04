//! The short commands that act on certificates: `deploy`, `rollback`, `pause`, `resume`, `tlsa`
//! and `revoke`.

use std::time::Duration;

use super::renew::show_with_renewals;
use super::values::duration;
use crate::command::{CommandError, Exit, Request};
use crate::config::Config;
use crate::daemon::owner::invocation::{Invocation, revoke};
use crate::health::Health;
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Revision};
use crate::plan::command::rollback::Destination;

#[derive(clap::Args)]
pub struct Names {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    name: CertificateName,
    /// Any revision that is kept, also a later one; `history` lists them
    #[arg(long, value_name = "REVISION")]
    to: Option<u64>,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Resume by itself after this long, such as 8h
    #[arg(long = "for", value_name = "TIME", value_parser = duration)]
    span: Option<Duration>,
}

#[derive(clap::Args)]
pub struct TlsaArgs {
    name: CertificateName,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    name: CertificateName,
    /// unspecified, key-compromise, affiliation-changed, superseded or cessation-of-operation
    #[arg(long, default_value = "unspecified")]
    reason: RevocationReason,
    /// Revoke this kept revision, at once; `history` lists them
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
}

pub async fn deploy(args: Names, invocation: &Invocation) -> Result<Exit, CommandError> {
    let mut outcome = invocation
        .ask(Request::Deploy { names: args.names })
        .await?;

    let config = invocation.loaded()?;
    let lines: Vec<_> = outcome
        .certificates()
        .iter()
        .filter(|health| health.delivered)
        .map(|health| describe_delivery(health, &config))
        .collect();
    outcome.lines.extend(lines);
    show_with_renewals(outcome, invocation)
}

pub async fn rollback(args: RollbackArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let to = match args.to {
        Some(number) => Destination::Revision(Revision(number)),
        None => Destination::Previous,
    };
    ask(
        Request::Rollback {
            name: args.name,
            to,
        },
        invocation,
    )
    .await
}

pub async fn pause(args: PauseArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let PauseArgs { names, span } = args;
    ask(Request::Pause { names, span }, invocation).await
}

pub async fn resume(args: Names, invocation: &Invocation) -> Result<Exit, CommandError> {
    ask(Request::Resume { names: args.names }, invocation).await
}

pub async fn tlsa(args: TlsaArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    ask(Request::Tlsa { name: args.name }, invocation).await
}

pub async fn revoke(args: RevokeArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let ask = |request| invocation.ask(request);
    let revision = args.revision.map(Revision);
    let outcome = revoke::revoke(ask, args.name, args.reason, revision).await?;
    show_with_renewals(outcome, invocation)
}

async fn ask(request: Request, invocation: &Invocation) -> Result<Exit, CommandError> {
    show_with_renewals(invocation.ask(request).await?, invocation)
}

fn describe_delivery(health: &Health, config: &Config) -> String {
    let line = format!("{}: delivered revision {}", health.name, health.revision);
    let has_hooks = config
        .certificates
        .get(&health.name)
        .is_some_and(|certificate| !certificate.deploy_hooks.is_empty());
    if has_hooks || !health.details.services.is_empty() {
        return line;
    }
    format!("{line}; it has no service or hook, so nothing was reloaded")
}
