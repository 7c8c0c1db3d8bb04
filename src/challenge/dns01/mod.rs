//! DNS-01 answers (RFC 8555, section 8.4).

mod additions;
mod hosted;
mod propagation;
mod rfc2136;
mod view;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tokio::time::timeout;

use self::additions::{Additions, ChangeError, Outcome};
use self::view::View;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::model::{ChallengeResponse, Identifier, Problem, Secret, text};
use crate::net::dns;
use crate::net::dns::{DNS_PORT, LookupError};
use crate::os::process::Job;
use crate::os::sync::{KeyedMutex, blocking};
use crate::os::{crash, process, secret};

/// One value at one name: a `ChallengeResponse::Txt`, borrowed.
#[derive(Clone, Copy)]
pub struct Txt<'a> {
    pub fqdn: &'a str,
    pub zone: Option<&'a str>,
    pub value: &'a str,
    pub dns: &'a DnsSettings,
}

pub struct Dns01 {
    /// Many providers read a name's values and write them all back.
    names: KeyedMutex<String>,
    /// lego runs one command at a time, and scripts written for it rely on that.
    sections: KeyedMutex<String>,
    additions: Additions,
    memory: hosted::Memory,
    /// Where the servers in NS records listen.
    name_server_port: u16,
}

impl Default for Dns01 {
    fn default() -> Self {
        Self::with_name_server_port(DNS_PORT)
    }
}

impl Dns01 {
    pub fn with_name_server_port(name_server_port: u16) -> Self {
        Self {
            names: KeyedMutex::default(),
            sections: KeyedMutex::default(),
            additions: Additions::default(),
            memory: hosted::Memory::default(),
            name_server_port,
        }
    }

    pub async fn locate(
        &self,
        dns: &Arc<DnsSettings>,
        name: &Identifier,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem> {
        if let Identifier::Ip(address) = name {
            return Err(Problem::from(format!(
                "DNS-01 cannot validate the IP address {address}; use HTTP-01 or TLS-ALPN-01"
            )));
        }
        let start = format!("_acme-challenge.{}", name.base());
        dns::parse_name(&start).map_err(|error| error.to_string())?;
        let view = View::of(dns).await;
        let fqdn = if dns.follow_cname {
            end_of_aliases(&view, dns, start).await?
        } else {
            start
        };
        let zone = zone_of(&view, dns, &fqdn).await?;
        let value = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, key_authorization.as_bytes()));
        Ok(ChallengeResponse::Txt {
            fqdn,
            zone,
            value,
            dns: dns.clone(),
        })
    }

    pub async fn publish(&self, txt: Txt<'_>) -> Result<(), Problem> {
        let added = self.change(txt, Change::Add).await;
        self.additions.note(txt, &added);
        let hint = alias_hint(txt.fqdn);
        added
            .map_err(|error| {
                format!(
                    "[dns.{}] cannot add the TXT record at {}{}: {}",
                    txt.dns.name,
                    txt.fqdn,
                    hint,
                    error.reason()
                )
            })
            .map_err(Problem::from)
    }

    pub async fn await_visible(&self, records: &[Txt<'_>]) -> Result<(), Problem> {
        propagation::wait(records, self.name_server_port).await?;
        if let Some(delay) = records
            .iter()
            .map(|txt| txt.dns.propagation_delay)
            .max()
            .filter(|delay| !delay.is_zero())
        {
            tokio::time::sleep(delay).await;
        }
        Ok(())
    }

    pub async fn withdraw(&self, txt: Txt<'_>) -> Result<(), Problem> {
        if let Err(error) = self.change(txt, Change::Remove).await
            && !self.was_never_added(txt).await
        {
            let section = &txt.dns.name;
            return Err(Problem::from(format!(
                "[dns.{section}] cannot remove the TXT record at {}: {}",
                txt.fqdn,
                error.reason()
            )));
        }
        self.additions.forget(txt);
        Ok(())
    }

    /// What stops an addition also stops the removal. DNS is asked too, since an earlier run may have added it.
    async fn was_never_added(&self, txt: Txt<'_>) -> bool {
        let is_in_dns = async {
            let values = View::of(txt.dns).await.resolver.txt(txt.fqdn).await.ok()?;
            Some(values.iter().any(|value| value == txt.value))
        };
        match (self.additions.of_record(txt), &txt.dns.provider) {
            (Some(Outcome::Refused), _) => is_in_dns.await != Some(true),
            // A command has no way to say that it was refused.
            (Some(Outcome::Failed), DnsProvider::Command(_)) => is_in_dns.await == Some(false),
            (Some(Outcome::Failed), DnsProvider::Hosted { kind, .. }) if kind == "acme.sh" => {
                is_in_dns.await == Some(false)
            }
            _ => false,
        }
    }

    async fn change(&self, txt: Txt<'_>, change: Change) -> Result<(), ChangeError> {
        let _lock = self.names.lock(txt.fqdn.to_owned()).await;
        let late = |_| {
            format!(
                "the provider gave no answer in {}; see `timeout`",
                text::span(txt.dns.timeout)
            )
        };
        match &txt.dns.provider {
            DnsProvider::Command(command) => {
                let _lock = self.sections.lock(txt.dns.name.clone()).await;
                let verb = if change == Change::Add {
                    "present"
                } else {
                    "cleanup"
                };
                let args = [verb.into(), format!("{}.", txt.fqdn), txt.value.into()];
                process::run(
                    command,
                    Job {
                        args: &args,
                        timeout: txt.dns.timeout,
                        ..Job::default()
                    },
                )
                .await?;
            }
            DnsProvider::Rfc2136 { server, tsig } => {
                timeout(
                    txt.dns.timeout,
                    rfc2136::change(server, tsig.as_ref(), txt, change),
                )
                .await
                .map_err(late)??;
            }
            DnsProvider::Hosted {
                kind,
                options,
                secrets,
            } => {
                // acme.sh's scripts share the files in their home.
                let _lock = if kind == "acme.sh" {
                    Some(self.sections.lock(txt.dns.name.clone()).await)
                } else {
                    None
                };
                let changed = Box::pin(hosted::change(
                    kind,
                    (options, secrets),
                    (txt, change),
                    &self.memory,
                ));
                timeout(txt.dns.timeout, changed).await.map_err(late)??;
            }
        }
        crash::point();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Add,
    Remove,
}

fn alias_hint(fqdn: &str) -> &'static str {
    match fqdn.starts_with("_acme-challenge.") {
        true => "",
        false => {
            " (a CNAME leads there from `_acme-challenge`: if that is only a wildcard CNAME, set `follow_cname = false`)"
        }
    }
}

async fn end_of_aliases(view: &View, dns: &DnsSettings, start: String) -> Result<String, Problem> {
    let step = |name: String| async move {
        match view.cname(&name).await {
            // With the check off, this host may well be one that cannot see the zone at all.
            Err(error @ (LookupError::Silent { .. } | LookupError::Refused { .. }))
                if dns.propagation_timeout.is_zero() =>
            {
                tracing::warn!("assuming that {name} is not a CNAME, because {error}");
                Ok(None)
            }
            alias => alias,
        }
    };
    dns::follow_aliases(&start, step)
        .await
        .map_err(|error| {
            format!(
                "cannot tell where {start} leads: {error}; see `resolvers` and `follow_cname` in [dns.{}]",
                dns.name
            )
        })
        .map_err(Problem::from)
}

async fn zone_of(view: &View, dns: &DnsSettings, fqdn: &str) -> Result<Option<String>, Problem> {
    let needed = match &dns.provider {
        DnsProvider::Command(_) => false,
        DnsProvider::Rfc2136 { .. } => true,
        DnsProvider::Hosted { kind, .. } => hosted::needs_zone(kind),
    };
    let (section, hint) = (&dns.name, alias_hint(fqdn));
    match &dns.zone {
        Some(zone) if dns::is_within(fqdn, zone) => Ok(Some(zone.clone())),
        _ if !needed => Ok(None),
        Some(zone) => Err(Problem::from(format!(
            "{fqdn}{hint} is not in the zone {zone}; correct `zone` in [dns.{section}], or leave it out"
        ))),
        None => {
            let found = view.zone(fqdn).await.map_err(|error| error.to_string());
            let found = found.and_then(|zone| zone.ok_or_else(|| "no SOA record was found".into()));
            found
                .map(Some)
                .map_err(|reason| {
                    format!(
                        "cannot find the zone of {fqdn}{hint}: {reason}; set `zone` or `resolvers` in [dns.{section}]"
                    )
                })
                .map_err(Problem::from)
        }
    }
}

async fn read_secret(source: &Secret) -> Result<String, ChangeError> {
    let source = source.clone();
    blocking(move || secret::read(&source))
        .await
        .map_err(String::from)
        .map_err(ChangeError::Refused)
}
