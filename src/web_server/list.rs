//! The list that `certkeeper sites` prints.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::editor::spaced;
use super::inspect::leaf_at;
use super::locate::{cached_layout, main_file, service_in};
use super::sites::{Layout, Pattern, Site};
use super::wanted::Wanted;
use crate::config::{Certificate, Config, WebServer};
use crate::model::{CertificateName, Identifier, Problem, Timestamp};
use crate::pki::covers;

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
                sites.extend(
                    layout
                        .sites
                        .iter()
                        .map(|site| describe(&layout, site, config)),
                );
            }
            Err(problem) => problems.push(problem),
        }
    }
    (sites, problems)
}

fn describe(layout: &Layout, site: &Site, config: Option<&Config>) -> ListedSite {
    let source = &layout.files.sources[site.node.file];
    let names: Vec<_> = site.names.iter().filter_map(Pattern::identifier).collect();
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
    };
    if !listed.tls {
        return listed;
    }

    if let Some(file) = site.certificates.first() {
        listed.certificate_file = Some(file.clone());
        listed.not_after = leaf_at(file).map(|leaf| leaf.not_after);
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
    let without_tls: Vec<_> = names
        .iter()
        .filter(|name| !name.is_wildcard() && !has_tls(layout, name))
        .collect();
    let first = without_tls.first()?;

    let server = layout.server;
    let declared = config.and_then(|config| {
        certificates_for(config, names).find(|certificate| certificate.web_server == Some(server))
    });
    Some(match declared {
        Some(certificate) => format!("certkeeper attach {}", certificate.name),
        None => format!("certkeeper add {first} {} --{server}", spaced(&without_tls)),
    })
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

fn has_tls(layout: &Layout, name: &Identifier) -> bool {
    let servings = layout.named(name).unwrap_or_default();
    servings.iter().any(|serving| serving.group.listen.is_tls)
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}
