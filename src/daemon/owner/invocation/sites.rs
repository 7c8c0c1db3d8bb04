//! What the owner of the state does before `attach`, `add` or `import` edits a web server's config.

use super::Invocation;
use crate::command::{CommandError, Request};
use crate::config::{Certificate, Config};
use crate::jobs::deliver::sites::StandIn;
use crate::model::{CertificateName, Revision};
use crate::store::files::StateDir;
use crate::web_server;

/// Has the owner write the files that the edits will name: the webroot, and those of `names`.
pub async fn prepare(
    invocation: &Invocation,
    config: &Config,
    names: &[CertificateName],
) -> Result<(), CommandError> {
    let prepared = invocation
        .ask(prepare_request(config, names))
        .await?
        .unless_misuse()?;
    for problem in &prepared.problems {
        invocation.console.warning(&problem.to_string());
    }
    Ok(())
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

pub fn is_issued(config: &Config, name: &CertificateName) -> bool {
    let folder = StateDir::new(&config.state_dir).folder(name);
    let revisions = folder.revisions().unwrap_or_default();
    revisions
        .iter()
        .any(|revision| *revision != Revision::PLACEHOLDER)
}
