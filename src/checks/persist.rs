//! Whether the TXT record of dns-persist-01 lets our account validate a name.

use super::exam::{Account, Authority, Exam};
use super::finding::Verdict;
use crate::config::{Certificate, Method};
use crate::model::Identifier;
use crate::model::persist::{Grant, LABEL};
use crate::model::text::one_line;

const CHECK: &str = "dns-persist-01";

pub async fn check(exam: &Exam, certificate: &Certificate, name: &Identifier) -> Option<Verdict> {
    let issuer = &certificate
        .issuers
        .first()
        .filter(|_| certificate.challenge.method(name) == Method::DnsPersist)?
        .name;
    let authority = exam.once.authorities.known(issuer)?;
    let (resolver, base) = (
        exam.lookups.resolver(exam.resolvers_for(certificate)).await,
        name.base(),
    );
    let fix =
        format!("publish the record that this prints: certkeeper account record {issuer} '{name}'");
    let mut flaw = format!("there is no TXT record at {LABEL}.{base}");
    for place in std::iter::successors(Some(&*base), |name| Some(name.split_once('.')?.1))
        .filter(|it| it.contains('.'))
    {
        let fqdn = format!("{LABEL}.{place}");
        let values = match resolver.txt(&fqdn).await {
            Ok(values) => values,
            Err(error) => {
                return Some(Verdict::unknown(
                    CHECK,
                    format!("{fqdn} cannot be looked up: {error}"),
                    "try `--resolver`",
                ));
            }
        };
        for value in &values {
            match lack(
                &Grant::parse(value),
                &authority,
                name.is_wildcard() || place != base,
            ) {
                None => {
                    return Some(Verdict::ok(
                        CHECK,
                        format!("the TXT record at {fqdn} lets issuer {issuer} validate {name}"),
                    ));
                }
                Some(lack) => flaw = format!("the TXT record at {fqdn} {lack}"),
            }
        }
    }
    Some(Verdict::error(CHECK, flaw, fix))
}

fn lack(grant: &Grant, authority: &Authority, needs_subdomains: bool) -> Option<String> {
    let is_named = authority.identities.is_empty()
        || authority
            .identities
            .iter()
            .any(|it| it.eq_ignore_ascii_case(grant.issuer));
    let is_ours = match &authority.account {
        Account::At(url) => grant.account == Some(url),
        Account::None => false,
        Account::Unknown => grant.account.is_some(),
    };
    match grant.until.filter(|end| *end <= crate::os::now()) {
        _ if !is_named => Some(format!(
            "is for another CA, {}",
            one_line(grant.issuer, 100)
        )),
        _ if !is_ours => Some("is for another account".into()),
        _ if needs_subdomains && !grant.covers_subdomains => Some("lacks `policy=wildcard`".into()),
        ended => ended.map(|end| format!("ended at {end}")),
    }
}
