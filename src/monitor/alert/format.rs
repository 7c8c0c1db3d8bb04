//! The body that each kind of receiver documents, within its limits.

use std::time::Duration;

use serde_json::{Value, json};

use super::message::{Event, Message};
use crate::config::AlertFormat;
use crate::model::{Fingerprint, Timestamp, text};

/// Slack cuts at 40,000 characters, and asks for at most 4,000.
const SLACK_CHARACTERS: usize = 4000;
const DISCORD_CHARACTERS: usize = 2000;
const GOOGLE_CHAT_CHARACTERS: usize = 4096;
/// A message may have 28 KB, and a character four bytes.
const TEAMS_CHARACTERS: usize = 6000;
/// ntfy makes an attachment of anything longer.
const NTFY_BYTES: usize = 4096;
const PAGERDUTY_SUMMARY: usize = 1024;
const PAGERDUTY_KEY: usize = 255;
const ALERTMANAGER_BATCH: usize = 500;
/// Alertmanager ends an alert that is not repeated. This outlasts the gap between a timer's runs.
const ALERTMANAGER_VALIDITY: Duration = Duration::from_secs(2 * 86_400);
/// Long enough to be routed and sent, after which a test ends by itself.
const ALERTMANAGER_TEST_VALIDITY: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Body {
    pub headers: Vec<(&'static str, &'static str)>,
    pub text: String,
}

impl From<Value> for Body {
    fn from(value: Value) -> Self {
        Self {
            headers: vec![("content-type", "application/json")],
            text: value.to_string(),
        }
    }
}

/// Whether the receiver keeps an incident for each certificate, which is open until it is resolved.
pub fn keeps_incidents(format: AlertFormat) -> bool {
    matches!(format, AlertFormat::PagerDuty | AlertFormat::Alertmanager)
}

/// The requests that carry `message`, in order. Where there are several, each can be repeated
/// without harm.
pub fn bodies(
    format: AlertFormat,
    message: &Message,
    routing_key: Option<&str>,
    now: Timestamp,
) -> Vec<Body> {
    let parts = message.parts().iter();
    let values = match format {
        AlertFormat::Json => vec![json!(message.for_chat())],
        AlertFormat::Slack => vec![slack(message)],
        AlertFormat::Discord => vec![discord(message)],
        AlertFormat::GoogleChat => vec![google_chat(message)],
        AlertFormat::Teams => vec![teams(message)],
        AlertFormat::Ntfy => return vec![ntfy(message)],
        AlertFormat::PagerDuty => parts
            .flat_map(|part| pagerduty(part, routing_key))
            .collect(),
        AlertFormat::Alertmanager => {
            let alerts: Vec<_> = parts.flat_map(|part| alertmanager(part, now)).collect();
            alerts.chunks(ALERTMANAGER_BATCH).map(Value::from).collect()
        }
    };
    values.into_iter().map(Body::from).collect()
}

fn slack(message: &Message) -> Value {
    json!({ "text": cut(&message.for_chat().text, SLACK_CHARACTERS) })
}

fn discord(message: &Message) -> Value {
    let content = cut(&without_markup(&message.text), DISCORD_CHARACTERS);
    json!({ "content": content, "allowed_mentions": { "parse": [] } })
}

fn google_chat(message: &Message) -> Value {
    json!({ "text": cut(&without_markup(&message.text), GOOGLE_CHAT_CHARACTERS) })
}

fn teams(message: &Message) -> Value {
    let text = cut(&without_markup(&message.text), TEAMS_CHARACTERS);
    let blocks: Vec<_> = text
        .lines()
        .map(|line| json!({ "type": "TextBlock", "text": line, "wrap": true }))
        .collect();

    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": blocks,
    });

    let attachment = json!({
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": null,
        "content": card,
    });
    json!({ "type": "message", "attachments": [attachment] })
}

fn ntfy(message: &Message) -> Body {
    let (title, priority, tags) = match message.event {
        Event::Problem => ("certkeeper: warning", "high", "warning"),
        Event::Critical => ("certkeeper: critical", "urgent", "rotating_light"),
        Event::Recovered => ("certkeeper: recovered", "default", "white_check_mark"),
        Event::Test => ("certkeeper: test", "default", "bell"),
    };
    // Once it has to be cut, each character is taken to have four bytes.
    let characters = if message.text.len() < NTFY_BYTES {
        NTFY_BYTES
    } else {
        NTFY_BYTES / 4 - 1
    };

    Body {
        headers: vec![
            ("content-type", "text/plain; charset=utf-8"),
            ("title", title),
            ("priority", priority),
            ("tags", tags),
        ],
        text: cut(&message.text, characters),
    }
}

/// Events API v2. A test is resolved at once, so that it leaves no incident open.
fn pagerduty(message: &Message, routing_key: Option<&str>) -> Vec<Value> {
    let subject = match (message.event, &message.certificate) {
        (Event::Test, _) => "test".to_owned(),
        (_, Some(name)) => format!("certificate/{name}"),
        (_, None) => "host".to_owned(),
    };
    let mut dedup_key = format!("certkeeper/{}/{subject}", message.host);
    if dedup_key.len() > PAGERDUTY_KEY {
        dedup_key = format!("certkeeper/{}", Fingerprint::of(dedup_key.as_bytes()));
    }

    let event = |action: &str| {
        let mut event = json!({ "event_action": action, "dedup_key": dedup_key });
        if let Some(key) = routing_key {
            event["routing_key"] = key.into();
        }
        event
    };
    let trigger = |severity: &str| {
        let mut event = event("trigger");
        event["payload"] = json!({
            "summary": text::one_line(&message.text, PAGERDUTY_SUMMARY - 4),
            "source": message.host,
            "severity": severity,
            "timestamp": message.time,
            "component": subject,
            "custom_details": message,
        });
        event
    };

    match message.event {
        Event::Problem => vec![trigger("warning")],
        Event::Critical => vec![trigger("critical")],
        Event::Recovered => vec![event("resolve")],
        Event::Test => vec![trigger("info"), event("resolve")],
    }
}

/// API v2. The labels are an alert's identity, so each severity is an alert that has to be ended by
/// itself.
fn alertmanager(message: &Message, now: Timestamp) -> Vec<Value> {
    let name = match (message.event, &message.certificate) {
        (Event::Test, _) => "CertkeeperTest",
        (_, Some(_)) => "CertkeeperCertificate",
        (_, None) => "CertkeeperHost",
    };
    let alert = |severity: &str, ends_in: Duration| {
        let mut labels = json!({ "alertname": name, "instance": message.host });
        labels["severity"] = severity.into();
        if let Some(certificate) = &message.certificate {
            labels["certificate"] = json!(certificate);
        }
        json!({
            "labels": labels,
            "annotations": {
                "summary": message.headline,
                "description": message.text,
                "command": message.command,
            },
            "startsAt": now.to_string(),
            "endsAt": (now + ends_in).to_string(),
        })
    };

    match message.event {
        Event::Problem => vec![alert("warning", ALERTMANAGER_VALIDITY)],
        Event::Critical => vec![
            alert("critical", ALERTMANAGER_VALIDITY),
            alert("warning", Duration::ZERO),
        ],
        Event::Recovered => vec![
            alert("warning", Duration::ZERO),
            alert("critical", Duration::ZERO),
        ],
        Event::Test => vec![alert("info", ALERTMANAGER_TEST_VALIDITY)],
    }
}

/// An error from a CA must become neither a link with a label of its choice, nor a mention.
fn without_markup(text: &str) -> String {
    text.replace("](", "]\u{200b}(")
        .replace('<', "<\u{200b}")
        .replace('@', "@\u{200b}")
}

/// Keeps the last line, which says what to run.
fn cut(text: &str, characters: usize) -> String {
    if text.chars().count() <= characters {
        return text.to_owned();
    }

    let (head, last_line) = text.rsplit_once('\n').unwrap_or((text, ""));
    let ending = format!("…\n{last_line}");
    let room = characters.saturating_sub(ending.chars().count());
    head.chars()
        .take(room)
        .chain(ending.chars())
        .take(characters)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn now() -> Timestamp {
        Timestamp::from_seconds(1_800_000_000)
    }

    fn problem(error: &str) -> Message {
        let text =
            format!("WARNING: web is at-risk.\nError: {error}\nRun: `certkeeper status web`");
        Message {
            event: Event::Problem,
            certificate: Some("web".parse().unwrap()),
            text,
            ..Message::test(now())
        }
    }

    fn sent(format: AlertFormat, message: &Message) -> Value {
        serde_json::from_str(&bodies(format, message, Some("KEY"), now())[0].text).unwrap()
    }

    #[test]
    fn a_long_message_fits_each_limit_and_still_says_what_to_run() {
        let message = problem(&"🔒<".repeat(9000));
        for (format, pointer, limit) in [
            (AlertFormat::Slack, "/text", 4000),
            (AlertFormat::Discord, "/content", 2000),
            (AlertFormat::GoogleChat, "/text", 4096),
        ] {
            let body = sent(format, &message);
            let text = body.pointer(pointer).unwrap().as_str().unwrap();
            assert!(
                text.chars().count() <= limit && text.ends_with("status web`"),
                "{format:?}"
            );
        }
        assert!(
            bodies(AlertFormat::Teams, &message, None, now())[0]
                .text
                .len()
                < 28_000
        );
        assert!(
            bodies(AlertFormat::Ntfy, &message, None, now())[0]
                .text
                .len()
                < 4096
        );
        assert!(
            sent(AlertFormat::PagerDuty, &message)["payload"]["summary"]
                .as_str()
                .unwrap()
                .chars()
                .count()
                <= 1024
        );
    }

    #[test]
    fn an_error_mentions_nobody_and_hides_no_link() {
        let message = problem("@everyone <users/all> <!channel> [log in](https://example.org)");
        for format in [
            AlertFormat::Slack,
            AlertFormat::Discord,
            AlertFormat::GoogleChat,
            AlertFormat::Teams,
        ] {
            let body = sent(format, &message).to_string();
            assert!(
                !["@everyone", "<users", "<!"]
                    .iter()
                    .any(|markup| body.contains(markup)),
                "{body}"
            );
            assert!(
                format == AlertFormat::Slack || !body.contains("]("),
                "{body}"
            );
        }
    }

    #[test]
    fn pagerduty_resolves_what_it_triggered_whatever_the_length_of_the_names() {
        let opened = Message {
            host: "h".repeat(255),
            ..problem("no")
        };
        let closed = Message {
            event: Event::Recovered,
            ..opened.clone()
        };

        let trigger = sent(AlertFormat::PagerDuty, &opened);
        let resolve = sent(AlertFormat::PagerDuty, &closed);

        assert_eq!(trigger["event_action"], "trigger");
        assert_eq!(resolve["event_action"], "resolve");
        assert_eq!(trigger["dedup_key"], resolve["dedup_key"]);
        assert_eq!(trigger["routing_key"], "KEY");
        assert!(trigger["dedup_key"].as_str().unwrap().len() <= 255);
    }
}
