//! Where a name leads, by DNS and by the system's resolver.

use std::net::{IpAddr, UdpSocket};

use super::exam::{Exam, has_public_ca};
use super::{Level, Verdict};
use crate::config::{Certificate, Method};
use crate::model::Identifier;
use crate::model::text::some_of;
use crate::net::dns::LookupError;

/// Nothing for a name that the CA does not connect to.
pub async fn check(exam: &Exam, certificate: &Certificate, name: &Identifier) -> Option<Verdict> {
    if matches!(
        certificate.challenge.method(name),
        Method::Dns(_) | Method::DnsPersist
    ) {
        return None;
    }
    let resolved = exam
        .lookups
        .resolve(exam.resolvers_for(certificate), name)
        .await;
    let (addresses, is_public) = (resolved.addresses(), has_public_ca(certificate));
    let shown = some_of(addresses, 8);
    let add_record = format!(
        "give {name} an A or AAAA record that leads to this host, or validate it by DNS-01"
    );
    let fix_dns = "fix the zone's name servers or its DNSSEC; if this host's resolver is at fault, try `--resolver`";
    // A resolver that does not answer says nothing about the name.
    if exam.background.is_some()
        && addresses.is_empty()
        && matches!(resolved.error, Some(LookupError::Silent { .. }))
    {
        return Some(Verdict::unknown(
            "resolve",
            format!("no resolver answers for {name}"),
            fix_dns,
        ));
    }
    Some(match &resolved.error {
        Some(error) if addresses.is_empty() => Verdict::error(
            "resolve",
            format!("{name} does not resolve: {error}"),
            fix_dns,
        ),
        None if addresses.is_empty() => Verdict::error(
            "resolve",
            format!("{name} does not resolve: it has no A or AAAA record"),
            add_record,
        ),
        _ if resolved.in_dns.is_empty() => Verdict::new(
            if is_public {
                Level::Warning
            } else {
                Level::Unknown
            },
            "resolve",
            format!(
                "{name} resolves to {shown} on this host, as by /etc/hosts, but DNS gives no address for it"
            ),
            format!("unless the CA knows it in the same way, {add_record}"),
        ),
        Some(error) => Verdict::warning(
            "resolve",
            format!("{name} resolves to {shown}, but {error}"),
            fix_dns,
        ),
        None if is_public && addresses.iter().all(|address| is_private(*address)) => {
            Verdict::warning(
                "resolve",
                format!("{name} leads only to {shown}, which a public CA cannot reach"),
                "if the world sees other records, check with `--resolver`; else publish a public address, or use DNS-01",
            )
        }
        None if matches!(name, Identifier::Ip(_)) => return None,
        None => Verdict::ok("resolve", format!("{name} resolves to {shown}")),
    })
}

/// Whether an interface of this host has the address.
pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // 100.64.0.0/10 is for carriers' NAT (RFC 6598).
        IpAddr::V4(v4) => {
            v4.is_private()
                || v4.is_loopback()
                || v4.is_link_local()
                || matches!(v4.octets(), [100, 64..128, ..] | [0, ..])
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
