//! The list that `certkeeper sites` prints.

mod key_type;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Serialize, Serializer};

pub(super) use self::key_type::has_only_rsa_ciphers;
pub use self::key_type::key_type_for;
use super::editor::spaced;
use super::inspect::leaf_at;
use super::locate::{cached_layout, main_file, service_in};
use super::notes;
use super::sites::{Layout, Pattern, Site};
use super::wanted::Wanted;
use crate::config::{Certificate, Config, WebServer};
use crate::model::{CertificateName, Identifier, Problem, Timestamp, text};
use crate::pki::{Leaf, covers};

/// One entry of `sites --json`.
#[derive(Serialize)]
pub struct ListedSite {
    pub server: &'static str,
    pub file: PathBuf,
    pub line: usize,
    pub names: Vec<String>,
    pub addresses: Vec<String>,
    pub tls: bool,
    pub certificate_file: Option<PathBuf>,
    #[serde(serialize_with = "as_text")]
    pub not_after: Option<Timestamp>,
    /// Ours, if it uses one.
    pub certificate: Option<CertificateName>,
    /// The command that gets it one.
    pub add: Option<String>,
    /// What is amiss, each with the command that fixes it.
    pub notes: Vec<String>,
}

/// A site as `add --all` sees it.
pub struct PlainSite {
    /// As `path:line`.
    pub place: String,
    /// As they are written.
    pub written: Vec<String>,
    /// Those of its names that have no TLS.
    pub names: Vec<Identifier>,
    /// Whether one of its names has TLS.
    pub has_tls: bool,
}

/// The sites of the servers that are installed, and why a config could not be read.
pub fn list_sites(config: Option<&Config>) -> (Vec<ListedSite>, Vec<Problem>) {
    let mut sites = Vec::new();
    let mut problems = Vec::new();
    for server in WebServer::ALL {
        let service = config.and_then(|config| service_in(&config.services, server));
        let is_installed = main_file(server, service).is_ok();
        if !is_installed {
            continue;
        }

        match cached_layout(server, service) {
            Ok(layout) => {
                problems.extend(layout.files.denied.clone());
                sites.extend((0..layout.sites.len()).map(|site| describe(&layout, site, config)));
            }
            Err(problem) => problems.push(problem),
        }
    }
    (sites, problems)
}

fn describe(layout: &Layout, index: usize, config: Option<&Config>) -> ListedSite {
    let site = &layout.sites[index];
    let source = &layout.files.sources[site.node.file];
    let names = site.identifiers();
    let mut listed = ListedSite {
        server: layout.server.name(),
        file: source.path.clone(),
        line: source.line_number(site.node.span.start),
        names: site.names.iter().map(|name| name.text.clone()).collect(),
        addresses: site
            .listens
            .iter()
            .map(|listen| listen.address.to_string())
            .collect(),
        tls: site.has_tls(),
        certificate_file: None,
        not_after: None,
        certificate: None,
        add: add_command(layout, &names, config),
        notes: Vec::new(),
    };
    if let Some(config) = config {
        for certificate in attached_to(config, layout, &names) {
            let wanted = Wanted::new(certificate, &config.state_dir, layout);
            let needs = wanted.needs(layout).unwrap_or_default();
            listed.notes.extend(
                notes::of_site(layout, &wanted, &needs, index)
                    .iter()
                    .map(Problem::to_string),
            );
        }
    }
    if !listed.tls {
        return listed;
    }

    if let Some(file) = site.certificates.first() {
        listed.certificate_file = Some(file.clone());
        let leaf = leaf_at(file);
        listed.not_after = leaf.as_ref().map(|leaf| leaf.not_after);
        if let Some(leaf) = leaf
            && listed.notes.is_empty()
        {
            listed
                .notes
                .extend(lacking_note(layout, site, &leaf, config));
        }
    }
    if let Some(config) = config {
        listed.certificate = certificates_for(config, &names)
            .find(|ours| Wanted::new(ours, &config.state_dir, layout).is_used_by(site))
            .map(|ours| ours.name.clone());
    }
    listed
}

/// The command that brings TLS to those of a site's names that lack it.
fn add_command(layout: &Layout, names: &[Identifier], config: Option<&Config>) -> Option<String> {
    let mut without_tls = names.to_vec();
    without_tls.retain(|name| !name.is_wildcard() && !layout.has_tls_for(name));
    without_tls.first()?;

    let declared = config.and_then(|config| attached_to(config, layout, names).next());
    let Some(certificate) = declared else {
        return Some(new_certificate_command(layout, &without_tls, config));
    };
    without_tls.retain(|name| !covers(&certificate.request.names, name));
    if without_tls.is_empty() {
        return Some(format!("certkeeper attach {}", certificate.name));
    }
    Some(notes::expand_command(
        certificate.name.as_str(),
        &without_tls,
    ))
}

/// It is named after its first domain.
fn new_certificate_command(
    layout: &Layout,
    names: &[Identifier],
    config: Option<&Config>,
) -> String {
    let name = spaced(names.first());
    let mut command = format!(
        "certkeeper add {name} {} --{}",
        spaced(names),
        layout.server.name()
    );
    if config.is_none_or(|config| config.issuers.is_empty()) {
        command += " --accept-terms";
    }
    command
}

/// For a TLS site with any certificate.
fn lacking_note(
    layout: &Layout,
    site: &Site,
    leaf: &Leaf,
    config: Option<&Config>,
) -> Option<String> {
    let names = layout.names_left_to(site);
    let mut names: Vec<_> = names.iter().filter_map(Pattern::identifier).collect();
    names.retain(notes::is_domain);
    let mut lacking = names.clone();
    lacking.retain(|name| !covers(&leaf.names, name));
    lacking.first()?;

    let ours = config.and_then(|config| {
        let mut certificates = certificates_for(config, &names);
        certificates.find(|ours| Wanted::new(ours, &config.state_dir, layout).is_used_by(site))
    });
    let command = match ours {
        Some(ours) if lacking.iter().all(|name| covers(&ours.request.names, name)) => {
            format!("certkeeper renew {}", ours.name)
        }
        Some(ours) => notes::expand_command(ours.name.as_str(), &lacking),
        None => new_certificate_command(layout, &names, config),
    };
    let lacking = text::some_of(&lacking, notes::NAMES_SHOWN);
    Some(format!("the certificate lacks {lacking}; run: {command}"))
}

fn attached_to<'a>(
    config: &'a Config,
    layout: &Layout,
    names: &'a [Identifier],
) -> impl Iterator<Item = &'a Certificate> + use<'a> {
    let server = layout.server;
    certificates_for(config, names)
        .filter(move |certificate| !names.is_empty() && certificate.web_server == Some(server))
}

/// The certificates that cover one of a site's names. A site without names may use any.
fn certificates_for<'a>(
    config: &'a Config,
    names: &'a [Identifier],
) -> impl Iterator<Item = &'a Certificate> {
    let certificates = config.certificates.values().map(Arc::as_ref);
    certificates.filter(|certificate| {
        names.is_empty()
            || names
                .iter()
                .any(|name| covers(&certificate.request.names, name))
    })
}

/// One for each site that is not a copy of ours.
pub fn plain_sites(config: &Config, server: WebServer) -> Result<Vec<PlainSite>, Problem> {
    let layout = cached_layout(server, service_in(&config.services, server))?;
    if let Some(denied) = &layout.files.denied {
        return Err(denied.clone());
    }

    let mut sites = Vec::new();
    for (index, site) in layout.sites.iter().enumerate() {
        if layout.is_copy(index) {
            continue;
        }
        let all = site.identifiers().into_iter();
        let (secured, names): (Vec<_>, Vec<_>) = all.partition(|name| layout.has_tls_for(name));
        sites.push(PlainSite {
            place: layout.place_of(index),
            written: site.names.iter().map(|name| name.text.clone()).collect(),
            names,
            has_tls: site.has_tls() || !secured.is_empty(),
        });
    }
    Ok(sites)
}

/// The names that a site has exactly.
pub fn names_of_sites(config: &Config, server: WebServer) -> Vec<Identifier> {
    let Ok(layout) = cached_layout(server, service_in(&config.services, server)) else {
        return Vec::new();
    };
    layout.sites.iter().flat_map(Site::identifiers).collect()
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}
