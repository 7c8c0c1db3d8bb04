//! A declared certificate, reduced to what decisions need. It holds no command and no secret.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Certificate, Config, FleetRole, Output};
use crate::model::fleet::AloneBefore;
use crate::model::{Fingerprint, Request, Stage, TargetId};

/// Where a certificate stands in the config.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigStatus {
    Declared(Arc<Declaration>),
    /// Its file is bad. A daemon goes on with the last good declaration, if it has one.
    SetAside {
        error: String,
        last_good: Option<Arc<Declaration>>,
    },
    Retired,
}

impl ConfigStatus {
    pub fn declaration(&self) -> Option<&Arc<Declaration>> {
        match self {
            Self::Declared(declaration) => Some(declaration),
            Self::SetAside { last_good, .. } => last_good.as_ref(),
            Self::Retired => None,
        }
    }

    pub fn is_retired(&self) -> bool {
        matches!(self, Self::Retired)
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Declaration {
    /// The first choice, then the fallbacks.
    pub sources: Vec<Source>,
    pub renew_before: Option<Duration>,
    pub critical_before: Option<Duration>,
    pub placeholder: bool,
    /// In the order of delivery, each with those of its own settings whose change owes it a delivery.
    #[serde(rename = "consumers")]
    pub targets: Vec<(TargetId, Fingerprint)>,
    /// Changes with any edit that could fix a failure, which then ends the back-off.
    pub settings: Fingerprint,
    /// Whether it is checked between renewals.
    #[serde(default = "enabled", skip_serializing_if = "is_enabled")]
    pub preflight: bool,
    /// The `verify` addresses that belong to only some of its services, each with those services.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub address_owners: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "std::collections::BTreeSet::is_empty")]
    pub optional: std::collections::BTreeSet<crate::model::Identifier>,
    /// By service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub windows: BTreeMap<String, crate::model::window::ReloadWindow>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_next_key: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_tlsa: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_key_file: bool,
    /// The certificate itself comes as a file.
    #[serde(
        rename = "is_given",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_external: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Box<Sharing>>,
}

/// A certificate's place in the fleet. Its digests are the same in every release.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Sharing {
    /// Hosts that ask for different things use different documents. `None` for one that only receives.
    pub request: Option<Fingerprint>,
    /// Certificates with the same names take turns, since a CA hands them the same order.
    pub names: Fingerprint,
    pub alone_before: AloneBefore,
    /// Differs from host to host.
    pub phase: Fingerprint,
}

impl Sharing {
    fn of(certificate: &Certificate, config: &Config) -> Option<Self> {
        let fleet = config
            .fleet
            .as_ref()
            .filter(|_| certificate.fleet != FleetRole::None)?;
        let issuer = certificate.issuers.first()?;
        let request = certificate.request_to(issuer);
        let names = Fingerprint::of_parts(request.name_set().into_iter().map(ToString::to_string));
        let external_key = request.external_key.map(String::from).unwrap_or_default();
        let rest = [
            issuer.directory(),
            request.key_type.name().into(),
            request.profile.unwrap_or_default(),
            external_key,
        ];
        Some(Self {
            request: (certificate.fleet == FleetRole::Shares)
                .then(|| names.and(Fingerprint::of_parts(rest))),
            names,
            alone_before: fleet.alone_before,
            phase: Fingerprint::of(&fleet.host),
        })
    }
}

/// One issuer, and what is asked of it.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub issuer: String,
    pub directory: String,
    pub request: Request,
    /// The CA's limit for one name. `None` for a local issuer, which validates nothing.
    pub failed_validations_per_hour: Option<u32>,
}

impl Source {
    pub fn is_local(&self) -> bool {
        self.failed_validations_per_hour.is_none()
    }
}

impl Declaration {
    pub fn of(certificate: &Certificate, config: &Config) -> Self {
        let sources = certificate.issuers.iter().map(|issuer| Source {
            issuer: issuer.name.clone(),
            directory: issuer.directory(),
            request: certificate.request_to(issuer),
            failed_validations_per_hour: issuer.acme().map(|acme| acme.failed_validations_per_hour),
        });

        let none = Fingerprint::default();
        let mut consumers = vec![(
            TargetId::Files,
            certificate.group.as_ref().map_or(none, Fingerprint::of),
        )];
        consumers.extend(
            certificate
                .outputs
                .iter()
                .map(|it| (TargetId::Output(it.path.clone()), output_settings(it))),
        );
        consumers.extend(
            certificate
                .deploy_hooks
                .iter()
                .map(|hook| (TargetId::Hook(hook.fingerprint()), none)),
        );
        consumers.extend(
            certificate
                .services
                .iter()
                .map(|service| (TargetId::Service(service.name.clone()), none)),
        );
        let mut address_owners = BTreeMap::new();
        let addresses = certificate
            .verify
            .iter()
            .map(|target| (target.to_string(), target.services.clone()));
        // A web server's name stands for all TLS addresses of its sites.
        let sites = certificate
            .web_server
            .map(|server| (server.name().to_owned(), vec![server.name().to_owned()]));
        for (address, owners) in addresses.chain(sites) {
            consumers.push((TargetId::Verify(address.clone()), none));
            if owners.len() < certificate.services.len() {
                address_owners.insert(address, owners);
            }
        }

        // This hash may differ in the next release, which costs one early retry.
        let mut hasher = DefaultHasher::new();
        (certificate, &config.http01, &config.tlsalpn01).hash(&mut hasher);
        Self {
            sources: sources.collect(),
            renew_before: certificate.renew_before,
            critical_before: certificate.critical_before,
            placeholder: certificate.placeholder,
            targets: consumers,
            settings: Fingerprint::of(hasher.finish().to_be_bytes()),
            preflight: config.preflight,
            address_owners,
            optional: certificate.optional.clone(),
            windows: certificate
                .services
                .iter()
                .filter_map(|it| Some((it.name.clone(), it.window?)))
                .collect(),
            has_next_key: certificate.next_key,
            has_tlsa: !certificate.tlsa.is_empty(),
            has_key_file: certificate.key_file.is_some(),
            is_external: certificate.cert_file.is_some(),
            sharing: Sharing::of(certificate, config).map(Box::new),
        }
    }

    /// Whether it is only ever taken from the fleet.
    pub fn receives(&self) -> bool {
        self.sharing
            .as_ref()
            .is_some_and(|sharing| sharing.request.is_none())
    }

    /// Why a certificate made for `request` at `directory` is not as declared, if it is not.
    pub fn difference(&self, directory: &str, request: &Request) -> Option<&'static str> {
        let mut difference = Some("the issuer changed");
        for source in self
            .sources
            .iter()
            .filter(|source| source.directory == directory || self.receives())
        {
            difference = Some(self.lack(request, source)?);
        }
        difference
    }

    /// Optional names may be missing, and a given key or certificate is what it is.
    pub fn lack(&self, request: &Request, source: &Source) -> Option<&'static str> {
        if self.is_external || self.receives() {
            let is_covered = source
                .request
                .names
                .iter()
                .all(|name| crate::pki::covers(&request.names, name));
            return (!is_covered).then_some("the names changed");
        }
        let difference = request.difference(&source.request)?;
        if self.optional.is_empty() && !self.has_key_file {
            return Some(difference);
        }
        let mut wanted = source.request.clone();
        wanted
            .names
            .retain(|name| !self.optional.contains(name) || request.names.contains(name));
        request.difference(&Request {
            key_type: if self.has_key_file {
                request.key_type
            } else {
                wanted.key_type
            },
            ..wanted
        })
    }

    pub fn names(&self) -> &[crate::model::Identifier] {
        self.sources
            .first()
            .map_or(&[], |source| &source.request.names)
    }

    /// Stands for what is asked and when, the same in every release. An edit to it ends a rollback's hold.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut parts = vec![
            self.renew_before
                .map_or(0, |before| before.as_secs())
                .to_string(),
        ];
        for Source {
            directory, request, ..
        } in &self.sources
        {
            parts.push(directory.clone());
            parts.extend(request.name_set().into_iter().map(ToString::to_string));
            parts.push(
                serde_json::to_string(&Request {
                    names: Vec::new(),
                    ..request.clone()
                })
                .unwrap_or_default(),
            );
        }
        Fingerprint::of_parts(parts)
    }

    /// In the order of delivery.
    pub fn target_ids(&self) -> impl Iterator<Item = &TargetId> {
        self.targets.iter().map(|(id, _)| id)
    }

    pub fn targets_at(&self, stage: Stage) -> impl Iterator<Item = &TargetId> {
        self.target_ids().filter(move |id| id.stage() == stage)
    }

    pub fn has(&self, consumer: &TargetId) -> bool {
        self.targets
            .iter()
            .any(|(declared, _)| declared == consumer)
    }

    /// Whether an old certificate at this `verify` address owes that service a reload.
    pub fn belongs_to(&self, address: &str, service: &str) -> bool {
        self.address_owners
            .get(address)
            .is_none_or(|owners| owners.iter().any(|owner| owner == service))
    }

    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.targets
            .iter()
            .filter_map(|(consumer, _)| match consumer {
                TargetId::Service(name) => Some(name.as_str()),
                _ => None,
            })
    }
}

fn enabled() -> bool {
    true
}

fn is_enabled(flag: &bool) -> bool {
    *flag
}

fn output_settings(output: &Output) -> Fingerprint {
    let Output {
        format,
        owner,
        group,
        mode,
        password,
        delete_on_retire,
        ..
    } = output;
    let password = serde_json::to_string(password).unwrap_or_default();
    // These add nothing where they are not set, so that an upgrade rewrites no output.
    let (root, alias) = (
        if output.include_root { " root" } else { "" },
        output.alias.as_deref().unwrap_or_default(),
    );
    Fingerprint::of(format!(
        "{format:?} {owner:?} {group:?} {mode:o} {password} {delete_on_retire}{root}{alias}"
    ))
}
