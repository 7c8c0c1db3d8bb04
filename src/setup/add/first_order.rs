//! Getting the certificate that has just been declared.

use crate::command::{
    CommandError, CommandOutcome, Console, Exit, Renew, Request, describe_revision,
};
use crate::config::Config;
use crate::daemon::owner::Invocation;
use crate::model::CertificateName;

pub(super) async fn renew(
    invocation: &Invocation,
    name: &CertificateName,
) -> Result<CommandOutcome, CommandError> {
    let renew = Renew {
        names: vec![name.clone()],
        ..Renew::default()
    };
    invocation.ask(Request::Renew(renew)).await
}

pub(super) fn show(
    console: &dyn Console,
    config: &Config,
    name: &CertificateName,
    mut outcome: CommandOutcome,
) -> Exit {
    if let Some(health) = outcome.health_of(name)
        && health.state.is_healthy()
    {
        let line = describe_revision(health, outcome.renewed.contains(name), &config.state_dir);
        outcome.lines.push(line);
    }
    console.show(&outcome)
}
