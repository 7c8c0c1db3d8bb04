//! `[fleet]`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::address;
use crate::config::Fleet;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::model::fleet::AloneBefore;
use crate::model::{CertificateName, Secret};
use crate::os;

const KEYS: [&str; 9] = [
    "etcd",
    "name",
    "host",
    "ca_file",
    "client_cert_file",
    "client_key_file",
    "username",
    "takeover_after",
    "alone_before",
];
const SECRETS: [&str; 3] = ["secret", "old_secret", "password"];

/// Long enough for etcd to elect a new leader, and short beside the time that a renewal may take.
const TAKEOVER_AFTER: Duration = Duration::from_secs(15);
/// etcd grants no shorter lease.
const TAKEOVER_RANGE: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_hours(1);

pub fn read(header: Field) -> Option<Fleet> {
    let section = Section::open(header, &KEYS, &SECRETS)?;
    let etcd = read_members(&section);
    let client_files = read_client_files(&section);
    let login = read_login(&section);

    Some(Fleet {
        etcd,
        name: section
            .read("name", name)
            .unwrap_or_else(|| "default".into()),
        host: section.read("host", name).unwrap_or_else(host_name),
        old_secret: section.secret("old_secret"),
        ca_file: section.read("ca_file", Field::path),
        client_files,
        login,
        takeover_after: section
            .read("takeover_after", takeover_after)
            .unwrap_or(TAKEOVER_AFTER),
        alone_before: section
            .read("alone_before", alone_before)
            .unwrap_or_default(),
        // Last, so that the other keys are checked even without it.
        secret: section.require_secret("secret")?,
    })
}

fn read_members(section: &Section) -> Vec<String> {
    let Some(field) = section.require("etcd", "add etcd = [\"https://10.0.0.1:2379\"]") else {
        return Vec::new();
    };
    if field.is_empty_list() {
        field.report(
            "`etcd` has no address",
            "list its members, as in etcd = [\"https://10.0.0.1:2379\"]",
        );
    }

    let members = field.list(address::etcd);
    if !members.is_empty() && members.iter().all(|url| url.starts_with("http:")) {
        section.refuse(
            &["ca_file", "client_cert_file", "client_key_file"],
            "applies only to an https:// address",
            "change `etcd`, or remove it",
        );
    }
    members
}

fn read_client_files(section: &Section) -> Option<(PathBuf, PathBuf)> {
    let read_half = |key, other| {
        if !section.has(other) {
            section.refuse(
                &[key],
                &format!("needs a `{other}`"),
                "add that, or remove it",
            );
        }
        section.read(key, Field::path)
    };

    let cert_file = read_half("client_cert_file", "client_key_file");
    let key_file = read_half("client_key_file", "client_cert_file");
    cert_file.zip(key_file)
}

fn read_login(section: &Section) -> Option<(String, Secret)> {
    if !section.has("username") {
        section.refuse_secret("password", "needs a `username`", "add that, or remove it");
        return None;
    }

    let username = section.read("username", Field::string);
    let password = section.require_secret("password");
    username.zip(password)
}

/// The name of a fleet or a host. It becomes part of keys in etcd.
fn name(field: Field) -> Option<String> {
    let name = field.string()?;
    if name.parse::<CertificateName>().is_err() {
        return field.fail(
            format!("`{}` is not a plain name", field.key),
            "use ASCII letters, digits, `.`, `-` and `_`, and begin with a letter or digit",
        );
    }
    Some(name)
}

fn host_name() -> String {
    let name = os::host_name();
    if name.is_empty() {
        return "localhost".into();
    }
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c),
        "-",
    )
}

fn takeover_after(field: Field) -> Option<Duration> {
    let duration = field.duration()?;
    if !TAKEOVER_RANGE.contains(&duration) {
        return field.fail(
            "`takeover_after` must lie between 2 seconds and an hour",
            "use \"15s\", the default",
        );
    }
    Some(duration)
}

fn alone_before(field: Field) -> Option<AloneBefore> {
    if field.is_off() {
        return Some(AloneBefore::Never);
    }
    field.duration().map(AloneBefore::Span)
}
