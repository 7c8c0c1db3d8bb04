//! What a survey of the host finds: an nginx, whose config names some certificates' files.

use std::sync::Arc;

use super::{Files, Life, NGINX, Programs};
use crate::config::{Config, FileUse, Protocol, SiteAddress, Survey, SurveyedServer, VerifyTarget};
use crate::model::{CertificateName, ServerInstance, WebServer};
use crate::web_server::SurveyRequest;

const MAIN_FILE: &str = "/simulated/nginx.conf";

impl Programs {
    /// While it is down, it is found only if it was found before.
    pub(super) fn survey(&self, request: &SurveyRequest) -> Survey {
        let state = self.state();
        let nginx = &state.servers[NGINX];
        let is_running = nginx.life == Life::Running;
        if !is_running && request.earlier.servers.is_empty() {
            return Survey::default();
        }

        let mut server = SurveyedServer::new(Arc::new(instance()));
        server.is_running = is_running;
        server.services.insert(NGINX.into(), true);
        for (site, config) in &nginx.sites {
            let Some(name) = self.owner_of(&config.files, request) else {
                continue;
            };

            let mut target = VerifyTarget::new(Protocol::Tls, "127.0.0.1".into(), nginx.port);
            target.name = format!("{site}.example.org").parse().ok();
            let address = SiteAddress {
                target,
                is_known_name: true,
            };
            let mut file_use = FileUse {
                addresses: [address].into(),
                ..FileUse::default()
            };
            if !request.config.certificates.contains_key(&name) {
                file_use.places.push(format!("{MAIN_FILE}:1"));
            }
            server.uses.insert(name, file_use);
        }

        if server.uses.is_empty() {
            return Survey::default();
        }
        Survey {
            servers: vec![server],
        }
    }

    /// The certificate, declared or retired, whose files these are.
    fn owner_of(&self, files: &Files, request: &SurveyRequest) -> Option<CertificateName> {
        let retired = request.undeclared.iter().map(|(name, _)| name);
        let mut names = request.config.certificates.keys().chain(retired);
        let has_folder = |name: &&CertificateName| {
            files
                .chain
                .starts_with(self.certificate_folder(name.as_str()))
        };
        let owner = names.find(has_folder);
        owner.or_else(|| writer_of(files, &request.config)).cloned()
    }
}

fn writer_of<'a>(files: &Files, config: &'a Config) -> Option<&'a CertificateName> {
    let (name, _) = config.certificates.iter().find(|(_, certificate)| {
        let mut outputs = certificate.outputs.iter();
        outputs.any(|output| output.path == files.chain)
    })?;
    Some(name)
}

fn instance() -> ServerInstance {
    ServerInstance {
        server: WebServer::Nginx,
        config: MAIN_FILE.into(),
        server_root: None,
        defines: Vec::new(),
        pid_file: None,
        unit: Some("nginx.service".into()),
        is_packaged: true,
        is_trusted: true,
        may_signal: true,
        test: None,
    }
}
