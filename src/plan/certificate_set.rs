//! Every certificate that is declared or that the state knows, with where it stands in the config.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::{ConfigStatus, Declaration};
use crate::config::{Certificate, Config, SetAside};
use crate::model::{CertificateName, Problem, Record, text};

type Members = BTreeMap<CertificateName, Arc<ManagedCertificate>>;

/// A certificate that is declared, or that the state knows.
#[derive(Clone, Debug)]
pub struct ManagedCertificate {
    pub name: CertificateName,
    pub config_status: ConfigStatus,
    /// Present exactly when the standing has a declaration.
    pub certificate: Option<Arc<Certificate>>,
}

impl ManagedCertificate {
    pub fn sharing(&self) -> Option<&super::Sharing> {
        self.config_status.declaration()?.sharing.as_deref()
    }
}

/// What a new config means for a certificate that it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Retired,
    /// An order that is under way is no longer as declared.
    Order,
    Other,
}

impl Edit {
    pub fn between(old: &Arc<ManagedCertificate>, new: &Arc<ManagedCertificate>) -> Option<Self> {
        let order = |it: &ManagedCertificate| {
            it.certificate.as_ref().map(|it| {
                (
                    it.request.clone(),
                    it.issuers.clone(),
                    it.challenge.clone(),
                    it.optional.clone(),
                    it.fleet,
                )
            })
        };
        match Arc::ptr_eq(old, new) {
            true => None,
            false if new.config_status.is_retired() && !old.config_status.is_retired() => {
                Some(Self::Retired)
            }
            false if order(old) != order(new) => Some(Self::Order),
            false => Some(Self::Other),
        }
    }
}

/// The certificate set.
pub struct CertificateSet {
    pub config: Arc<Config>,
    pub managed: Members,
    retired: Vec<CertificateName>,
    /// The certificate that declares each output.
    claims: std::sync::OnceLock<HashMap<std::path::PathBuf, CertificateName>>,
}

impl CertificateSet {
    /// `known` are the certificates in the state. What has not changed since `earlier` is the same `Arc`.
    pub fn new(
        config: Arc<Config>,
        known: impl IntoIterator<Item = (CertificateName, Arc<Record>)>,
        earlier: Option<&Self>,
    ) -> Self {
        let before = |name: &CertificateName| {
            earlier.and_then(|certificate_set| certificate_set.managed.get(name))
        };
        let keep_or = |fresh: ManagedCertificate| match before(&fresh.name) {
            Some(old)
                if old.config_status == fresh.config_status
                    && old.certificate == fresh.certificate =>
            {
                old.clone()
            }
            _ => Arc::new(fresh),
        };
        let mut managed = BTreeMap::new();
        for (name, certificate) in &config.certificates {
            let config_status =
                ConfigStatus::Declared(Arc::new(Declaration::of(certificate, &config)));
            managed.insert(
                name.clone(),
                keep_or(ManagedCertificate {
                    name: name.clone(),
                    config_status,
                    certificate: Some(certificate.clone()),
                }),
            );
        }

        let mut undeclared: BTreeMap<CertificateName, Option<&SetAside>> = BTreeMap::new();
        let by_file: HashMap<&Path, &SetAside> = config
            .set_aside
            .iter()
            .filter(|it| it.file != config.path)
            .map(|it| (&*it.file, it))
            .collect();
        for (name, record) in known
            .into_iter()
            .filter(|(name, _)| !config.certificates.contains_key(name))
        {
            let source = before(&name)
                .and_then(|old| Some(&*old.certificate.as_ref()?.file))
                .or(record.source.as_deref());
            // A file or folder that cannot be read at all may declare anything that it once did.
            let file = match source {
                Some(source) => source
                    .ancestors()
                    .take(2)
                    .find_map(|path| by_file.get(path).copied()),
                None => config.set_aside.first(),
            };
            undeclared.insert(name, file);
        }
        for file in &config.set_aside {
            undeclared.extend(
                file.certificates
                    .iter()
                    .filter(|name| !managed.contains_key(*name))
                    .map(|name| (name.clone(), Some(file))),
            );
        }
        for (name, file) in undeclared {
            let last_good =
                file.and_then(|file| before(&name).filter(|old| !has_lost_a_section(old, file)));
            let config_status = file.map_or(ConfigStatus::Retired, |file| ConfigStatus::SetAside {
                error: describe(file),
                last_good: last_good.and_then(|old| old.config_status.declaration().cloned()),
            });
            let certificate = last_good.and_then(|old| old.certificate.clone());
            managed.insert(
                name.clone(),
                keep_or(ManagedCertificate {
                    name,
                    config_status,
                    certificate,
                }),
            );
        }
        let retired = managed
            .values()
            .filter(|it| it.config_status.is_retired())
            .map(|it| it.name.clone())
            .collect();
        Self {
            config,
            managed,
            retired,
            claims: Default::default(),
        }
    }

    pub fn claimant(&self, path: &Path) -> Option<&CertificateName> {
        let certificates = self
            .managed
            .values()
            .flat_map(|managed| &managed.certificate);
        let claims = certificates.flat_map(|it| {
            it.outputs
                .iter()
                .map(|output| (output.path.clone(), it.name.clone()))
        });
        self.claims.get_or_init(|| claims.collect()).get(path)
    }

    /// The retired certificate that a new one takes over: of those that are valid and as it is declared, the newest.
    pub fn predecessor(
        &self,
        successor: &ManagedCertificate,
        record: &Record,
        record_of: impl Fn(&CertificateName) -> Arc<Record>,
        now: crate::model::Timestamp,
    ) -> Option<(CertificateName, Arc<Record>)> {
        let has_order = record
            .attempt
            .as_ref()
            .is_some_and(|attempt| attempt.order.is_some());
        let declaration = successor.config_status.declaration().filter(|it| {
            record.current.is_none() && !has_order && !it.is_external && !it.receives()
        })?;
        let fits = |old: &Record| {
            let current = old.usable().filter(|it| {
                it.not_after > now && !old.is_revoked() && old.owned.removal.is_none()
            });
            current.is_some_and(|it| declaration.difference(&it.directory, &it.request).is_none())
        };
        let candidates = self
            .retired
            .iter()
            .map(|name| (name, record_of(name)))
            .filter(|(_, old)| fits(old));
        candidates
            .max_by_key(|(_, old)| old.current.as_ref().map(|it| it.not_after))
            .map(|(name, old)| (name.clone(), old))
    }

    /// One line for each file that is set aside.
    pub fn config_errors(&self) -> Vec<String> {
        self.config.set_aside.iter().map(describe).collect()
    }

    /// The named certificates, or all. An unknown name is an error that suggests a known one.
    pub fn select(
        &self,
        names: &[CertificateName],
    ) -> Result<Vec<Arc<ManagedCertificate>>, Problem> {
        select(&self.managed, names)
    }
}

pub fn select(
    managed: &Members,
    names: &[CertificateName],
) -> Result<Vec<Arc<ManagedCertificate>>, Problem> {
    if names.is_empty() {
        return Ok(managed.values().cloned().collect());
    }
    let mut selected = BTreeMap::new();
    for name in names {
        selected.insert(
            name,
            managed
                .get(name)
                .cloned()
                .ok_or_else(|| unknown(managed, name))?,
        );
    }
    Ok(selected.into_values().collect())
}

fn unknown(managed: &Members, name: &CertificateName) -> String {
    let distances = managed.keys().map(|known| {
        (
            strsim::damerau_levenshtein(known.as_str(), name.as_str()),
            known,
        )
    });
    match distances.min().filter(|(distance, _)| *distance <= 2) {
        Some((_, near)) => format!("there is no certificate named {name}; did you mean {near}?"),
        None => format!("there is no certificate named {name}; `certkeeper status` lists them"),
    }
}

/// A typo is no reason to stop renewing. But an issuer, service or DNS section that was taken out must not be used.
fn has_lost_a_section(old: &ManagedCertificate, file: &SetAside) -> bool {
    old.certificate.iter().any(|certificate| {
        let issuers = certificate.issuers.iter().map(|issuer| &issuer.name);
        let services = certificate.services.iter().map(|service| &service.name);
        let mut sections = issuers
            .chain(services)
            .chain(certificate.challenge.dns.iter().map(|dns| &dns.name));
        sections.any(|section| {
            file.problems
                .iter()
                .any(|problem| problem.is_unknown_reference_to(section))
        })
    })
}

fn describe(file: &SetAside) -> String {
    let first = file
        .problems
        .first()
        .map(|problem| problem.summary())
        .unwrap_or_default();
    match file.problems.len() {
        0 | 1 => first,
        count => format!(
            "{first} (and {} there)",
            text::count(count - 1, "more error")
        ),
    }
}
