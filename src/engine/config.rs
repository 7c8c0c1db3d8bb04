//! The job that reads the config: on a signal or an edit, and before each command that changes
//! something.

pub(super) mod servers;

use std::sync::{Arc, Mutex};

use super::shared::{Shared, gather_certificates};
use crate::command::CommandOutcome;
use crate::command::status::Topic;
use crate::config::{self, Config, Rejected};
use crate::jobs::state_lock;
use crate::model::Problem;
use crate::os::sync::{DedicatedThread, locked};
use crate::plan::certificate_set::CertificateSet;

/// Parsing takes much memory, which is reused only if the same thread does it each time.
static PARSER: DedicatedThread = DedicatedThread::new();
/// Held while a set of certificates is put to work.
static SWITCH: Mutex<()> = Mutex::new(());

/// Reads the config, and puts it to work. A bad main file leaves the last good config at work,
/// and the error is then the answer for the commands that wait.
///
/// With `is_fresh`, the config at hand has just been read.
pub(super) async fn read(
    shared: &Shared,
    is_fresh: bool,
) -> Result<Arc<CertificateSet>, Box<CommandOutcome>> {
    let cx = &shared.cx;
    let earlier = shared.certificate_set();

    let state = cx.state.clone();
    let path = earlier.config.path.clone();
    cx.read_blocking(move || Ok(state_lock::claim(&state, &path)))
        .await
        .map_err(CommandOutcome::failure)?
        .map_err(CommandOutcome::misuse)?;
    if is_fresh {
        // Opening the state does not wait for a web server's config that is slow to read.
        return Ok(servers::refresh(shared).await);
    }

    let path = earlier.config.path.clone();
    let mut config = cx
        .read_blocking(move || PARSER.run(move || config::load(&path)))
        .await
        .map_err(CommandOutcome::failure)?
        .map_err(|rejected| report_rejection(shared, &rejected))?;
    shared.board.set_config_errors(Vec::new());
    log_new_warnings(&config, &earlier.config);
    keep_state_dir(shared, &mut config, &earlier.config);
    share_unchanged(&mut config, &earlier.config);

    let gathered = gather_certificates(cx, Arc::new(config), Some(&earlier)).await;
    let error = gathered.as_ref().err().cloned();
    shared.board.set_error(Topic::State, error);

    let (config, undeclared) = gathered.map_err(CommandOutcome::failure)?;
    let certificate_set = Arc::new(CertificateSet::new(config, undeclared, Some(&earlier)));
    let _turn = locked(&SWITCH);
    put_to_work(shared, &certificate_set);
    Ok(certificate_set)
}

fn report_rejection(shared: &Shared, rejected: &Rejected) -> CommandOutcome {
    let mut errors = Vec::new();
    for diagnostic in &rejected.problems {
        let error = Problem::new(diagnostic.summary());
        tracing::error!("the config was rejected, and the last good one goes on: {error}");
        errors.push(error);
    }
    shared.board.set_config_errors(errors.clone());
    CommandOutcome::misuses(errors)
}

fn log_new_warnings(config: &Config, earlier: &Config) {
    for warning in &config.warnings {
        if !earlier.warnings.contains(warning) {
            tracing::warn!("{}", warning.summary());
        }
    }
}

/// The engine holds the lock and the store of the state that it started with.
fn keep_state_dir(shared: &Shared, config: &mut Config, earlier: &Config) {
    if config.state_dir == earlier.state_dir {
        shared.board.set_warning(Topic::Restart, None);
        return;
    }

    let warning = Problem::new(format!(
        "`state_dir` needs a restart of certkeeper to change; until then it stays {}",
        earlier.state_dir.display()
    ));
    tracing::warn!("{warning}");
    shared.board.set_warning(Topic::Restart, Some(warning));
    config.state_dir.clone_from(&earlier.state_dir);
}

/// A certificate that has not changed goes on with its earlier section, so a second copy of that
/// would only take memory.
fn share_unchanged(config: &mut Config, earlier: &Config) {
    for (name, certificate) in &mut config.certificates {
        if let Some(before) = earlier.certificates.get(name)
            && before.as_declared() == certificate
        {
            *certificate = before.as_declared().clone();
        }
    }
}

fn put_to_work(shared: &Shared, certificate_set: &Arc<CertificateSet>) {
    let config = &certificate_set.config;
    shared.solvers.configure(&config.http01, &config.tlsalpn01);
    shared.registry.configure(config);
    shared.cx.set_certificate_set(certificate_set.clone());
    shared.board.set_certificate_set(certificate_set);
}
