//! What a server's config says about our certificates. All of it reads files, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::locate::{cached_layout, main_file, service_in};
use super::needs::Needs;
use super::notes::{self, NAMES_SHOWN};
use super::sites::{Layout, Listen, Site};
use super::wanted::{self, Wanted};
use crate::config::{Certificate, Protocol, VerifyTarget, WebServer};
use crate::model::{Identifier, KeyType, Problem, Service, text};
use crate::os::file;
use crate::pki::{self, Chain, Key, Leaf};
use crate::store::files::Folder;

/// Both limits are far above the size of any real file.
const PEM_LIMIT: u64 = 1 << 20;
const CONFIG_LIMIT: u64 = 32 << 20;
/// The other servers that have a predefined service. These files are only searched for a path.
const OTHER_CONFIGS: [&str; 7] = [
    "/etc/haproxy/*.cfg",
    "/etc/haproxy/conf.d/*.cfg",
    "/etc/postfix/m*.cf",
    "/etc/dovecot/*.conf",
    "/etc/dovecot/conf.d/*.conf",
    "/etc/postgresql/*/*/postgresql.conf",
    "/etc/postgresql/*/*/conf.d/*.conf",
];

/// How a certificate with `web_server` stands in that server's config.
#[derive(Default)]
pub struct Attachment {
    /// Each name at each of its TLS addresses.
    pub targets: Vec<VerifyTarget>,
    /// Why a site does not use the certificate.
    pub missing_tls: Option<Problem>,
    /// With `challenge_only`: which site has another certificate, if none has this one.
    pub unused: Option<String>,
    /// Why the next challenge will not be answered.
    pub missing_route: Option<Problem>,
    /// Whether a site names its files.
    pub is_used: bool,
    /// What is amiss in its sites, and yet no fault of the certificate.
    pub notes: Vec<Problem>,
}

/// `None` if it has no `web_server`, or this user may not read all of the config.
pub fn attachment(certificate: &Certificate, state_dir: &Path) -> Option<Attachment> {
    let server = certificate.web_server?;
    let service = service_of(certificate, server);
    let mut attachment = Attachment::default();

    let layout = match cached_layout(server, service) {
        Ok(layout) if layout.files.denied.is_none() => layout,
        Err(problem) if is_config_missing(server, service) => {
            attachment.missing_tls = Some(problem);
            return Some(attachment);
        }
        _ => return None,
    };

    let wanted = Wanted::new(certificate, state_dir, &layout);
    match wanted.needs(&layout) {
        Ok(needs) => attachment = compare(&layout, &wanted, &needs),
        Err(problem) if wanted.has_tls => attachment.missing_tls = Some(problem),
        Err(problem) => attachment.missing_route = Some(problem),
    }
    Some(attachment)
}

fn service_of(certificate: &Certificate, server: WebServer) -> Option<&Service> {
    let mut services = certificate.services.iter().map(Arc::as_ref);
    services.find(|service| service.name == server.name())
}

fn is_config_missing(server: WebServer, service: Option<&Service>) -> bool {
    match main_file(server, service) {
        Ok(main) => matches!(main.try_exists(), Ok(false)),
        Err(_) => true,
    }
}

/// Compares the config with what the certificate needs, and names the first site that falls short.
fn compare(layout: &Layout, wanted: &Wanted, needs: &Needs<'_>) -> Attachment {
    let problem = |site: usize, names: &[Identifier], fault: &str| {
        let server = layout.server;
        let names = text::some_of(names, NAMES_SHOWN);
        let place = layout.place_of(site);
        Some(
            Problem::new(format!("the {server} site for {names} ({place}) {fault}"))
                .with_fix(format!("run: certkeeper attach {}", wanted.name)),
        )
    };
    let mut sites = needs.sites().into_iter();
    let mut attachment = Attachment {
        is_used: sites.any(|site| wanted.is_used_by(&layout.sites[site])),
        notes: notes::of(layout, wanted, needs),
        ..Attachment::default()
    };

    let with_other = wanted.sites_with_other_certificate(layout, needs);
    for (name, serving) in &needs.secured {
        if wanted.has_tls || !with_other.contains_key(&serving.site) {
            attachment
                .targets
                .push(verify_target(name, &serving.group.listen));
        }
    }

    if wanted.has_tls {
        if let Some((site, names)) = with_other.first_key_value() {
            attachment.missing_tls = problem(*site, names, "does not use this certificate");
        } else if let Some((site, tls)) = needs.unsecured.first_key_value() {
            attachment.missing_tls = problem(*site, &tls.names, "has no TLS");
        }
    } else if attachment.targets.is_empty()
        && let Some((site, names)) = with_other.first_key_value()
    {
        attachment.unused = Some(describe_other_certificate(layout, *site, names));
    }

    let without_route = wanted.sites_without_route(layout, needs);
    if let Some((site, names)) = without_route.iter().chain(&needs.unreachable).next() {
        let fault = "does not have certkeeper's challenge route";
        attachment.missing_route = problem(*site, names, fault);
    }
    attachment
}

fn describe_other_certificate(layout: &Layout, site: usize, names: &[Identifier]) -> String {
    let mut text = format!(
        "the {} site for {} ({}) does not use this certificate",
        layout.server,
        text::some_of(names, NAMES_SHOWN),
        layout.place_of(site)
    );
    if let Some(other) = layout.sites[site].certificates.first() {
        text += &format!(": it names another certificate, {}", text::path(other));
    }
    text
}

fn verify_target(name: &Identifier, listen: &Listen) -> VerifyTarget {
    VerifyTarget {
        name: Some(name.clone()),
        proxy_protocol: listen.proxy_protocol,
        ..VerifyTarget::new(Protocol::Tls, listen.reach.clone(), listen.address.port)
    }
}

/// The pair that the certificate's site serves now, as PEM: the key, and the chain.
pub fn served_pair(certificate: &Certificate, state_dir: &Path) -> Option<(String, String)> {
    let server = certificate.web_server?;
    let layout = cached_layout(server, service_of(certificate, server)).ok()?;
    let wanted = Wanted::new(certificate, state_dir, &layout);
    let needs = wanted.needs(&layout).ok()?;
    let sites = wanted.sites_with_other_certificate(&layout, &needs);
    let site = &layout.sites[*sites.keys().next()?];

    let replaced = replaced_pair(site, &wanted);
    let key = Key::from_pem(&read_pem(site.keys.get(replaced)?)?).ok()?;

    let mut parts = Vec::from_iter(read_pem(site.certificates.get(replaced)?));
    if let Some(node) = site.node.all("sslcertificatechainfile").next() {
        parts.extend(read_pem(&layout.folder.join(node.arg(0))));
    }
    let chain = Chain::from_pem(&parts.join(&b'\n')).ok()?;

    Some((key.to_pem(), chain.fullchain_pem()))
}

/// The index of the site's pair that the certificate takes the place of.
pub(super) fn replaced_pair(site: &Site, wanted: &Wanted) -> usize {
    let has_our_algorithm = |path: &PathBuf| {
        let key_type = leaf_at(path).and_then(|leaf| leaf.key_type);
        key_type.map(KeyType::is_rsa) == Some(wanted.pair.is_rsa)
    };
    site.certificates
        .iter()
        .position(has_our_algorithm)
        .unwrap_or(0)
}

/// The link by which the certificate's server names the state directory, if it has one.
pub(super) fn state_link(certificate: &Certificate, state_dir: &Path) -> Option<PathBuf> {
    let server = certificate.web_server?;
    let layout = cached_layout(server, service_of(certificate, server)).ok()?;
    wanted::state_link(state_dir, &layout).filter(|link| link.exists())
}

/// The first certificate in a file.
pub(super) fn leaf_at(path: &Path) -> Option<Leaf> {
    pki::bundle(&read_pem(path)?).ok()?.into_iter().next()
}

fn read_pem(path: &Path) -> Option<Vec<u8>> {
    file::read(path, PEM_LIMIT).ok()
}

/// The places in servers' configs, as `file:line`, that name a certificate's folder or one of
/// these files.
pub fn places_naming(
    services: &BTreeMap<String, Arc<Service>>,
    folder: &Folder,
    files: &[PathBuf],
) -> Vec<String> {
    let folder = folder.path();
    let real_folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let is_ours = |path: &Path| {
        path.starts_with(folder)
            || files.iter().any(|file| file == path)
            || resolves_into(path, &real_folder)
    };

    let mut places = BTreeSet::new();
    for server in WebServer::ALL {
        if let Ok(layout) = cached_layout(server, service_in(services, server)) {
            places.extend(directives_naming(&layout, is_ours));
        }
    }
    for paths in OTHER_CONFIGS.into_iter().flat_map(glob::glob) {
        for path in paths.flatten() {
            places.extend(lines_naming(&path, is_ours));
        }
    }
    places.into_iter().collect()
}

fn resolves_into(path: &Path, real_folder: &Path) -> bool {
    path.is_absolute()
        && path
            .canonicalize()
            .is_ok_and(|real| real.starts_with(real_folder))
}

fn directives_naming(layout: &Layout, is_ours: impl Fn(&Path) -> bool) -> Vec<String> {
    layout
        .root
        .distinct_descendants()
        .into_iter()
        .filter(|node| node.name.contains("ssl"))
        .filter(|node| {
            node.args
                .iter()
                .any(|arg| is_ours(&layout.folder.join(arg)))
        })
        .map(|node| layout.files.place_of(node))
        .collect()
}

/// Searches a config whose syntax we do not know, word by word, in any encoding.
fn lines_naming(path: &Path, is_ours: impl Fn(&Path) -> bool) -> Vec<String> {
    let bytes = file::read(path, CONFIG_LIMIT).unwrap_or_default();

    let mut places = Vec::new();
    for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
        let code = line.split('#').next().unwrap_or_default();
        let mut words = code.split([' ', '\t', '=', '<', ',', '"', '\'']);
        if words.any(|word| is_ours(Path::new(word))) {
            places.push(format!("{}:{number}", text::path(path)));
        }
    }
    places
}
