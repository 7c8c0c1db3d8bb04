//! `add --all`: which sites get a certificate, and why the others do not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::command::Console;
use crate::config::draft::section_name;
use crate::config::{Certificate, Config, WebServer};
use crate::model::{CertificateName, Identifier, Problem};
use crate::web_server::{self, PlainSite};

/// No public CA certifies a name under these (RFC 6761, 6762, 8375, and ICANN's `internal`).
const PRIVATE_DOMAINS: [&str; 12] = [
    "corp",
    "example",
    "home",
    "home.arpa",
    "internal",
    "invalid",
    "lan",
    "local",
    "localdomain",
    "localhost",
    "onion",
    "test",
];

/// What the issuer can certify.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    pub is_public: bool,
    pub has_dns: bool,
}

pub(super) struct Candidate {
    pub name: CertificateName,
    pub domains: Vec<Identifier>,
}

#[derive(Default)]
pub(super) struct Found {
    pub candidates: Vec<Candidate>,
    /// Declared for a site that has no TLS yet, as after a run that was cut off.
    pub unfinished: Vec<Arc<Certificate>>,
}

/// Lists the sites that are left out.
pub(super) fn find(
    console: &dyn Console,
    config: &Config,
    server: WebServer,
    abilities: Abilities,
) -> Result<Found, Problem> {
    let mut declared = HashMap::new();
    for certificate in config.certificates.values() {
        if certificate.web_server == Some(server) && !certificate.challenge_only {
            declared.extend(
                certificate
                    .request
                    .names
                    .iter()
                    .map(|name| (name, certificate)),
            );
        }
    }

    let mut taken = HashSet::new();
    let mut found = Found::default();
    for site in web_server::plain_sites(config, server)? {
        let (mut domains, left_out): (Vec<_>, Vec<_>) = site
            .names
            .iter()
            .cloned()
            .partition(|name| abilities.can_certify(name));
        if site.has_tls || domains.is_empty() {
            let reason = if site.has_tls {
                "it has TLS"
            } else {
                "it has no name that the issuer can certify"
            };
            console.say(format!("Skipped {}: {reason}.", describe(&site)));
            continue;
        }
        if let Some(certificate) = domains.iter().find_map(|name| declared.get(name)) {
            if found
                .unfinished
                .iter()
                .all(|other| other.name != certificate.name)
            {
                found.unfinished.push(Arc::clone(certificate));
            }
            continue;
        }

        // A site may have a block for each address.
        domains.retain(|name| taken.insert(name.clone()));
        let Some(first) = domains.first() else {
            continue;
        };
        for name in left_out {
            console.say(format!(
                "Left out {name} ({}): the issuer cannot certify it.",
                site.place
            ));
        }
        found.candidates.push(Candidate {
            name: section_name(&first.to_string().replace('*', "wildcard"))
                .parse()
                .map_err(Problem::new)?,
            domains,
        });
    }
    Ok(found)
}

fn describe(site: &PlainSite) -> String {
    if site.written.is_empty() {
        return format!("the site at {}", site.place);
    }
    format!("{} ({})", site.written.join(" "), site.place)
}

impl Abilities {
    /// An address needs a profile of its own.
    fn can_certify(self, name: &Identifier) -> bool {
        let Identifier::Dns(text) = name else {
            return false;
        };
        let is_private = PRIVATE_DOMAINS
            .iter()
            .any(|domain| text.ends_with(&format!(".{domain}")));
        (self.has_dns || !name.is_wildcard()) && !(self.is_public && is_private)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_ca_certifies_no_private_name_and_a_wildcard_needs_dns() {
        for (name, is_public, has_dns, expected) in [
            ("example.org", true, false, true),
            ("nas.local", true, false, false),
            ("nas.local", false, false, true),
            ("*.example.org", true, false, false),
            ("*.example.org", true, true, true),
            ("192.0.2.1", false, false, false),
        ] {
            let abilities = Abilities { is_public, has_dns };
            assert_eq!(
                abilities.can_certify(&name.parse().unwrap()),
                expected,
                "{name}"
            );
        }
    }
}
