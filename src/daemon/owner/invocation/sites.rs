//! Editing a web server's config in step with the owner of the state, as `attach`, `add` and
//! `import` do.

use super::Invocation;
use crate::command::{CommandError, Request};
use crate::config::{Certificate, Config};
use crate::jobs::deliver::sites::StandIn;
use crate::model::{CertificateName, Revision};
use crate::store::files::StateDir;
use crate::web_server::{self, Options, Report};

/// Has the owner write the files that the edits will name, and then edits.
pub async fn prepare_and_attach(
    invocation: &Invocation,
    config: &Config,
    names: &[CertificateName],
    options: Options,
) -> Result<Report, CommandError> {
    // A challenge route names only the webroot, which is always prepared.
    let with_files = if options.route_only { &[] } else { names };
    let request = prepare_request(config, with_files);

    let prepared = invocation.ask(request).await?.unless_misuse()?;
    for problem in &prepared.problems {
        invocation.console.warning(&problem.to_string());
    }
    Ok(web_server::attach(config, names, options).await)
}

fn prepare_request(config: &Config, wanted: &[CertificateName]) -> Request {
    let mut names = Vec::new();
    let mut stand_ins = Vec::new();
    for certificate in wanted
        .iter()
        .filter_map(|name| config.certificates.get(name))
    {
        names.push(certificate.name.clone());
        stand_ins.extend(stand_in(config, certificate));
    }
    Request::PrepareSites { names, stand_ins }
}

fn stand_in(config: &Config, certificate: &Certificate) -> Option<StandIn> {
    if certificate.challenge_only || is_issued(config, &certificate.name) {
        return None;
    }

    let (key_pem, chain_pem) = web_server::served_pair(certificate, &config.state_dir)?;
    Some(StandIn {
        name: certificate.name.clone(),
        key_pem,
        chain_pem,
    })
}

fn is_issued(config: &Config, name: &CertificateName) -> bool {
    let folder = StateDir::new(&config.state_dir).folder(name);
    let revisions = folder.revisions().unwrap_or_default();
    revisions
        .iter()
        .any(|revision| *revision != Revision::PLACEHOLDER)
}
