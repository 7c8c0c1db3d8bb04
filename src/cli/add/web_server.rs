//! `add --nginx` and `add --apache`: the challenge route, the declaration, the certificate, and then HTTPS.
//! Each step can be repeated, so the same command finishes a run that failed or was cut off.

use std::fs::File;

use super::declaration::{Change, Declaration};
use super::{conclude, health_of, issue, say};
use crate::cli::{CliError, Exit, Invocation, attach, output};
use crate::command::Outcome;
use crate::config::draft::Base;
use crate::config::{Certificate, WebServer};
use crate::health::State;
use crate::web_server;
use crate::web_server::Options;

pub(super) async fn run(
    server: WebServer,
    declaration: &Declaration,
    redirect: bool,
    base: &Base,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let (config, certificate) = (&declaration.config, &declaration.certificate);
    let (name, names) = (&certificate.name, std::slice::from_ref(&certificate.name));
    let trial = web_server::attach(
        config,
        names,
        Options {
            redirect,
            dry_run: true,
            ..Options::default()
        },
    )
    .await;
    if !trial.problems.is_empty() {
        trial
            .problems
            .iter()
            .for_each(|problem| output::error(&output::printable(problem)));
        return Err(CliError::misuse("nothing was changed"));
    }

    let was_attached = web_server::edited_files(config)
        .iter()
        .any(|(_, owner)| owner == name);
    // The route comes first, because a daemon orders as soon as it sees the declaration.
    declaration.register(base, invocation).await?;
    if let Err(failure) = attach_route(server, declaration, invocation).await {
        declaration.unregister(invocation).await;
        return Err(take_route_back(declaration, was_attached, failure).await);
    }
    if let Err(failure) = declaration.write(base, invocation).await {
        return Err(take_route_back(declaration, was_attached, failure).await);
    }

    let unfinished = |what: &str| {
        let file = certificate.file.display();
        say(&format!("{name} is declared in {file}, but {what}."));
        say("After you fix the cause, run the same command again.");
        say(&format!(
            "To give up instead, delete that file and run: certkeeper detach {name}"
        ));
        Exit::Problem
    };
    // While this lock is held, `verify` knows that the site is about to get its TLS lines.
    let attaching = File::open(&certificate.file)
        .ok()
        .filter(|file| file.try_lock().is_ok());
    let issued = match issue(name, invocation).await {
        Ok(outcome) if is_issued(certificate, &outcome) => outcome,
        failed => {
            match failed {
                Ok(outcome) => drop(output::conclude(&outcome)),
                Err(failure) => output::error(&failure.message),
            }
            return Ok(unfinished(&format!(
                "it was not issued, so the site's HTTPS settings in {server} were not changed"
            )));
        }
    };
    let report = web_server::attach(
        config,
        names,
        Options {
            redirect,
            ..Options::default()
        },
    )
    .await;
    let is_attached = attach::print(&report) == Exit::Success && report.deferred.is_empty();
    drop(attaching);

    // Also after a failure, so that `status` says how things are.
    let mut verified = issue(name, invocation).await?;
    if !is_attached {
        return Ok(unfinished(&format!(
            "{server} does not use it yet, although it was issued"
        )));
    }
    verified.renewed.extend(issued.renewed);
    let health = health_of(name, &verified);
    let (is_seen, is_delivered) = health.map_or((false, false), |it| {
        (it.verified == Some(true), it.delivered)
    });
    let has_daemon = verified.report.as_ref().is_some_and(|report| report.daemon);
    let exit = conclude(name, verified, config);
    if is_seen {
        say(&format!("{server} now serves it over HTTPS."));
    } else if is_delivered {
        say(&format!(
            "{server} is not running; it will serve the certificate when you start it."
        ));
    } else {
        say(&format!(
            "{name} was issued and is in the config of {server}, but was not seen in use."
        ));
        say(&format!(
            "After you fix the cause, run: certkeeper renew {name}"
        ));
    }
    if !has_daemon {
        say("No daemon is running. To renew it in time, run: systemctl enable --now certkeeper");
    }
    Ok(exit)
}

async fn attach_route(
    server: WebServer,
    declaration: &Declaration,
    invocation: &Invocation,
) -> Result<(), CliError> {
    let certificate = &declaration.certificate;
    let options = Options {
        route_only: true,
        ..Options::default()
    };
    let report = attach::attach_prepared(
        &declaration.config,
        std::slice::from_ref(&certificate.name),
        options,
        invocation,
    )
    .await?;
    let needs_route = certificate
        .request
        .names
        .iter()
        .any(|name| certificate.challenge.route(name).is_some());
    if needs_route && report.problems.is_empty() && !report.stopped.is_empty() {
        return Err(format!(
            "{server} is not running, so it cannot answer the CA; start it, and run the same command again"
        )
        .into());
    }
    match attach::print(&report) {
        Exit::Success => Ok(()),
        _ => Err(format!(
            "{server} cannot answer the CA; after you fix this, run the same command again"
        )
        .into()),
    }
}

/// For a declaration that was not written. Edits that were there before stay.
async fn take_route_back(
    declaration: &Declaration,
    was_attached: bool,
    failure: CliError,
) -> CliError {
    let name = &declaration.certificate.name;
    let result = match declaration.change {
        Change::New if was_attached => format!("{name} was not declared"),
        Change::New => {
            match web_server::detach(&declaration.config, std::slice::from_ref(name), false)
                .await
                .problems
                .first()
            {
                None => format!("{name} was not declared, and the server's config is as it was"),
                Some(problem) => output::printable(&format!(
                    "{name} was not declared, but its edits are still in the server's config ({problem}); to remove them, run: certkeeper detach {name}"
                )),
            }
        }
        Change::None | Change::Replace(_) => format!("{name} stays declared as it was"),
    };
    CliError::from(format!("{}\n{result}", failure.message))
}

/// Whether the revision on disk is the one that was asked for. It need not be in use yet.
fn is_issued(certificate: &Certificate, outcome: &Outcome) -> bool {
    health_of(&certificate.name, outcome).is_some_and(|health| {
        let is_pending = matches!(
            health.state,
            State::Revoked | State::Expired | State::Failing | State::Pending
        );
        health.on_disk && (outcome.renewed.contains(&health.name) || !is_pending)
    })
}
