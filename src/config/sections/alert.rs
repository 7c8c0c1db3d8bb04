//! `[alert]`.

use std::time::Duration;

use super::address;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::{Alert, AlertFormat, Webhook};

const KEYS: [&str; 6] = [
    "command",
    "webhook",
    "format",
    "heartbeat",
    "ca_file",
    "timeout",
];
const SECRETS: [&str; 3] = ["webhook", "heartbeat", "routing_key"];

const FORMATS: [(&str, AlertFormat); 8] = [
    ("json", AlertFormat::Json),
    ("slack", AlertFormat::Slack),
    ("discord", AlertFormat::Discord),
    ("teams", AlertFormat::Teams),
    ("google-chat", AlertFormat::GoogleChat),
    ("ntfy", AlertFormat::Ntfy),
    ("pagerduty", AlertFormat::PagerDuty),
    ("alertmanager", AlertFormat::Alertmanager),
];

/// Long enough for a mail relay or a chat service on a bad day; a failed alert is tried again.
const TIMEOUT: Duration = Duration::from_secs(30);

/// `None` also for a section that names nobody to tell.
pub fn read(header: Field) -> Option<Alert> {
    let section = Section::open(header, &KEYS, &SECRETS)?;
    let webhook = url_or_secret(&section, "webhook");
    let heartbeat = url_or_secret(&section, "heartbeat");
    let format = read_format(&section);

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
        format,
        routing_key: section.secret("routing_key"),
        heartbeat,
        ca_file: section.read("ca_file", Field::path),
        timeout: section.read("timeout", Field::duration).unwrap_or(TIMEOUT),
    })
}

fn read_format(section: &Section) -> AlertFormat {
    let format = section.read("format", |field| field.choice(&FORMATS));
    if !section.has_secret("webhook") {
        section.refuse(
            &["format"],
            "applies only to a webhook",
            "add `webhook`, or remove it",
        );
    }

    let is_unreadable = format.is_none() && section.has("format");
    if !is_unreadable && format != Some(AlertFormat::PagerDuty) {
        section.refuse_secret(
            "routing_key",
            "applies only to PagerDuty",
            "add format = \"pagerduty\", or remove it",
        );
    }
    format.unwrap_or_default()
}

fn url_or_secret(section: &Section, key: &str) -> Option<Webhook> {
    let url = section.read(key, address::webhook).map(Webhook::Url);
    let secret = section.secret(key).map(Webhook::Secret);
    if secret.is_some() {
        section.refuse(&[key], "is also given as a secret", "keep one of the two");
    }
    url.or(secret)
}
