//! What a server's config says about our certificates. All of it reads files, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::locate::{cached_layout, main_file};
use super::sites::{Layout, Site};
use super::wanted::Wanted;
use crate::config::{Certificate, Config, Protocol, Service, VerifyTarget, WebServer};
use crate::model::text::some_of;
use crate::model::{CertificateName, Identifier, Timestamp, text};
use crate::os::file;
use crate::pki;
use crate::pki::{Leaf, covers};
use crate::store::files::Folder;

const PEM_LIMIT: u64 = 1 << 20;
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
    /// Why a site does not use the certificate, with the fix.
    pub missing_tls: Option<String>,
    /// Why the next challenge will not be answered, with the fix.
    pub missing_route: Option<String>,
}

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

fn as_text<S: serde::Serializer>(
    time: &Option<Timestamp>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

fn service_of(certificate: &Certificate, server: WebServer) -> Option<&Service> {
    certificate
        .services
        .iter()
        .find(|service| service.name == server.name())
        .map(|service| &**service)
}

/// `None` if it has no `web_server`, or this user may not read all of the config.
pub fn attachment(certificate: &Certificate, state_dir: &Path) -> Option<Attachment> {
    let (server, name) = (certificate.web_server?, &certificate.name);
    let service = service_of(certificate, server);
    let layout = match cached_layout(server, service) {
        Ok(layout) => Some(layout).filter(|layout| layout.files.denied.is_none())?,
        Err(error) => {
            let is_missing = main_file(server, service)
                .map_or(true, |main| matches!(main.try_exists(), Ok(false)));
            return is_missing.then(|| Attachment {
                missing_tls: Some(error.to_string()),
                ..Attachment::default()
            });
        }
    };
    let wanted = Wanted::new(certificate, state_dir, &layout);
    let needs = match wanted.needs(&layout) {
        Ok(needs) => needs,
        Err(error) if wanted.has_tls => {
            return Some(Attachment {
                missing_tls: Some(error.to_string()),
                ..Attachment::default()
            });
        }
        Err(error) => {
            return Some(Attachment {
                missing_route: Some(error.to_string()),
                ..Attachment::default()
            });
        }
    };
    let explain = |(site, names): (&usize, &Vec<Identifier>), what: &str| {
        let place = layout.files.place_of(&layout.sites[*site].node);
        format!(
            "the {server} site for {} ({place}) {what}; run: certkeeper attach {name}",
            some_of(names, 3)
        )
    };
    let (astray, unrouted) = (
        wanted.astray(&layout, &needs),
        wanted.unrouted(&layout, &needs),
    );
    let unsecured = || {
        needs
            .unsecured
            .iter()
            .next()
            .map(|(site, (names, _))| explain((site, names), "has no TLS"))
    };
    let missing_tls = astray
        .iter()
        .next()
        .map(|site| explain(site, "does not use this certificate"))
        .or_else(unsecured);
    let targets = needs
        .secured
        .iter()
        .filter(|(_, it)| wanted.has_tls || !astray.contains_key(&it.site))
        .map(|(name, it)| {
            let listen = &it.group.listen;
            let target =
                VerifyTarget::new(Protocol::Tls, listen.reach.clone(), listen.address.port);
            VerifyTarget {
                name: Some(name.clone()),
                proxy_protocol: listen.proxy_protocol,
                ..target
            }
        });
    let unrouted = unrouted.iter().chain(&needs.unreachable).next();
    Some(Attachment {
        targets: targets.collect(),
        missing_tls: missing_tls.filter(|_| wanted.has_tls),
        missing_route: unrouted
            .map(|site| explain(site, "does not have certkeeper's challenge route")),
    })
}

pub(super) fn leaf_at(path: &Path) -> Option<Leaf> {
    pki::bundle(&file::read(path, PEM_LIMIT).ok()?)
        .ok()?
        .into_iter()
        .next()
}

/// The pair that the certificate's site serves now, as PEM: the key, and the chain.
pub fn served_pair(certificate: &Certificate, state_dir: &Path) -> Option<(String, String)> {
    let server = certificate.web_server?;
    let layout = cached_layout(server, service_of(certificate, server)).ok()?;
    let wanted = Wanted::new(certificate, state_dir, &layout);
    let site = &layout.sites[*wanted
        .astray(&layout, &wanted.needs(&layout).ok()?)
        .keys()
        .next()?];
    let read = |path: &Path| file::read(path, PEM_LIMIT).ok();
    let key = pki::Key::from_pem(&read(site.key.as_ref()?)?).ok()?;
    let chain_file = site
        .node
        .all("sslcertificatechainfile")
        .next()
        .map(|node| layout.folder.join(node.arg(0)));
    let pem: Vec<_> = site
        .certificates
        .first()
        .into_iter()
        .chain(&chain_file)
        .filter_map(|path| read(path))
        .collect();
    Some((
        key.to_pem(),
        pki::Chain::from_pem(&pem.join(&b'\n'))
            .ok()?
            .fullchain_pem(),
    ))
}

/// Of the servers that are installed, with why a config could not be read.
pub fn list_sites(config: Option<&Config>) -> (Vec<ListedSite>, Vec<String>) {
    let (mut sites, mut problems) = (Vec::new(), Vec::new());
    for server in WebServer::ALL {
        let service = config
            .and_then(|config| config.services.get(server.name()))
            .map(|service| &**service);
        match main_file(server, service).map(|_| cached_layout(server, service)) {
            Err(_) => {}
            Ok(Err(error)) => problems.push(error.to_string()),
            Ok(Ok(layout)) => {
                problems.extend(
                    layout
                        .files
                        .denied
                        .iter()
                        .map(|error| format!("{error}; run this command as root")),
                );
                sites.extend(
                    layout
                        .sites
                        .iter()
                        .map(|site| listed(&layout, site, config)),
                );
            }
        }
    }
    (sites, problems)
}

fn listed(layout: &Layout, site: &Site, config: Option<&Config>) -> ListedSite {
    let (source, tls) = (
        &layout.files.sources[site.node.file],
        site.listens.iter().any(|listen| listen.is_tls),
    );
    let names: Vec<_> = site
        .names
        .iter()
        .filter_map(|name| name.identifier())
        .collect();
    let declared = || {
        config
            .into_iter()
            .flat_map(|config| config.certificates.values().map(move |it| (config, it)))
    };
    let covering = || {
        declared().filter(|(_, it)| {
            names.is_empty() || names.iter().any(|name| covers(&it.request.names, name))
        })
    };
    let ours = covering()
        .find(|(config, it)| tls && Wanted::new(it, &config.state_dir, layout).is_used_by(site));
    let has_tls = |name: &Identifier| {
        layout
            .named(name)
            .is_ok_and(|all| all.iter().any(|it| it.group.listen.is_tls))
    };
    let bare: Vec<_> = names
        .iter()
        .filter(|name| !name.is_wildcard() && !has_tls(name))
        .collect();
    let add = bare.first().map(|first| {
        match covering().find(|(_, it)| it.web_server == Some(layout.server)) {
            Some((_, certificate)) => format!("certkeeper attach {}", certificate.name),
            None => format!(
                "certkeeper add {first} {} --{}",
                super::editor::spaced(&bare),
                layout.server
            ),
        }
    });
    let certificate_file = site.certificates.first().filter(|_| tls).cloned();
    ListedSite {
        server: layout.server.name(),
        file: source.path.clone(),
        line: source.text[..site.node.span.start].matches('\n').count() + 1,
        names: site.names.iter().map(|name| name.text.clone()).collect(),
        addresses: site
            .listens
            .iter()
            .map(|listen| listen.address.to_string())
            .collect(),
        tls,
        not_after: certificate_file
            .as_deref()
            .and_then(leaf_at)
            .map(|leaf| leaf.not_after),
        certificate_file,
        certificate: ours.map(|(_, certificate)| certificate.name.clone()),
        add,
    }
}

/// The places in servers' configs, as `file:line`, that name a certificate's folder or one of these files.
pub fn places_naming(
    services: &BTreeMap<String, Arc<Service>>,
    folder: &Folder,
    files: &[PathBuf],
) -> Vec<String> {
    let folder = folder.path().to_owned();
    let real_folder = folder.canonicalize().unwrap_or(folder.clone());
    let is_ours = |path: &Path| {
        let is_inside = || {
            path.is_absolute()
                && path
                    .canonicalize()
                    .is_ok_and(|real| real.starts_with(&real_folder))
        };
        path.starts_with(&folder) || files.iter().any(|file| file == path) || is_inside()
    };
    let mut places = BTreeSet::new();
    for server in WebServer::ALL {
        let Ok(layout) = cached_layout(server, services.get(server.name()).map(|it| &**it)) else {
            continue;
        };
        let nodes = layout
            .root
            .descendants()
            .into_iter()
            .filter(|node| node.name.contains("ssl"));
        let naming = nodes.filter(|node| {
            node.args
                .iter()
                .any(|arg| is_ours(&layout.folder.join(arg)))
        });
        places.extend(naming.map(|node| layout.files.place_of(node)));
    }
    for path in OTHER_CONFIGS
        .into_iter()
        .flat_map(glob::glob)
        .flatten()
        .flatten()
    {
        let text =
            String::from_utf8_lossy(&file::read(&path, 32 << 20).unwrap_or_default()).into_owned();
        for (line, number) in text.lines().zip(1..) {
            let code = line.split('#').next().unwrap_or_default();
            if code
                .split([' ', '\t', '=', '<', ',', '"', '\''])
                .any(|word| is_ours(Path::new(word)))
            {
                places.insert(format!("{}:{number}", text::path(&path)));
            }
        }
    }
    places.into_iter().collect()
}
