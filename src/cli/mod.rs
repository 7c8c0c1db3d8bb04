//! The commands: what they ask of the owner of the state, and what they print.

mod add;
mod alert;
mod args;
mod attach;
mod backup;
mod check;
mod doctor;
mod fleet;
mod forecast;
mod import;
mod invocation;
mod listing;
mod log;
mod manual;
mod output;
mod renew;
mod revoke;
mod runtime;
mod sites;
mod status;
mod table;
mod wait;

use std::process::ExitCode;

use clap::CommandFactory;

use self::args::{AccountAction, Cli, Command};
pub use self::invocation::Invocation;
pub use self::output::{CliError, Exit};
use crate::command::Request;
use crate::model::Identifier;
use crate::os::{privileges, signals};

pub fn main() -> ExitCode {
    let cli = output::parse_arguments::<Cli>();
    log::start(&cli.log, log_level(&cli.command));
    signals::survive_file_size_limit();
    let exit = run(cli).unwrap_or_else(|failure| {
        output::error(&failure.message);
        failure.exit
    });
    crate::os::stderr::flush();
    ExitCode::from(exit as u8)
}

fn run(cli: Cli) -> Result<Exit, CliError> {
    let invocation = Invocation::new(cli.config);
    if matches!(cli.command, Command::Run | Command::OwnState) {
        privileges::foreign_owner(&invocation.loaded()?.state_dir)
            .map(privileges::Foreign::assume)
            .transpose()?;
    }
    // Any command may come to own the state, and must then not be stalled by its log's reader.
    let _log = log::in_background();
    runtime::run(dispatch(cli.command, &invocation))
}

async fn dispatch(command: Command, invocation: &Invocation) -> Result<Exit, CliError> {
    let request = match command {
        Command::Run => {
            return Ok(crate::daemon::run(invocation.loaded()?)
                .await
                .map(|()| Exit::Success)?);
        }
        Command::Renew(args) => return renew::run(args, invocation).await,
        Command::Status(args) => return status::run(args, invocation).await,
        Command::Check(args) => return check::run(&args, invocation).await,
        Command::Add(args) => return add::run(args, invocation).await,
        Command::Sites(args) => return sites::run(&args, invocation),
        Command::Attach(args) => return attach::attach(args, invocation).await,
        Command::Detach(args) => return attach::detach(args, invocation).await,
        Command::Doctor(args) => return doctor::run(args, invocation).await,
        Command::Fleet(args) => return fleet::run(&args, invocation).await,
        Command::History(args) => return listing::history(args, invocation).await,
        Command::Wait(args) => return wait::run(args, invocation).await,
        Command::Files(args) => return listing::files(args, invocation).await,
        Command::Import(args) => return import::run(args, invocation).await,
        Command::Alert(args) => return alert::run(args, invocation).await,
        Command::Backup(args) => return backup::backup(args, invocation).await,
        Command::Restore(args) => return backup::restore(args, invocation).await,
        Command::Manual(args) => return manual::run(args, Cli::command()),
        Command::OwnState => return invocation.own_for_parent().await,
        Command::Reload => return Ok(output::conclude(&invocation.reload_daemon().await?)),
        Command::Account {
            action: AccountAction::Record,
            issuer,
            domain: Some(domain @ Identifier::Dns(_)),
            ..
        } => {
            return Ok(output::conclude(
                &invocation
                    .ask(Request::AccountRecord { issuer, domain })
                    .await?,
            ));
        }
        Command::Account {
            domain: Some(_), ..
        } => {
            return Err(CliError::misuse(
                "only `account record` takes a domain, and it takes no IP address",
            ));
        }
        Command::Account {
            action,
            issuer,
            json,
            domain: None,
        } => {
            let action = match action {
                AccountAction::Show | AccountAction::Record => crate::command::AccountAction::Show,
                AccountAction::RotateKey => crate::command::AccountAction::RotateKey,
                AccountAction::Deactivate => crate::command::AccountAction::Deactivate,
            };
            return listing::account(
                &invocation.ask(Request::Account { issuer, action }).await?,
                json,
            );
        }
        Command::Deploy { names } => Request::Deploy { names },
        Command::Rollback { name, to: None } => Request::Rollback { name },
        Command::Rollback { name, to: Some(to) } => Request::RollbackTo {
            name,
            revision: crate::model::Revision(to),
        },
        Command::Pause { names, span } => Request::Pause { names, span },
        Command::Resume { names } => Request::Resume { names },
        Command::Tlsa { name } => Request::Tlsa { name },
        Command::Certificates { .. } => {
            return Err(CliError::misuse(
                "here that is `certkeeper status`, or `certkeeper status NAME`",
            ));
        }
        Command::Delete { .. } => {
            return Err(CliError::misuse(
                "take the certificate out of the config, then run `certkeeper remove NAME`",
            ));
        }
        Command::Certonly { .. } => {
            return Err(CliError::misuse(
                "here that is `certkeeper add NAME DOMAIN…`",
            ));
        }
        Command::Revoke { name, reason } => return revoke::run(name, reason, invocation).await,
        Command::Remove {
            mut names,
            revoke,
            force,
            if_exists,
        } => {
            if if_exists {
                let known = invocation
                    .status(&[], true)
                    .await?
                    .report
                    .map(|report| report.certificates)
                    .unwrap_or_default();
                names.retain(|name| known.iter().any(|health| health.name == *name));
            }
            Request::Remove {
                names,
                revoke,
                force,
            }
        }
        Command::Prune { dry_run } => Request::Prune { dry_run },
    };
    let is_deploy = matches!(request, Request::Deploy { .. });
    let mut outcome = invocation.ask(request).await?;
    for health in outcome
        .report
        .iter()
        .flat_map(|report| &report.certificates)
    {
        if is_deploy && health.delivered {
            let has_hooks = invocation
                .loaded()?
                .certificates
                .get(&health.name)
                .is_some_and(|it| !it.deploy_hooks.is_empty());
            let reloads = if has_hooks || !health.details.services.is_empty() {
                ""
            } else {
                "; it has no service or hook, so nothing was reloaded"
            };
            outcome.lines.push(format!(
                "{}: delivered revision {}{reloads}",
                health.name, health.revision
            ));
        }
    }
    if outcome.lines.is_empty() && outcome.problems.is_empty() {
        outcome.lines.push("nothing to delete".into());
    }
    renew::conclude(outcome, invocation)
}

/// Commands that only read say all they have to say in their output.
fn log_level(command: &Command) -> tracing::Level {
    match command {
        Command::Renew(args) if args.quiet => tracing::Level::WARN,
        Command::Run
        | Command::Renew(_)
        | Command::Deploy { .. }
        | Command::Rollback { .. }
        | Command::Resume { .. }
        | Command::Revoke { .. }
        | Command::Add(_) => tracing::Level::INFO,
        _ => tracing::Level::WARN,
    }
}
