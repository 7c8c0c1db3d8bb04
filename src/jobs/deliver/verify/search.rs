//! Finds the addresses at which a service serves the certificate.

use super::watch::Watcher;
use crate::jobs::JobError;
use crate::jobs::deliver::sites;
use crate::model::{Problem, Service};
use crate::plan::delivery::Check;
use crate::plan::delivery::verification::Probe;
use crate::web_server;

pub(super) enum Found {
    /// With none, what the service holds stays assumed.
    Probes(Vec<Probe>),
    /// Why it cannot be serving the certificate.
    Failure(Problem),
}

pub(super) async fn probes(
    watcher: &Watcher<'_>,
    service: &Service,
    _check: &Check,
) -> Result<Found, JobError> {
    let web_server = watcher.certificate.web_server;
    if web_server.is_some_and(|server| server.name() == service.name) {
        return attached_sites(watcher).await;
    }
    Ok(Found::Probes(Vec::new()))
}

/// The server's config says where to look.
async fn attached_sites(watcher: &Watcher<'_>) -> Result<Found, JobError> {
    let cx = watcher.cx;
    let state = cx.state.clone();
    let certificate = watcher.certificate.clone();
    let read = move || {
        let attachment = web_server::attachment(&certificate, state.path()).unwrap_or_default();
        if attachment.missing_tls.is_some() && sites::is_being_attached(&certificate) {
            // The lines are about to be written, so there is nothing to look at yet.
            return Ok(Default::default());
        }
        Ok(attachment)
    };
    let attachment = cx.read_blocking(read).await?;

    if let Some(problem) = attachment.missing_tls {
        return Ok(Found::Failure(problem));
    }
    let probes = attachment.targets.into_iter().map(Probe::for_known_name);
    Ok(Found::Probes(probes.collect()))
}
