//! `detach`: takes the edits of `attach` back. It needs nothing from the owner of the state.

use super::edits;
use crate::command::{CommandError, Console, Exit};
use crate::config::Config;
use crate::model::{CertificateName, Problem, text};
use crate::web_server;

pub struct DetachOptions {
    /// None means all edits.
    pub names: Vec<CertificateName>,
    pub dry_run: bool,
}

pub async fn detach(
    console: &dyn Console,
    config: &Config,
    options: DetachOptions,
) -> Result<Exit, CommandError> {
    let names = &options.names;
    let report = web_server::detach(config, names, options.dry_run).await;

    // An edit outlives its certificate's declaration, so a name is unknown only if it has neither.
    let has_found_nothing = report.edited.is_empty() && report.problems.is_empty();
    if has_found_nothing
        && let Some(name) = names
            .iter()
            .find(|name| !config.certificates.contains_key(*name))
    {
        let problem = Problem::new(format!("no certificate is named {name}, and no edit is"));
        return Err(CommandError::misuse(
            problem.with_fix("`certkeeper files` lists the edits"),
        ));
    }

    if options.dry_run {
        return Ok(edits::show_dry_run(console, &report));
    }
    if edits::show(console, &report) != Exit::Success {
        return Ok(Exit::Problem);
    }

    if report.edited.is_empty() {
        console.say("Nothing is attached; nothing was changed.");
    } else {
        point_out_declared(console, config, names);
    }
    Ok(Exit::Success)
}

fn point_out_declared(console: &dyn Console, config: &Config, names: &[CertificateName]) {
    let declared: Vec<_> = config
        .certificates
        .values()
        .filter(|certificate| certificate.web_server.is_some())
        .map(|certificate| &certificate.name)
        .filter(|name| names.is_empty() || names.contains(name))
        .collect();
    if declared.is_empty() {
        return;
    }

    let declared = text::some_of(declared, 5);
    console.say(format!(
        "Still declared with `web_server`, and so unhealthy: {declared}. \
         Take that key, or the certificate, out of the config."
    ));
}
