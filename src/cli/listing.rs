//! `certkeeper files`, `history` and `account`: what the state holds.

use serde_json::json;

use super::output::printable;
use super::{CliError, Exit, Invocation, output};
use crate::command::{Files, Outcome, Request};
use crate::model::{CertificateName, Event, Issued};

#[derive(clap::Args)]
pub struct FilesArgs {
    /// Only the files of these certificates
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Forget the leftovers of these certificates, after you have deleted them by hand
    #[arg(long, requires = "names", conflicts_with = "json")]
    forget: bool,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Without one, the latest events of all certificates
    name: Option<CertificateName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn files(args: FilesArgs, invocation: &Invocation) -> Result<Exit, CliError> {
    if args.forget {
        return Ok(output::conclude(
            &invocation
                .ask(Request::ForgetLeftovers { names: args.names })
                .await?,
        ));
    }
    // Opening a state that is not there would create the very files to be listed.
    let mut files = match invocation.state().await?.path().exists() {
        true => {
            let mut outcome = invocation
                .ask(Request::Files {
                    names: args.names.clone(),
                })
                .await?;
            outcome.files.take().ok_or_else(|| CliError::of(&outcome))?
        }
        false => invocation.loaded().map(|_| Files::default())?,
    };
    let edits = invocation
        .loaded()
        .map(|config| crate::web_server::edited_files(&config))
        .unwrap_or_default();
    for (path, name) in edits
        .into_iter()
        .filter(|(_, name)| args.names.is_empty() || args.names.contains(name))
    {
        files.files.push(crate::command::OwnedFile {
            path: path.to_string_lossy().into(),
            owner: format!("edit for {name}"),
        });
    }
    if args.json {
        output::print_json(&files)?;
        return Ok(Exit::Success);
    }
    let width = files
        .files
        .iter()
        .map(|file| file.owner.len())
        .max()
        .unwrap_or_default()
        .min(50);
    output::print_lines(
        files
            .files
            .iter()
            .map(|file| printable(&format!("{:width$}  {}", file.owner, file.path))),
    );
    output::print_lines(files.leftovers.iter().map(|it| {
        printable(&format!(
            "leftover of {}: {}; {}",
            it.owner, it.error, it.fix
        ))
    }));
    Ok(Exit::Success)
}

pub async fn history(
    HistoryArgs { name, json }: HistoryArgs,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let Some(name) = name else {
        return host_history(json, invocation).await;
    };
    let mut outcome = invocation
        .ask(Request::History { name: name.clone() })
        .await?;
    let history = outcome
        .history
        .take()
        .ok_or_else(|| CliError::of(&outcome))?;
    if json {
        let revision = |it: &Issued| {
            json!({ "revision": it.revision, "current": it.revision == history.current, "serial": it.serial, "issuer": it.issuer,
                    "names": it.request.names, "not_before": it.not_before.to_string(), "not_after": it.not_after.to_string() })
        };
        let event = |it: &Event| json!({ "time": it.at.to_string(), "kind": it.kind, "revision": it.revision, "message": it.message });
        let (revisions, events): (Vec<_>, Vec<_>) = (
            history.revisions.iter().map(revision).collect(),
            history.events.iter().map(event).collect(),
        );
        output::print_json(&json!({ "name": name, "revisions": revisions, "events": events }))?;
        return Ok(Exit::Success);
    }
    let mut lines = Vec::new();
    for Issued {
        revision,
        serial,
        issuer,
        not_before,
        not_after,
        ..
    } in &history.revisions
    {
        let mark = if *revision == history.current {
            " (current)"
        } else {
            ""
        };
        lines.push(format!(
            "revision {revision}{mark}: from {issuer}, {not_before} to {not_after}, serial {serial}"
        ));
    }
    lines.extend((!lines.is_empty() && !history.events.is_empty()).then(String::new));
    lines.extend(history.events.iter().map(|event| {
        format!(
            "{}  {:9}  {}",
            event.at,
            format!("{:?}", event.kind).to_lowercase(),
            event.message
        )
    }));
    if lines.is_empty() {
        lines.push(format!("nothing has happened to {name} yet"));
    }
    output::print_lines(lines.iter().map(|line| printable(line)));
    Ok(Exit::Success)
}

async fn host_history(json: bool, invocation: &Invocation) -> Result<Exit, CliError> {
    let outcome = match invocation.state().await?.path().exists() {
        true => invocation.ask(Request::HostHistory).await?,
        false => Outcome::default(),
    };
    let events = outcome.host_history.iter();
    if json {
        let event = |(name, it): &(CertificateName, Event)| json!({ "time": it.at.to_string(), "certificate": name, "kind": it.kind, "revision": it.revision, "message": it.message });
        output::print_json(&json!({ "events": events.map(event).collect::<Vec<_>>() }))?;
    } else if outcome.host_history.is_empty() {
        output::print_lines(["nothing has happened yet"]);
    } else {
        let kind = |event: &Event| format!("{:?}", event.kind).to_lowercase();
        output::print_lines(events.map(|(name, it)| {
            printable(&format!(
                "{}  {:9}  {name}: {}",
                it.at,
                kind(it),
                it.message
            ))
        }));
    }
    Ok(output::conclude(&outcome))
}

pub fn account(outcome: &Outcome, json: bool) -> Result<Exit, CliError> {
    match &outcome.account {
        Some(account) if json => output::print_json(account)?,
        Some(account) => {
            let contact = if account.contact.is_empty() {
                "none".into()
            } else {
                account.contact.join(", ")
            };
            let facts = [
                ("directory", &account.directory),
                ("account", &account.url),
                ("status", &account.status),
                ("contact", &contact),
                ("thumbprint", &account.thumbprint),
                ("key", &account.key_file.display().to_string()),
            ];
            output::print_lines(
                facts.map(|(label, value)| format!("{label:11} {}", printable(value))),
            );
        }
        None => {}
    }
    Ok(output::conclude(outcome))
}
