//! The settings for the whole host, which only the main file may hold.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::address;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::{
    Alert, AlertFormat, Diagnostic, Http01, Metrics, TlsAlpn01, Webhook, default_state_dir,
};
use crate::model::Command;

pub const KEYS: [&str; 8] = [
    "state_dir",
    "watch",
    "preflight",
    "http01",
    "tlsalpn01",
    "metrics",
    "alert",
    "fleet",
];

/// Long enough for a mail relay or a chat service on a bad day; a failed alert is tried again.
const ALERT_TIMEOUT: Duration = Duration::from_secs(30);

const ALERT_FORMATS: [(&str, AlertFormat); 8] = [
    ("json", AlertFormat::Json),
    ("slack", AlertFormat::Slack),
    ("discord", AlertFormat::Discord),
    ("teams", AlertFormat::Teams),
    ("google-chat", AlertFormat::GoogleChat),
    ("ntfy", AlertFormat::Ntfy),
    ("pagerduty", AlertFormat::PagerDuty),
    ("alertmanager", AlertFormat::Alertmanager),
];

pub struct Host {
    pub state_dir: Option<PathBuf>,
    pub watch: bool,
    pub preflight: bool,
    pub http01: Http01,
    /// Where `stateless` is turned on.
    pub stateless_at: Option<usize>,
    /// The default for certificates, as are `before` and `after`.
    pub webroot: Option<PathBuf>,
    pub before: Option<Command>,
    pub after: Option<Command>,
    pub tlsalpn01: TlsAlpn01,
    pub metrics: Metrics,
    pub alert: Option<Alert>,
    pub fleet: Option<crate::config::Fleet>,
    /// Also if `[fleet]` has a mistake.
    pub has_fleet: bool,
    pub warnings: Vec<Diagnostic>,
}

impl Default for Host {
    fn default() -> Self {
        // CAs validate on these ports and no others (RFC 8555, section 8.3; RFC 8737, section 3).
        let everywhere = |port| {
            vec![
                (Ipv4Addr::UNSPECIFIED, port).into(),
                (Ipv6Addr::UNSPECIFIED, port).into(),
            ]
        };
        Self {
            state_dir: None,
            watch: true,
            preflight: true,
            http01: Http01 {
                listen: everywhere(80),
                redirect: false,
                stateless: false,
            },
            stateless_at: None,
            webroot: None,
            before: None,
            after: None,
            tlsalpn01: TlsAlpn01 {
                listen: everywhere(443),
            },
            metrics: Metrics::default(),
            alert: None,
            fleet: None,
            has_fleet: false,
            warnings: Vec::new(),
        }
    }
}

impl Host {
    /// Reads one of `KEYS`.
    pub fn read(&mut self, field: Field) {
        match field.key {
            "state_dir" => self.state_dir = field.path(),
            "watch" => self.watch = field.bool().unwrap_or(true),
            "preflight" => self.preflight = field.bool().unwrap_or(true),
            "http01" => self.read_http01(field),
            "tlsalpn01" => {
                if let Some(listen) = Section::open(field, &["listen"], &[])
                    .as_ref()
                    .and_then(challenge_listen)
                {
                    self.tlsalpn01.listen = listen;
                }
            }
            "metrics" => self.read_metrics(field),
            "fleet" => (self.fleet, self.has_fleet) = (super::fleet::read(field), true),
            _ => self.alert = alert(field),
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(default_state_dir)
    }

    fn read_metrics(&mut self, field: Field) {
        let Some(section) = Section::open(field, &["listen", "textfile"], &[]) else {
            return;
        };
        let textfile = section.read("textfile", Field::path);
        let is_ignored = textfile
            .as_ref()
            .is_some_and(|path| path.extension().is_none_or(|it| it != "prom"));
        if let Some(field) = section.get("textfile").filter(|_| is_ignored) {
            let message = "node_exporter reads only files whose names end in .prom";
            self.warnings.push(field.scope.source.problem(
                field.at,
                message,
                "rename the `textfile`",
            ));
        }
        self.metrics = Metrics {
            listen: section.list("listen", address::listen),
            textfile,
        };
    }

    fn read_http01(&mut self, field: Field) {
        let keys = [
            "listen",
            "webroot",
            "redirect",
            "stateless",
            "before",
            "after",
        ];
        let Some(section) = Section::open(field, &keys, &[]) else {
            return;
        };
        if let Some(listen) = challenge_listen(&section) {
            self.http01.listen = listen;
        }
        self.http01.redirect = section.flag("redirect");
        self.http01.stateless = section.flag("stateless");
        self.stateless_at = section
            .get("stateless")
            .filter(|_| self.http01.stateless)
            .map(|field| field.at);
        self.webroot = section.read("webroot", Field::path);
        self.before = section.read("before", Field::command);
        self.after = section.read("after", Field::command);

        if self.http01.stateless {
            section.refuse(
                &["webroot"],
                "cannot go with `stateless`, which writes no answers",
                "remove one of the two",
            );
        }
        if self.http01.stateless || self.http01.redirect {
            let reason = "cannot go with `redirect` or `stateless`, which never give the port back";
            section.refuse(&["before", "after"], reason, "remove it");
        } else {
            check_pair(&section, section.has("before"), section.has("after"));
        }
    }
}

/// `before` and `after` come together.
pub fn check_pair(section: &Section, has_before: bool, has_after: bool) {
    if let Some(before) = section.get("before").filter(|_| !has_after) {
        before.report(
            "`before` needs an `after`",
            "add `after`, to start again what `before` stops",
        );
    }
    if !has_before {
        section.refuse(
            &["after"],
            "runs only after a `before`",
            "add `before`, or use a service or `deploy_hook`",
        );
    }
}

fn challenge_listen(section: &Section) -> Option<Vec<SocketAddr>> {
    let field = section.get("listen")?;
    if field.is_empty_list() {
        return field.fail(
            "`listen` has no address",
            "add one, or remove the key for the default",
        );
    }
    Some(field.list(address::listen))
}

fn alert(field: Field) -> Option<Alert> {
    let keys = [
        "command",
        "webhook",
        "format",
        "heartbeat",
        "ca_file",
        "timeout",
    ];
    let section = Section::open(field, &keys, &["webhook", "heartbeat", "routing_key"])?;
    let (webhook, heartbeat) = (
        url_or_secret(&section, "webhook"),
        url_or_secret(&section, "heartbeat"),
    );
    let format = section.read("format", |field| field.choice(&ALERT_FORMATS));
    if !section.has_secret("webhook") {
        section.refuse(
            &["format"],
            "applies only to a webhook",
            "add `webhook`, or remove it",
        );
    }
    if format.is_some() == section.has("format") && format != Some(AlertFormat::PagerDuty) {
        for field in section.secret_fields("routing_key") {
            field.refuse(
                "applies only to PagerDuty",
                "add format = \"pagerduty\", or remove it",
            );
        }
    }
    if !section.has_secret("webhook") && !section.has_secret("heartbeat") {
        section.refuse(
            &["ca_file"],
            "applies only to a webhook or a heartbeat",
            "add `webhook`, or remove it",
        );
        if !section.has("command") {
            section.refuse(
                &["timeout"],
                "has no alert to apply to",
                "add `command` or `webhook`",
            );
            return None;
        }
    }
    Some(Alert {
        command: section.read("command", Field::command),
        webhook,
        format: format.unwrap_or_default(),
        routing_key: section.secret("routing_key"),
        heartbeat,
        ca_file: section.read("ca_file", Field::path),
        timeout: section
            .read("timeout", Field::duration)
            .unwrap_or(ALERT_TIMEOUT),
    })
}

fn url_or_secret(section: &Section, key: &str) -> Option<Webhook> {
    let url = section.read(key, address::webhook).map(Webhook::Url);
    let secret = section.secret(key).map(Webhook::Secret);
    if secret.is_some() {
        section.refuse(&[key], "is also given as a secret", "keep one of the two");
    }
    url.or(secret)
}
