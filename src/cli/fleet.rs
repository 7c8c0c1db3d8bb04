//! `certkeeper fleet`. It asks etcd itself, so it needs no daemon.

use super::output::{CliError, Exit, printable};
use super::{Invocation, output};
use crate::fleet::overview;
use crate::fleet::overview::{HostSummary, Overview};
use crate::model::{Timestamp, text};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let (config, now) = (invocation.loaded()?, crate::os::now());
    let Some(settings) = &config.fleet else {
        let path = config.path.display();
        return Err(CliError::misuse(format!(
            "this host is in no fleet; add [fleet], with `etcd` and `secret_file`, to {path}"
        )));
    };
    let overview = overview::inspect(settings, now)
        .await
        .map_err(|error| printable(&error.to_string()))?;
    match args.json {
        true => output::print_json(&overview)?,
        false => output::print_lines(lines(&overview, now).iter().map(|line| text::escaped(line))),
    }
    Ok(
        if overview.hosts.iter().all(|host| host.lagging.is_empty()) {
            Exit::Success
        } else {
            Exit::Problem
        },
    )
}

fn lines(
    Overview {
        name,
        hosts,
        certificates,
        warnings,
    }: &Overview,
    now: Timestamp,
) -> Vec<String> {
    let width = hosts.iter().map(|host| host.name.len()).fold(4, usize::max);
    let mut lines = vec![format!(
        "{:width$}  {:9}  {:16}  LAGS ON",
        "HOST", "RELEASE", "SEEN"
    )];
    for HostSummary {
        name,
        release,
        running,
        last_seen,
        lagging,
    } in hosts
    {
        let seen = last_seen
            .filter(|_| !running)
            .map_or("running".into(), |at| text::relative(at, now));
        let lags = if lagging.is_empty() {
            "nothing".into()
        } else {
            text::count(lagging.len(), "certificate")
        };
        lines.push(format!("{name:width$}  {release:9}  {seen:16}  {lags}"));
        lines.extend(
            lagging
                .iter()
                .map(|lag| format!("  {}: {}", lag.certificate, lag.reason)),
        );
    }
    lines.push(String::new());
    for certificate in certificates {
        lines.extend(
            certificate
                .ordered_by
                .iter()
                .map(|host| format!("{}: {host} has an order open", certificate.name)),
        );
        lines.extend(
            certificate
                .error
                .iter()
                .map(|error| format!("{}: its last order failed: {error}", certificate.name)),
        );
    }
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    let running = hosts.iter().filter(|host| host.running).count();
    let (hosts, certificates) = (
        text::count(hosts.len(), "host"),
        text::count(certificates.len(), "certificate"),
    );
    lines.push(format!(
        "fleet {name}: {hosts}, {running} running; {certificates}"
    ));
    lines
}
