//! The job that reads the config: on a signal or an edit, and before each command that changes something.

use std::sync::Arc;

use super::Shared;
use crate::command::Outcome;
use crate::config;
use crate::config::Config;
use crate::jobs::{Context, state_lock};
use crate::model::Problem;
use crate::os::sync::OneThread;
use crate::plan::certificate_set::CertificateSet;

/// The subject of the warning about keys that a running daemon cannot change.
pub(super) const NEEDS_RESTART: &str = "restart";

static READER: OneThread = OneThread::new();

/// A bad main file leaves the last good config at work. With `is_fresh`, the one at hand has just been read.
pub(super) async fn read(
    shared: &Shared,
    is_fresh: bool,
) -> Result<Arc<CertificateSet>, Box<Outcome>> {
    let (cx, earlier) = (&shared.cx, shared.certificate_set());
    let (state, path) = (cx.state.clone(), earlier.config.path.clone());
    let read = move || match state_lock::claim(&state, &path) {
        Ok(()) if !is_fresh => READER.run(move || Ok(Some(config::load(&path)))),
        claimed => Ok(claimed.map(|()| None)),
    };
    let loaded = cx
        .read_blocking(read)
        .await
        .map_err(Outcome::problem)?
        .map_err(|other| Outcome::misuse(other.to_string()))?;
    let Some(loaded) = loaded else {
        return Ok(earlier);
    };

    let problems = loaded
        .as_ref()
        .err()
        .into_iter()
        .flat_map(|rejected| &rejected.problems);
    let errors: Vec<String> = problems.map(|problem| problem.summary()).collect();
    errors.iter().for_each(|error| {
        tracing::error!("the config was rejected, and the last good one goes on: {error}")
    });
    shared.board.set_config_errors(errors.clone());
    let Ok(mut config) = loaded else {
        return Err(Outcome {
            misuse: true,
            problems: errors,
            ..Outcome::default()
        }
        .into());
    };
    let new_warnings = config
        .warnings
        .iter()
        .filter(|warning| !earlier.config.warnings.contains(warning));
    new_warnings.for_each(|warning| tracing::warn!("{}", warning.summary()));

    let state_dir = &earlier.config.state_dir;
    let moved = (config.state_dir != *state_dir).then(|| {
        format!(
            "`state_dir` needs a restart of certkeeper to change; until then it stays {}",
            state_dir.display()
        )
    });
    moved.iter().for_each(|warning| tracing::warn!("{warning}"));
    shared.set_warning(NEEDS_RESTART, moved);
    config.state_dir.clone_from(state_dir);

    let certificate_set = certificate_set(cx, Arc::new(config), Some(&earlier)).await;
    shared.set_error(
        "state",
        certificate_set.as_ref().err().cloned().map(String::from),
    );
    let certificate_set = Arc::new(certificate_set.map_err(Outcome::problem)?);
    shared.solvers.configure(
        &certificate_set.config.http01,
        &certificate_set.config.tlsalpn01,
    );
    shared.registry.configure(&certificate_set.config);
    cx.set_certificate_set(certificate_set.clone());
    shared.board.set_certificate_set(certificate_set.clone());
    Ok(certificate_set)
}

/// The certificates of this config, and all that the store and the files know.
pub(super) async fn certificate_set(
    cx: &Context,
    config: Arc<Config>,
    earlier: Option<&CertificateSet>,
) -> Result<CertificateSet, Problem> {
    let state = cx.state.clone();
    let mut names = cx.read_blocking(move || Ok(state.folders()?)).await?;
    names.extend(cx.store.names());
    // One that has just left the config may have a step running, with nothing stored yet.
    names.extend(
        earlier
            .iter()
            .flat_map(|earlier| earlier.config.certificates.keys().cloned()),
    );
    names.retain(|name| !config.certificates.contains_key(name));
    let known: Vec<_> = names
        .into_iter()
        .map(|name| (name.clone(), cx.store.record(&name)))
        .collect();
    let sources: Vec<_> = known
        .iter()
        .filter_map(|(name, it)| Some((name.clone(), it.source.clone()?)))
        .collect();
    let state = cx.state.clone();
    let guard = move || {
        let mut config = config;
        config::guard_folder(&mut config, |folder| {
            let mut strays = sources
                .iter()
                .filter(|(_, source)| source.starts_with(folder))
                .peekable();
            // What was retired before the folder went stays so.
            let view = strays.peek().and_then(|_| {
                crate::store::files::snapshot::read_latest::<crate::health::View>(&state)
                    .ok()
                    .flatten()
            });
            let entry = |name| view.as_ref()?.certificates.get(name);
            strays.any(|(name, _)| entry(name).is_none_or(|it| !it.config_status.is_retired()))
        });
        Ok(config)
    };
    Ok(CertificateSet::new(
        cx.read_blocking(guard).await?,
        known,
        earlier,
    ))
}
