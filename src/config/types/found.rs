//! What is found on the host rather than declared: the web servers that name a certificate's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Certificate, VerifyTarget};
use crate::model::{CertificateName, Identifier, Record, ServerInstance};
use crate::pki::covers;

/// The `verify` key of a certificate or a service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Addresses {
    /// The key is not given.
    #[default]
    Found,
    Listed(Vec<VerifyTarget>),
    Off,
}

impl Addresses {
    pub fn listed(&self) -> &[VerifyTarget] {
        match self {
            Self::Listed(targets) => targets,
            Self::Found | Self::Off => &[],
        }
    }

    /// A service's address with a `name` is meant for the certificate that has this name.
    pub fn meant_for<'a>(
        &'a self,
        names: &'a [Identifier],
    ) -> impl Iterator<Item = &'a VerifyTarget> {
        let targets = self.listed().iter();
        targets.filter(|target| target.name.as_ref().is_none_or(|name| covers(names, name)))
    }

    /// Whether a service's addresses are still to be found for a certificate with these names.
    pub fn are_to_be_found(&self, names: &[Identifier]) -> bool {
        match self {
            Self::Found => true,
            Self::Listed(targets) => !targets.is_empty() && self.meant_for(names).next().is_none(),
            Self::Off => false,
        }
    }
}

/// What a certificate leaves to be found, and what was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Discovery {
    /// The key `services` is given, so that no server becomes a service by naming its files.
    pub has_services: bool,
    /// Its own `verify`.
    pub addresses: Addresses,
    pub servers: Vec<ServerUse>,
    /// The certificate as it is written, if `servers` has any.
    pub declared: Option<Arc<Certificate>>,
}

/// A server that names a certificate's files, and is one of its services.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServerUse {
    pub instance: Arc<ServerInstance>,
    pub service: String,
    /// Empty if its config does not show where it serves the certificate.
    pub addresses: Arc<[SiteAddress]>,
}

/// Where a server's config says that it serves a certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SiteAddress {
    /// It has a `name`.
    pub target: VerifyTarget,
    /// If not, another site may answer for that name.
    pub is_known_name: bool,
}

/// The web servers of this host that name files of ours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// In the order of their configs' paths.
    pub servers: Vec<SurveyedServer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SurveyedServer {
    pub instance: Arc<ServerInstance>,
    pub is_running: bool,
    /// For each service that shows which server it reloads: whether that is this one.
    pub services: BTreeMap<String, bool>,
    pub uses: BTreeMap<CertificateName, FileUse>,
}

/// How a server's config names one certificate's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileUse {
    pub addresses: Arc<[SiteAddress]>,
    /// As `file:line`. Only for a certificate that is not declared.
    pub places: Vec<String>,
    /// The declared certificate that such a one was renamed to.
    pub successor: Option<CertificateName>,
}

impl Survey {
    /// The lines, as `file:line`, that name the files of a certificate which is not declared.
    pub fn places_naming(&self, name: &CertificateName) -> BTreeSet<String> {
        let servers = self
            .servers
            .iter()
            .filter(|server| server.instance.is_trusted);
        let uses = servers.filter_map(|server| server.uses.get(name));
        uses.flat_map(|file_use| file_use.places.clone()).collect()
    }

    /// What an earlier process has found, as far as the records keep it.
    pub fn remembered(records: impl IntoIterator<Item = (CertificateName, Arc<Record>)>) -> Self {
        let mut servers = BTreeMap::new();
        for (name, record) in records {
            for instance in &record.web_servers {
                let server = servers
                    .entry(instance.config.clone())
                    .or_insert_with(|| SurveyedServer::new(instance.clone()));
                server.uses.insert(name.clone(), FileUse::default());
            }
        }
        Self {
            servers: servers.into_values().collect(),
        }
    }
}

impl SurveyedServer {
    /// One that does not run, and names nothing.
    pub fn new(instance: Arc<ServerInstance>) -> Self {
        Self {
            instance,
            is_running: false,
            services: BTreeMap::new(),
            uses: BTreeMap::new(),
        }
    }
}

impl Certificate {
    /// The server behind one of its services, if that names its files.
    pub fn server_of(&self, service: &str) -> Option<&ServerUse> {
        let mut servers = self.discovery.servers.iter();
        servers.find(|server| server.service == service)
    }

    /// Without what was found.
    pub fn as_declared(self: &Arc<Self>) -> &Arc<Self> {
        self.discovery.declared.as_ref().unwrap_or(self)
    }

    /// Whether a server that runs neither as root nor as the state's owner may be able to read its
    /// key.
    pub fn may_share_key(&self) -> bool {
        self.group.is_some()
            || !self.deploy_hooks.is_empty()
            || self.outputs.iter().any(|output| output.format.holds_key())
    }
}
