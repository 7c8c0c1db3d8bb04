//! `[service.*]`, and the servers that need no section.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::verify;
use crate::config::declarations::ServiceSection;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::{Reload, Service};
use crate::model::{Command, Program};

/// As long as systemd waits for a unit by default.
pub const TIMEOUT: Duration = Duration::from_secs(90);

const KEYS: [&str; 11] = [
    "container",
    "socket",
    "window",
    "unit",
    "action",
    "command",
    "pid_file",
    "signal",
    "test",
    "timeout",
    "verify",
];
const WAYS: [&str; 4] = ["unit", "command", "pid_file", "container"];

/// Name, units (Debian's, then RHEL's) and test. A test is given only where it finds the server's config by itself,
/// on both, and has nothing to print but errors.
const PREDEFINED: [(&str, &[&str], &[&str]); 6] = [
    ("nginx", &["nginx.service"], &["nginx", "-t"]),
    (
        "apache",
        &["apache2.service", "httpd.service"],
        &["apachectl", "configtest"],
    ),
    ("haproxy", &["haproxy.service"], &[]),
    ("postfix", &["postfix.service"], &[]),
    ("dovecot", &["dovecot.service"], &[]),
    ("postgresql", &["postgresql.service"], &[]),
];

pub fn predefined() -> impl Iterator<Item = Service> {
    let owned = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
    PREDEFINED
        .into_iter()
        .map(move |(name, units, test)| Service {
            name: name.into(),
            reload: Reload::Unit {
                names: owned(units),
                restart: false,
            },
            test: (!test.is_empty()).then(|| Command {
                program: Program::Argv(owned(test)),
                directory: "/".into(),
            }),
            timeout: TIMEOUT,
            window: None,
        })
}

pub fn read(header: Field) -> Option<ServiceSection> {
    let section = Section::open(header, &KEYS, &[])?;
    // A server that is reloaded another way may be another installation, which the usual test would not check.
    let has_way = WAYS.iter().any(|key| section.has(key));
    let base = predefined().find(|service| service.name == header.key && !has_way);
    let test = match section.get("test") {
        Some(field) if field.is_off() || field.is_empty_list() => None,
        Some(field) => field.command(),
        None => base.as_ref().and_then(|base| base.test.clone()),
    };
    let timeout = section.read("timeout", Field::duration).unwrap_or(TIMEOUT);
    let verify = section.list("verify", verify::target);
    if !has_way && base.is_none() {
        let message = format!("service `{}` does not say how it is reloaded", header.key);
        return header.fail(message, "add `unit`, `command`, `pid_file` or `container`");
    }
    let window = section.read("window", |field| {
        let text = field.text()?;
        let fix = "write it as \"02:00-04:00\" or \"Sat,Sun 02:00-04:00\"";
        text.parse()
            .ok()
            .or_else(|| field.fail(format!("{} is not a window", quote(&text)), fix))
    });
    let service = Service {
        name: header.key.into(),
        reload: reload(&section, base)?,
        test,
        timeout,
        window,
    };
    Some(ServiceSection {
        service: Arc::new(service),
        verify,
    })
}

fn reload(section: &Section, base: Option<Service>) -> Option<Reload> {
    let mut ways = section.fields().filter(|field| WAYS.contains(&field.key));
    let way = ways.next();
    if let (Some(first), Some(second)) = (way, ways.next()) {
        let message = format!(
            "`{}` and `{}` are two ways to reload one service",
            first.key, second.key
        );
        return second.fail(message, "keep one of them");
    }
    let is_container = section.has("container");
    if !section.has("pid_file") && !is_container {
        section.refuse(
            &["signal"],
            "applies only with `pid_file` or `container`",
            "remove it, or reload by `pid_file`",
        );
    }
    if !section.has("unit") && base.is_none() && !is_container {
        section.refuse(
            &["action"],
            "applies only with `unit` or `container`",
            "remove it, or reload by `unit`",
        );
    }
    if !is_container {
        section.refuse(&["socket"], "applies only with `container`", "remove it");
    }
    let restart = section
        .read("action", |field| {
            field.choice(&[("reload", false), ("restart", true)])
        })
        .unwrap_or(false);
    let signal = section.read("signal", signal).unwrap_or(Signal::SIGHUP);
    match (way, base.map(|base| base.reload)) {
        (Some(field), _) if field.key == "command" => field.command().map(Reload::Command),
        (Some(field), _) if field.key == "container" => {
            if restart {
                section.refuse(
                    &["signal"],
                    "cannot go with action = \"restart\"",
                    "remove one of the two",
                );
            }
            let (signal, socket) = (
                (!restart).then(|| signal.as_str().into()),
                section.read("socket", Field::path),
            );
            Some(Reload::Container {
                name: container(field)?,
                signal,
                socket,
            })
        }
        (Some(field), _) if field.key == "pid_file" => Some(Reload::Signal {
            pid_file: field.path()?,
            signal,
        }),
        (Some(field), _) => Some(Reload::Unit {
            names: vec![unit(field)?],
            restart,
        }),
        (None, Some(Reload::Unit { names, .. })) => Some(Reload::Unit { names, restart }),
        (None, _) => None,
    }
}

/// The characters of systemd.unit(5), so that systemctl takes it for neither an option nor a pattern.
fn unit(field: Field) -> Option<String> {
    let name = field.string()?;
    if name.starts_with('-')
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c))
    {
        return field.fail(
            format!("{} is not a unit's name", quote(&name)),
            "name one unit, such as \"nginx.service\"",
        );
    }
    Some(name)
}

fn container(field: Field) -> Option<String> {
    let name = field.string()?;
    match name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    {
        true => Some(name),
        false => field.fail(
            format!("{} is not a container's name", quote(&name)),
            "give the name that `docker ps` shows",
        ),
    }
}

fn signal(field: Field) -> Option<Signal> {
    let text = field.text()?;
    let name = text.to_ascii_uppercase();
    let signal = format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name))
        .parse()
        .ok();
    signal.or_else(|| {
        field.fail(
            format!("{} is not a signal", quote(&text)),
            "name one, such as \"HUP\" or \"USR2\"",
        )
    })
}
