//! Which service a web server that names a certificate's files is, and how it is reloaded.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::CertificateSet;
use crate::config::{
    self, Addresses, Certificate, Config, FileUse, ServerUse, Survey, SurveyedServer,
};
use crate::model::{
    CertificateName, Problem, Reload, ServerInstance, Service, Signal, WebServer, text,
};

/// How many lines of a server's config a message lists.
const PLACES_SHOWN: usize = 4;

/// A server, as a service.
struct Role<'a> {
    server: &'a SurveyedServer,
    service: Arc<Service>,
    /// Otherwise it is only watched.
    is_reloaded: bool,
}

/// The config with these servers among its certificates' services, in the place of those that were
/// found before.
pub fn with_servers(mut config: Arc<Config>, survey: Arc<Survey>) -> Arc<Config> {
    if config.survey == survey {
        return config;
    }

    let changed = Arc::make_mut(&mut config);
    for certificate in changed.certificates.values_mut() {
        *certificate = certificate.as_declared().clone();
    }

    let roles = roles(changed, &survey);
    for certificate in changed.certificates.values_mut() {
        for role in &roles {
            if let Some(file_use) = role.server.uses.get(&certificate.name) {
                let addresses = changed.service_addresses.get(&role.service.name);
                add_server(certificate, role, file_use, addresses);
            }
        }
    }

    changed.survey = survey;
    config
}

/// No two servers get the same service, since a service is reloaded once for all its certificates.
fn roles<'a>(config: &Config, survey: &'a Survey) -> Vec<Role<'a>> {
    let declared: BTreeSet<&str> = config
        .certificates
        .values()
        .flat_map(|certificate| &certificate.services)
        .map(|service| service.name.as_str())
        .collect();

    // The packaged server has the first claim to the usual name.
    let mut servers: Vec<_> = survey.servers.iter().collect();
    servers.sort_by_key(|server| !server.instance.is_packaged);

    let mut taken = BTreeSet::new();
    let mut sections = Vec::new();
    for server in &servers {
        let section = section_naming(config, server, &declared);
        sections.push(section.filter(|section| taken.insert(&section.name)));
    }

    let mut roles = Vec::new();
    for (server, section) in servers.into_iter().zip(sections) {
        let section = section.or_else(|| {
            usual_section(config, server, &declared).filter(|usual| taken.insert(&usual.name))
        });
        roles.push(match section {
            Some(section) => role_in(section, server, declared.contains(section.name.as_str())),
            None => role_without_section(server),
        });
    }
    roles
}

/// The service that is known to reload this server. One that the operator has written or uses comes
/// before a predefined one.
fn section_naming<'a>(
    config: &'a Config,
    server: &SurveyedServer,
    declared: &BTreeSet<&str>,
) -> Option<&'a Arc<Service>> {
    let predefined = config::predefined_service(server.instance.server);
    config
        .services
        .values()
        .filter(|service| server.services.get(&service.name) == Some(&true))
        .min_by_key(|service| {
            let is_used = declared.contains(service.name.as_str());
            (!is_used, ***service == predefined)
        })
}

/// The service with the server's name, unless that is meant for another installation.
fn usual_section<'a>(
    config: &'a Config,
    server: &SurveyedServer,
    declared: &BTreeSet<&str>,
) -> Option<&'a Arc<Service>> {
    let kind = server.instance.server;
    let section = config.services.get(kind.name())?;

    let is_for_another = server.services.contains_key(kind.name())
        || (reloads_packaged(section, kind) && declared.contains(kind.name()));
    if is_for_another {
        return None;
    }
    Some(section)
}

/// Whether the service says nothing of its own about which server it reloads.
fn reloads_packaged(service: &Service, server: WebServer) -> bool {
    let predefined = config::predefined_service(server);
    match (&service.reload, &predefined.reload) {
        (Reload::Unit { names, .. }, Reload::Unit { names: usual, .. }) => names == usual,
        _ => false,
    }
}

/// `is_declared` is whether a certificate names the section.
fn role_in<'a>(section: &Arc<Service>, server: &'a SurveyedServer, is_declared: bool) -> Role<'a> {
    let instance = &server.instance;
    let as_written = |is_reloaded| Role {
        server,
        service: section.clone(),
        is_reloaded,
    };

    // The operator has said how it is reloaded.
    if is_declared || !reloads_packaged(section, instance.server) {
        return as_written(true);
    }
    if instance.is_packaged {
        return as_written(instance.may_signal);
    }

    let mut service = Service::clone(section);
    if service.test == config::predefined_service(instance.server).test {
        service.test.clone_from(&instance.test);
    }
    signalled(service, server)
}

fn role_without_section(server: &SurveyedServer) -> Role<'_> {
    let instance = &server.instance;
    let service = Service {
        name: format!(
            "{} ({})",
            instance.server.name(),
            text::path(&instance.config)
        ),
        test: instance.test.clone(),
        ..config::predefined_service(instance.server)
    };
    signalled(service, server)
}

/// The service, with a signal to this very server in the place of its reload.
fn signalled(mut service: Service, server: &SurveyedServer) -> Role<'_> {
    let instance = &server.instance;
    let is_reloaded = instance.pid_file.is_some()
        && instance.may_signal
        && (service.test.is_some() || survives_bad_config(instance));

    service.reload = Reload::Signal {
        // One that has none is only watched, and its config is not a file of process ids.
        pid_file: instance.pid_file.clone().unwrap_or_default(),
        signal: match instance.server {
            WebServer::Nginx => Signal::SIGHUP,
            WebServer::Apache => Signal::SIGUSR1,
        },
    };
    Role {
        server,
        service: Arc::new(service),
        is_reloaded,
    }
}

/// nginx keeps its old config if the new one is bad. Apache exits.
fn survives_bad_config(instance: &ServerInstance) -> bool {
    instance.server == WebServer::Nginx
}

/// `addresses` is the service's `verify`.
fn add_server(
    certificate: &mut Arc<Certificate>,
    role: &Role<'_>,
    file_use: &FileUse,
    addresses: Option<&Addresses>,
) {
    let instance = &role.server.instance;
    let mut services = certificate.services.iter();
    let declared = services.find(|service| {
        service.name == role.service.name || role.server.services.get(&service.name) == Some(&true)
    });

    let is_found = declared.is_none();
    let may_be_found =
        !certificate.discovery.has_services && (instance.is_trusted || certificate.may_share_key());
    if is_found && !may_be_found {
        return;
    }

    let server = ServerUse {
        instance: instance.clone(),
        service: declared.unwrap_or(&role.service).name.clone(),
        addresses: file_use.addresses.clone(),
    };
    let as_declared = certificate.as_declared().clone();
    let certificate = Arc::make_mut(certificate);
    certificate.discovery.declared = Some(as_declared);
    certificate.discovery.servers.push(server);
    if is_found {
        add_service(certificate, role, addresses.unwrap_or(&Addresses::Found));
    }
}

fn add_service(certificate: &mut Certificate, role: &Role<'_>, addresses: &Addresses) {
    let service = &role.service;
    certificate.found.push(service.name.clone());
    let names = &certificate.request.names;
    let own_addresses = &certificate.discovery.addresses;

    let mut owners = Vec::new();
    if role.is_reloaded {
        certificate.services.push(service.clone());
        owners.push(service.name.clone());
    }
    if *own_addresses == Addresses::Off {
        return;
    }
    if *own_addresses == Addresses::Found && addresses.are_to_be_found(names) {
        certificate.watched.push(service.clone());
    }

    for target in addresses.meant_for(names) {
        let target = config::find_or_add_address(&mut certificate.verify, target.clone());
        target.services.extend_from_slice(&owners);
    }
    if addresses.listed().is_empty() {
        for target in &mut certificate.verify {
            if target.services.is_empty() {
                target.services.clone_from(&owners);
            }
        }
    }
}

/// For each retired certificate whose files a running server names: why the host is not healthy.
pub fn still_named(certificate_set: &CertificateSet) -> BTreeMap<CertificateName, Problem> {
    let mut problems = BTreeMap::new();
    for server in &certificate_set.config.survey.servers {
        if !server.is_running || !server.instance.is_trusted {
            continue;
        }

        for (name, file_use) in &server.uses {
            if !file_use.places.is_empty() && is_retired(certificate_set, name) {
                let problem = named_problem(name, server.instance.server, file_use);
                problems.entry(name.clone()).or_insert(problem);
            }
        }
    }
    problems
}

/// Whether a retired certificate was named in a part of a config that this user may not read.
pub fn may_be_named_unseen(certificate_set: &CertificateSet, name: &CertificateName) -> bool {
    let servers = certificate_set.config.survey.servers.iter();
    let mut uses = servers.filter_map(|server| server.uses.get(name));
    is_retired(certificate_set, name) && uses.any(|file_use| file_use.places.is_empty())
}

fn is_retired(certificate_set: &CertificateSet, name: &CertificateName) -> bool {
    let managed = certificate_set.managed.get(name);
    managed.is_some_and(|managed| managed.config_status.is_retired())
}

fn named_problem(name: &CertificateName, server: WebServer, file_use: &FileUse) -> Problem {
    let places = text::some_of(&file_use.places, PLACES_SHOWN);
    let problem = Problem::new(format!(
        "{name} has left the config and is not renewed, but {server} still uses its files, in \
         {places}"
    ));

    problem.with_fix(match &file_use.successor {
        Some(successor) => format!(
            "put the files of {successor} in those lines, by changing certs/{name} to \
             certs/{successor}"
        ),
        None => format!(
            "put the files of a declared certificate in those lines (`certkeeper files` lists \
             them), or declare {name} again"
        ),
    })
}
