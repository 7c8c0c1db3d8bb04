//! `certkeeper attach` and `detach`.

use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::model::CertificateName;
use crate::setup::{self, AttachOptions, DetachOptions};

#[derive(clap::Args)]
pub struct AttachArgs {
    /// The certificates; without any, all that have `web_server`
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Also send the rest of port 80 to HTTPS
    #[arg(long)]
    redirect: bool,
    /// Print the edits as a unified diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep an edit after which a site answers differently
    #[arg(long)]
    force: bool,
    /// Print the lines for a template, for sites that another tool writes, and edit nothing
    #[arg(long, requires = "names", conflicts_with_all = ["redirect", "dry_run", "force"])]
    print: bool,
}

#[derive(clap::Args)]
pub struct DetachArgs {
    /// The certificates; without any, all edits are taken back
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Print the edits as a unified diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn attach(args: AttachArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let options = AttachOptions {
        names: args.names,
        redirect: args.redirect,
        force: args.force,
        print: args.print,
        dry_run: args.dry_run,
    };
    setup::attach(invocation, options).await
}

pub async fn detach(args: DetachArgs, invocation: &Invocation) -> Result<Exit, CommandError> {
    let config = invocation.loaded()?;
    let options = DetachOptions {
        names: args.names,
        dry_run: args.dry_run,
    };
    setup::detach(invocation.console, &config, options).await
}
