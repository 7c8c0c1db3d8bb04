//! `certkeeper fleet`. It asks etcd itself, so it needs no daemon.

use super::output;
use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::fleet::overview::{self, HostSummary, Overview};
use crate::model::{Problem, Timestamp, text};
use crate::os;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let config = invocation.loaded()?;
    let Some(settings) = &config.fleet else {
        let path = config.path.display();
        let fix = format!("add [fleet], with `etcd` and `secret_file`, to {path}");
        let problem = Problem::new("this host is in no fleet").with_fix(fix);
        return Err(CommandError::misuse(problem));
    };

    let now = os::now();
    let overview = overview::inspect(settings, now)
        .await
        .map_err(|error| CommandError::from(Problem::new(error)).escaped())?;

    if args.json {
        output::print_json(&overview)?;
    } else {
        output::print_lines(lines(&overview, now).iter().map(|line| text::escaped(line)));
    }
    let is_in_step = overview.hosts.iter().all(|host| host.lagging.is_empty());
    Ok(Exit::success_if(is_in_step))
}

fn lines(overview: &Overview, now: Timestamp) -> Vec<String> {
    let mut lines = host_table(&overview.hosts, now);
    lines.push(String::new());

    for certificate in &overview.certificates {
        let name = &certificate.name;
        if let Some(host) = &certificate.ordered_by {
            lines.push(format!("{name}: {host} has an order open"));
        }
        if let Some(error) = &certificate.error {
            lines.push(format!("{name}: its last order failed: {error}"));
        }
    }
    for warning in &overview.warnings {
        lines.push(format!("warning: {warning}"));
    }

    let hosts = text::count(overview.hosts.len(), "host");
    let running = overview.hosts.iter().filter(|host| host.running).count();
    let certificates = text::count(overview.certificates.len(), "certificate");
    lines.push(format!(
        "fleet {}: {hosts}, {running} running; {certificates}",
        overview.name
    ));
    lines
}

fn host_table(hosts: &[HostSummary], now: Timestamp) -> Vec<String> {
    let width = hosts
        .iter()
        .map(|host| host.name.len())
        .fold("HOST".len(), usize::max);
    let row = |host: &str, release: &str, seen: &str, lags: &str| {
        format!("{host:width$}  {release:9}  {seen:16}  {lags}")
    };

    let mut lines = vec![row("HOST", "RELEASE", "SEEN", "LAGS ON")];
    for host in hosts {
        let seen = match host.last_seen {
            Some(at) if !host.running => text::relative(at, now),
            _ => "running".into(),
        };
        let lags = match host.lagging.len() {
            0 => "nothing".into(),
            number => text::count(number, "certificate"),
        };

        lines.push(row(&host.name, &host.release, &seen, &lags));
        for lag in &host.lagging {
            lines.push(format!("  {}: {}", lag.certificate, lag.reason));
        }
    }
    lines
}
