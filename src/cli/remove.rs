//! `certkeeper remove` and `prune`.

use super::output;
use crate::command::{CommandError, Exit, Request};
use crate::daemon::owner::{Invocation, Locking};
use crate::model::CertificateName;

#[derive(clap::Args)]
pub struct RemoveArgs {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Revoke what is in use first
    #[arg(long)]
    revoke: bool,
    /// A name that is gone already is no error
    #[arg(long)]
    if_exists: bool,
    /// Also delete files that someone has changed, and forget leftovers
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub async fn remove(args: RemoveArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let mut names = args.names;
    if args.if_exists {
        let status = invocation.status(&[], Locking::IfFree).await?;
        names.retain(|name| status.health_of(name).is_some());
    }

    let request = Request::Remove {
        names,
        revoke: args.revoke,
        force: args.force,
    };
    ask(request, invocation).await
}

pub async fn prune(args: PruneArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let dry_run = args.dry_run;
    ask(Request::Prune { dry_run }, invocation).await
}

async fn ask(request: Request, invocation: &Invocation) -> Result<Exit, CommandError> {
    let mut outcome = invocation.ask(request).await?;
    if outcome.lines.is_empty() && outcome.problems.is_empty() {
        outcome.lines.push("nothing to delete".into());
    }
    Ok(output::show(&outcome))
}
