//! An alert as its receiver gets it. Scripts read this JSON, so fields are only ever added.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::health::{Health, Report, Severity, State};
use crate::model::{CertificateName, Identifier, Timestamp, rfc3339, text};

/// Keeps a message about thousands of certificates within what chat services take.
const LISTED: usize = 100;
const ERROR_LENGTH: usize = 1000;

/// Something that a channel has not been told yet. `Severity::Ok` is a recovery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// `None` for the host as a whole.
    pub certificate: Option<CertificateName>,
    pub severity: Severity,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub event: Event,
    pub severity: Severity,
    pub host: String,
    pub time: String,
    /// All of it in words, which is what Slack and its like show.
    pub text: String,
    /// The one that `state` and the fields after it describe: of several, the one with the least time left.
    pub certificate: Option<CertificateName>,
    pub state: Option<State>,
    pub names: Vec<Identifier>,
    #[serde(with = "rfc3339")]
    pub not_after: Option<Timestamp>,
    /// Of the oldest revision that is still in use.
    pub seconds_left: Option<u64>,
    pub error: Option<String>,
    /// What to run next.
    pub command: String,
    pub count: usize,
    pub certificates: Vec<CertificateName>,
    /// For the log, which has the details already.
    #[serde(skip)]
    pub headline: String,
    /// One message for each notice, for a receiver that keeps incidents.
    #[serde(skip)]
    pub parts: Vec<Self>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Problem,
    Critical,
    Recovered,
    Test,
}

impl Message {
    pub fn test(now: Timestamp) -> Self {
        Self::new(Event::Test, Severity::Ok, now).worded("this is a test alert".into(), None)
    }

    /// One notice, or several of the same severity about certificates.
    pub fn about(notices: &[Notice], report: &Report, now: Timestamp) -> Self {
        let names: HashSet<_> = notices
            .iter()
            .filter_map(|notice| notice.certificate.as_ref())
            .collect();
        let all = report
            .certificates
            .iter()
            .filter(|it| names.contains(&it.name))
            .collect();
        Self::about_those(notices.first(), all, report, now)
    }

    pub fn with_parts(self, notices: &[Notice], report: &Report, now: Timestamp) -> Self {
        let by_name: HashMap<_, _> = report
            .certificates
            .iter()
            .map(|health| (&health.name, health))
            .collect();
        let part = |notice: &Notice| {
            let health = notice
                .certificate
                .as_ref()
                .and_then(|name| by_name.get(name).copied());
            Self::about_those(Some(notice), health.into_iter().collect(), report, now)
        };
        Self {
            parts: notices.iter().map(part).collect(),
            ..self
        }
    }

    pub fn parts(&self) -> &[Self] {
        if self.parts.is_empty() {
            std::slice::from_ref(self)
        } else {
            &self.parts
        }
    }

    fn about_those(
        first: Option<&Notice>,
        mut all: Vec<&Health>,
        report: &Report,
        now: Timestamp,
    ) -> Self {
        let severity = first.map_or(Severity::Ok, |notice| notice.severity);
        let event = match severity {
            Severity::Ok => Event::Recovered,
            Severity::Warning => Event::Problem,
            Severity::Critical => Event::Critical,
        };
        all.sort_by_key(|health| end(health));
        let message = Self::new(event, severity, now);
        match (
            all.first(),
            first.and_then(|notice| notice.certificate.as_ref()),
        ) {
            (Some(worst), _) => message.about_certificates(worst, &all, now),
            (None, Some(name)) => Self {
                certificate: Some(name.clone()),
                ..message
            }
            .worded(format!("{name} is no longer declared"), None),
            (None, None) => message.about_host(report, now),
        }
    }

    /// Slack reads `<…>` as a link or a mention, and Mattermost `@all`; an error from a CA must be neither.
    pub fn for_chat(&self) -> Self {
        let mut text = self
            .text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        for group in ["all", "channel", "everyone", "here"] {
            text = text.replace(&format!("@{group}"), &format!("@\u{200b}{group}"));
        }
        Self {
            text,
            ..self.clone()
        }
    }

    fn new(event: Event, severity: Severity, now: Timestamp) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        Self {
            event,
            severity,
            host: text::one_line(&host.to_string_lossy(), 255),
            time: now.to_string(),
            text: String::new(),
            certificate: None,
            state: None,
            names: Vec::new(),
            not_after: None,
            seconds_left: None,
            error: None,
            command: "certkeeper status".into(),
            count: 0,
            certificates: Vec::new(),
            headline: String::new(),
            parts: Vec::new(),
        }
    }

    fn about_certificates(mut self, worst: &Health, all: &[&Health], now: Timestamp) -> Self {
        let Health { name, state, .. } = worst;
        self.certificate = Some(name.clone());
        self.state = Some(*state);
        self.names.clone_from(&worst.names);
        self.not_after = worst.not_after;
        self.seconds_left = end(worst).map(|end| end.since(now).as_secs());
        self.error = worst
            .error
            .as_ref()
            .map(|error| text::one_line(error, ERROR_LENGTH));
        self.count = all.len();
        self.certificates = all
            .iter()
            .take(LISTED)
            .map(|health| health.name.clone())
            .collect();

        let is_over = self.event == Event::Recovered;
        self.command = match (all.len(), state) {
            (2.., _) => "certkeeper status".into(),
            (_, State::Failing | State::Expired | State::Revoked) => {
                format!("certkeeper doctor {name}")
            }
            _ => format!("certkeeper status {name}"),
        };
        let several = text::some_of(all.iter().map(|health| &health.name), 5);
        let headline = match (all.len(), is_over) {
            (1, true) => format!("{name} has recovered"),
            (1, false) => format!("{name} is {state}"),
            (count, true) => format!("{count} certificates have recovered ({several})"),
            (count, false) => format!("{count} certificates need attention ({several})"),
        };
        let left = time_left(worst, all.len() > 1, now);
        self.worded(headline, Some(left))
    }

    fn about_host(mut self, report: &Report, now: Timestamp) -> Self {
        let errors = text::some_of(
            report
                .errors
                .iter()
                .map(|error| text::one_line(error, ERROR_LENGTH)),
            3,
        );
        self.error = Some(errors).filter(|errors| !errors.is_empty());
        let headline = match self.event {
            Event::Recovered => "the host has recovered",
            _ if report.config_valid => "the host has an error",
            _ => {
                self.command = "certkeeper check".into();
                "the config has errors"
            }
        };
        let soonest = crate::monitor::declared(report)
            .filter(|it| end(it).is_some())
            .min_by_key(|it| end(it));
        self.seconds_left = soonest.and_then(end).map(|end| end.since(now).as_secs());
        self.worded(
            headline.into(),
            soonest.map(|health| time_left(health, true, now)),
        )
    }

    fn worded(mut self, headline: String, time_left: Option<String>) -> Self {
        let label = match self.event {
            Event::Problem => "WARNING",
            Event::Critical => "CRITICAL",
            Event::Recovered => "RECOVERED",
            Event::Test => "TEST",
        };
        let left = time_left
            .map(|left| format!("; {left}"))
            .unwrap_or_default();
        let error = self
            .error
            .as_ref()
            .map(|error| format!("\nError: {error}"))
            .unwrap_or_default();
        self.text = format!(
            "{label}: certkeeper on {}: {headline}{left}.{error}\nRun: `{}`",
            self.host, self.command
        );
        self.headline = headline;
        self
    }
}

fn end(health: &Health) -> Option<Timestamp> {
    health.in_use_until.or(health.not_after)
}

fn time_left(health: &Health, by_name: bool, now: Timestamp) -> String {
    let subject = if by_name { health.name.as_str() } else { "it" };
    match end(health) {
        None => format!("{subject} has not been issued yet"),
        Some(end) if end <= now => format!("{subject} expired {}", text::relative(end, now)),
        Some(end) => format!("{subject} expires {}", text::relative(end, now)),
    }
}
