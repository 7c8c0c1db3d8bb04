//! `certkeeper history`.

use serde_json::{Value, json};

use super::output;
use crate::command::{CommandError, CommandOutcome, Exit, History, Listing, Request, printable};
use crate::daemon::owner::Invocation;
use crate::model::{CertificateName, Event, Issued};

#[derive(clap::Args)]
pub struct Args {
    /// Without one, the latest events of all certificates
    name: Option<CertificateName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    match &args.name {
        Some(name) => of_certificate(name, args.json, invocation).await,
        None => of_host(args.json, invocation).await,
    }
}

async fn of_certificate(
    name: &CertificateName,
    json: bool,
    invocation: &Invocation,
) -> Result<Exit, CommandError> {
    let outcome = invocation
        .ask(Request::History { name: name.clone() })
        .await?;
    let Some(Listing::History(history)) = &outcome.listing else {
        return Err(CommandError::of(&outcome));
    };

    if json {
        output::print_json(&certificate_json(name, history))?;
    } else {
        output::print_lines(certificate_lines(name, history).iter().map(printable));
    }
    Ok(Exit::Success)
}

async fn of_host(json: bool, invocation: &Invocation) -> Result<Exit, CommandError> {
    // Opening a state that is not there would create it.
    let outcome = if invocation.state().await?.path().exists() {
        invocation.ask(Request::HostHistory).await?
    } else {
        CommandOutcome::default()
    };
    let events = match &outcome.listing {
        Some(Listing::HostHistory(events)) => events.as_slice(),
        _ => &[],
    };

    if json {
        output::print_json(&host_json(events))?;
    } else if events.is_empty() {
        output::print_lines(["nothing has happened yet"]);
    } else {
        output::print_lines(events.iter().map(|(name, event)| {
            printable(format!(
                "{}  {name}: {}",
                time_and_kind(event),
                event.message
            ))
        }));
    }
    Ok(output::show(&outcome))
}

fn certificate_lines(name: &CertificateName, history: &History) -> Vec<String> {
    if history.revisions.is_empty() && history.events.is_empty() {
        return vec![format!("nothing has happened to {name} yet")];
    }

    let mut lines = Vec::new();
    for issued in &history.revisions {
        let mark = if issued.revision == history.current {
            " (current)"
        } else {
            ""
        };
        lines.push(format!(
            "revision {}{mark}: from {}, {} to {}, serial {}",
            issued.revision, issued.issuer, issued.not_before, issued.not_after, issued.serial
        ));
    }

    if !history.revisions.is_empty() && !history.events.is_empty() {
        lines.push(String::new());
    }
    for event in &history.events {
        lines.push(format!("{}  {}", time_and_kind(event), event.message));
    }
    lines
}

fn time_and_kind(event: &Event) -> String {
    let kind = format!("{:?}", event.kind).to_lowercase();
    format!("{}  {kind:9}", event.at)
}

fn certificate_json(name: &CertificateName, history: &History) -> Value {
    let revision = |issued: &Issued| {
        json!({
            "revision": issued.revision,
            "current": issued.revision == history.current,
            "serial": issued.serial,
            "issuer": issued.issuer,
            "names": issued.request.names,
            "not_before": issued.not_before.to_string(),
            "not_after": issued.not_after.to_string(),
        })
    };
    let event = |event: &Event| {
        json!({
            "time": event.at.to_string(),
            "kind": event.kind,
            "revision": event.revision,
            "message": event.message,
        })
    };

    let revisions: Vec<_> = history.revisions.iter().map(revision).collect();
    let events: Vec<_> = history.events.iter().map(event).collect();
    json!({ "name": name, "revisions": revisions, "events": events })
}

fn host_json(events: &[(CertificateName, Event)]) -> Value {
    let event = |(name, event): &(CertificateName, Event)| {
        json!({
            "time": event.at.to_string(),
            "certificate": name,
            "kind": event.kind,
            "revision": event.revision,
            "message": event.message,
        })
    };

    let events: Vec<_> = events.iter().map(event).collect();
    json!({ "events": events })
}
