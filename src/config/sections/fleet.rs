//! `[fleet]`, and the keys of a certificate that say what it has to do with the fleet.

use std::sync::Arc;
use std::time::Duration;

use super::address;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::{Fleet, FleetRole, Issuer, IssuerKind};
use crate::model::CertificateName;
use crate::model::fleet::AloneBefore;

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
const TAKEOVER_AFTER: Duration = Duration::from_secs(15);
/// etcd grants no shorter lease.
const SHORTEST_TAKEOVER: Duration = Duration::from_secs(2);
const LONGEST_TAKEOVER: Duration = Duration::from_secs(3600);
/// The keys that give a certificate a private key which only this host knows of.
const OWN_KEY: [&str; 3] = ["key_file", "next_key", "tlsa"];

pub fn read(field: Field) -> Option<Fleet> {
    let section = Section::open(field, &KEYS, &["secret", "old_secret", "password"])?;
    let members = section.require("etcd", "add etcd = [\"https://10.0.0.1:2379\"]");
    if let Some(field) = members.filter(|field| field.is_empty_list()) {
        field.report(
            "`etcd` has no address",
            "list its members, as in etcd = [\"https://10.0.0.1:2379\"]",
        );
    }
    let etcd = section.list("etcd", address::etcd);
    if etcd.iter().all(|url| url.starts_with("http:")) && !etcd.is_empty() {
        let keys = ["ca_file", "client_cert_file", "client_key_file"];
        section.refuse(
            &keys,
            "applies only to an https:// address",
            "change `etcd`, or remove it",
        );
    }
    for (one, other) in [
        ("client_cert_file", "client_key_file"),
        ("client_key_file", "client_cert_file"),
    ] {
        if !section.has(other) {
            section.refuse(
                &[one],
                &format!("needs a `{other}`"),
                "add that, or remove it",
            );
        }
    }
    let login = match section.has("username") {
        true => section
            .read("username", Field::string)
            .zip(section.require_secret("password")),
        false => {
            section
                .secret_fields("password")
                .for_each(|it| it.refuse("needs a `username`", "add that, or remove it"));
            None
        }
    };
    let client_files =
        ["client_cert_file", "client_key_file"].map(|key| section.read(key, Field::path));
    let [client_cert_file, client_key_file] = client_files;
    Some(Fleet {
        etcd,
        name: section
            .read("name", name)
            .unwrap_or_else(|| "default".into()),
        host: section.read("host", name).unwrap_or_else(host_name),
        old_secret: section.secret("old_secret"),
        ca_file: section.read("ca_file", Field::path),
        client_files: client_cert_file.zip(client_key_file),
        login,
        takeover_after: section
            .read("takeover_after", takeover_after)
            .unwrap_or(TAKEOVER_AFTER),
        alone_before: section
            .read("alone_before", alone_before)
            .unwrap_or_default(),
        secret: section.require_secret("secret")?,
    })
}

/// The stand-in for the issuer of a certificate with `receive = true`.
pub fn issuer() -> Arc<Issuer> {
    Arc::new(Issuer {
        name: "fleet".into(),
        kind: IssuerKind::Files,
    })
}

pub fn role(section: &Section, has_fleet: bool, is_acme: bool) -> FleetRole {
    let shared = section.read("shared", Field::bool);
    if section.flag("receive") {
        if !has_fleet {
            section.refuse(
                &["receive"],
                "needs a fleet to receive from",
                "add [fleet] to the main file, or remove it",
            );
        }
        return FleetRole::Receives;
    }
    if shared == Some(true) && !is_acme {
        section.refuse(
            &["shared"],
            "applies only to a certificate from an ACME issuer",
            "remove it",
        );
    }
    if !has_fleet || !is_acme || shared == Some(false) {
        return FleetRole::None;
    }
    // Silently ordering on every host would use up the CA's limits.
    for field in OWN_KEY
        .into_iter()
        .filter_map(|key| section.get(key))
        .filter(|field| !field.is_off())
    {
        field.refuse(
            "keeps a key on this host, so the fleet cannot share the certificate",
            "add shared = false, or use reuse_key = true in its place",
        );
    }
    FleetRole::Shares
}

/// It becomes part of keys in etcd.
fn name(field: Field) -> Option<String> {
    match field.text()?.parse::<CertificateName>() {
        Ok(name) => Some(name.to_string()),
        Err(_) => field.fail(
            format!("`{}` is not a plain name", field.key),
            "use ASCII letters, digits, `.`, `-` and `_`, and begin with a letter or digit",
        ),
    }
}

fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() || ".-_".contains(c) {
            c
        } else {
            '-'
        }
    };
    Some(
        name.to_string_lossy()
            .chars()
            .map(plain)
            .collect::<String>(),
    )
    .filter(|name| !name.is_empty())
    .unwrap_or_else(|| "localhost".into())
}

fn takeover_after(field: Field) -> Option<Duration> {
    match field.duration()? {
        span if (SHORTEST_TAKEOVER..=LONGEST_TAKEOVER).contains(&span) => Some(span),
        _ => field.fail(
            "`takeover_after` must lie between 2 seconds and an hour",
            "use \"15s\", the default",
        ),
    }
}

fn alone_before(field: Field) -> Option<AloneBefore> {
    if field.is_off() {
        Some(AloneBefore::Never)
    } else {
        field.duration().map(AloneBefore::Span)
    }
}
