//! `status` for people.

use std::io::IsTerminal;

use super::output::printable;
use crate::health::{Health, Report, Severity, State};
use crate::model::{Timestamp, text};
use crate::store::files::StateDir;

const BAR_WIDTH: usize = 12;
/// One very long name must not push every row apart.
const NAME_WIDTH: usize = 40;

pub fn overview(report: &Report, now: Timestamp) -> Vec<String> {
    let colours = Colours::for_stdout();
    let width = report
        .certificates
        .iter()
        .map(|health| health.name.as_str().len())
        .fold(4, usize::max)
        .min(NAME_WIDTH);
    let mut lines = Vec::new();
    if !report.certificates.is_empty() {
        lines.push(format!(
            "{:width$}  {:11}  {:>4}  {:14}  {:15}  {:15}  NAMES",
            "NAME", "STATE", "REV", "LIFE", "EXPIRES", "RENEWS"
        ));
    }
    for health in &report.certificates {
        let Health { name, revision, .. } = health;
        let state = colours.paint(&format!("{:11}", health.state), health);
        let expires = when(health.not_after, now);
        // "2 hours ago" would read as if it had happened.
        let renews = if health.renew_at.is_some_and(|at| at <= now) {
            "due".into()
        } else {
            when(health.renew_at, now)
        };
        let (bar, names) = (bar(health, now), text::some_of(&health.names, 3));
        lines.push(
            format!(
                "{name:width$}  {state}  {:>4}  {bar:14}  {expires:15}  {renews:15}  {names}",
                revision.0
            )
            .trim_end()
            .to_owned(),
        );
        lines.extend(
            remarks(health).map(|(label, remark)| format!("  {label}: {}", printable(remark))),
        );
    }
    lines.extend(footer(report, colours));
    lines
}

pub fn details(
    report: &Report,
    state: &StateDir,
    config: Option<&crate::config::Config>,
    now: Timestamp,
) -> Vec<String> {
    let colours = Colours::for_stdout();
    let mut lines = Vec::new();
    for health in &report.certificates {
        let severity = if health.severity == Severity::Ok {
            String::new()
        } else {
            format!(" ({})", health.severity)
        };
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!(
            "{}: {}",
            health.name,
            colours.paint(&format!("{}{severity}", health.state), health)
        ));
        let time = |time: Option<Timestamp>| {
            time.map(|time| format!("{time} ({})", text::relative(time, now)))
        };
        let verified = health.verified.map(|seen| {
            if seen {
                "seen at every `verify` address"
            } else {
                "not seen at every `verify` address"
            }
        });
        let details = &health.details;
        let facts = [
            (
                "names",
                Some(text::some_of(&health.names, usize::MAX)).filter(|names| !names.is_empty()),
            ),
            (
                "on disk for",
                list(&details.current_names).filter(|_| details.current_names != health.names),
            ),
            ("issuer", health.issuer.clone()),
            (
                "issued by",
                details
                    .current_issuer
                    .clone()
                    .filter(|_| details.current_issuer != health.issuer),
            ),
            (
                "fingerprint",
                state
                    .folder(&health.name)
                    .installed_chain()
                    .as_ref()
                    .map(fingerprint),
            ),
            ("shared", details.shared.then(|| "with the fleet".into())),
            ("revision", Some(health.revision.to_string())),
            ("key", health.key_type.map(|key| key.name().into())),
            ("serial", health.serial.clone()),
            ("valid from", time(health.not_before)),
            ("expires", time(health.not_after)),
            (
                "served until",
                time(
                    health
                        .in_use_until
                        .filter(|end| Some(*end) != health.not_after),
                ),
            ),
            ("renewal due", time(health.renew_at)),
            ("life", health.not_after.map(|_| bar(health, now))),
            ("verified", verified.map(str::to_owned)),
            (
                "files",
                health
                    .not_after
                    .map(|_| state.folder(&health.name).path().display().to_string()),
            ),
            ("last seen", time(details.last_seen)),
            ("outputs", list(&details.outputs)),
            ("services", list(&details.services)),
            (
                "config",
                config.and_then(|it| {
                    Some(
                        it.certificates
                            .get(&health.name)?
                            .file
                            .display()
                            .to_string(),
                    )
                }),
            ),
            (
                "failures",
                Some(health.failures)
                    .filter(|count| *count > 0)
                    .map(|count| format!("{count} in a row")),
            ),
            (
                "since",
                time(health.since.filter(|_| !health.state.is_healthy())),
            ),
            ("next try", time(health.next_attempt)),
        ];
        let facts = facts
            .iter()
            .filter_map(|(label, value)| Some((*label, value.as_deref()?)));
        lines.extend(
            facts
                .chain(remarks(health))
                .map(|(label, value)| format!("  {label:12} {}", printable(value))),
        );
    }
    lines.extend(footer(report, colours));
    lines
}

/// SHA-256, as other tools show it.
fn fingerprint(chain: &crate::pki::Chain) -> String {
    text::hex(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &chain.leaf().der).as_ref())
}

fn list(items: &[impl std::fmt::Display]) -> Option<String> {
    (!items.is_empty()).then(|| text::some_of(items, usize::MAX))
}

fn remarks(health: &Health) -> impl Iterator<Item = (&'static str, &str)> {
    let single = [
        (
            if health.state == State::Partial {
                "missing"
            } else {
                "error"
            },
            &health.error,
        ),
        ("next", &health.next),
        ("the CA says", &health.explanation_url),
    ];
    let single = single
        .into_iter()
        .filter_map(|(label, remark)| Some((label, remark.as_deref()?)));
    single.chain(health.notes.iter().map(|note| ("note", note.as_str())))
}

fn footer(report: &Report, colours: Colours) -> Vec<String> {
    let mut lines: Vec<String> = (!report.certificates.is_empty())
        .then(String::new)
        .into_iter()
        .collect();
    lines.extend(report.errors.iter().map(|error| {
        format!(
            "{} {}",
            colours.by("error:", Severity::Critical),
            printable(error)
        )
    }));
    lines.extend(report.warnings.iter().map(|it| {
        format!(
            "{} {}",
            colours.by("warning:", Severity::Warning),
            printable(it)
        )
    }));
    lines.extend(
        report
            .fleet
            .iter()
            .filter(|fleet| fleet.connected)
            .map(|fleet| {
                let (
                    hosts,
                    crate::health::FleetHealth {
                        name,
                        host,
                        running,
                        lagging,
                        ..
                    },
                ) = (text::count(fleet.hosts, "host"), fleet);
                printable(&format!(
                    "fleet {name}: this is {host}; {hosts}, {running} running, {lagging} lagging"
                ))
            }),
    );
    let verdict = colours.by(
        if report.healthy {
            "healthy:"
        } else {
            "not healthy:"
        },
        report.severity,
    );
    lines.push(format!(
        "{verdict} {}{}",
        report.summary(),
        if report.daemon {
            "; the daemon is running"
        } else {
            ""
        }
    ));
    lines
}

fn when(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or("-".into(), |time| text::relative(time, now))
}

/// `#` is the life that is used, and `|` the renewal. Only a certificate that has ended fills it.
fn bar(health: &Health, now: Timestamp) -> String {
    let (Some(start), Some(life)) = (
        health.not_before,
        health.lifetime().filter(|life| !life.is_zero()),
    ) else {
        return "-".into();
    };
    let cell = |time: Timestamp| {
        (time.since(start).as_millis() * BAR_WIDTH as u128 / life.as_millis()) as usize
    };
    let (used, renewal) = (cell(now), health.renew_at.map(cell));
    let cells = (0..BAR_WIDTH).map(|index| match index {
        _ if Some(index) == renewal && used < BAR_WIDTH => '|',
        _ if index < used => '#',
        _ => '-',
    });
    format!("[{}]", cells.collect::<String>())
}

#[derive(Clone, Copy)]
struct Colours(bool);

impl Colours {
    fn for_stdout() -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self(
            std::io::stdout().is_terminal()
                && !is_refused
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
        )
    }

    fn paint(self, text: &str, health: &Health) -> String {
        if health.state == State::Retired {
            text.into()
        } else {
            self.by(text, health.severity)
        }
    }

    fn by(self, text: &str, severity: Severity) -> String {
        let colour = match severity {
            Severity::Ok => 32,
            Severity::Warning => 33,
            Severity::Critical => 31,
        };
        if self.0 {
            format!("\x1b[{colour}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}
