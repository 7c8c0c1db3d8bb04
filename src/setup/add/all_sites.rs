//! `add --all`: which sites get a certificate, and why the others do not.

use std::collections::HashSet;

use crate::command::Console;
use crate::config::draft::section_name;
use crate::config::{Config, WebServer};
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

/// Lists the sites that are left out.
pub(super) fn candidates(
    console: &dyn Console,
    config: &Config,
    server: WebServer,
    abilities: Abilities,
) -> Result<Vec<Candidate>, Problem> {
    let certificates = config.certificates.values();
    let attached = certificates.filter(|certificate| certificate.web_server == Some(server));
    let declared: HashSet<_> = attached
        .flat_map(|certificate| &certificate.request.names)
        .collect();

    let mut taken = HashSet::new();
    let mut candidates = Vec::new();
    for site in web_server::plain_sites(config, server)? {
        let (mut domains, left_out): (Vec<_>, Vec<_>) = site
            .names
            .iter()
            .cloned()
            .partition(|name| abilities.can_certify(name));
        let reason = reason_to_skip(&site, &domains, &declared);
        if let Some(reason) = reason {
            console.say(format!("Skipped {}: {reason}.", describe(&site)));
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
        candidates.push(Candidate {
            name: section_name(&first.to_string().replace('*', "wildcard"))
                .parse()
                .map_err(Problem::new)?,
            domains,
        });
    }
    Ok(candidates)
}

fn reason_to_skip(
    site: &PlainSite,
    domains: &[Identifier],
    declared: &HashSet<&Identifier>,
) -> Option<&'static str> {
    if site.has_tls {
        Some("it has TLS")
    } else if domains.is_empty() {
        Some("it has no name that the issuer can certify")
    } else if domains.iter().any(|name| declared.contains(name)) {
        Some("it has a certificate, which `certkeeper attach` puts to use")
    } else {
        None
    }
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
