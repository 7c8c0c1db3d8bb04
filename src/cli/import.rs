//! `certkeeper import`.

use std::path::PathBuf;

use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::import::Client;
use crate::import::workflow::{self, ImportOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The client that has the certificates now
    client: Client,
    /// Its folder, such as /etc/letsencrypt, ~/.lego or ~/.acme.sh
    dir: PathBuf,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also keep the old paths up to date, in place of the old client
    #[arg(long)]
    link: bool,
    /// Also make nginx or Apache answer the challenges that the old client had it answer
    #[arg(long)]
    attach: bool,
    /// Also move an account with an RSA key to certkeeper; the old client cannot use it until
    /// --undo
    #[arg(long)]
    take_account: bool,
    /// Take back --link, --attach and --take-account, and leave the current certificates with the
    /// old client
    #[arg(long, conflicts_with_all = ["link", "attach", "take_account", "webroot", "dns"])]
    undo: bool,
    /// The webroot of certificates whose challenge is unknown or cannot be carried over, or whose
    /// webroot has moved
    #[arg(long, value_name = "DIR")]
    webroot: Option<PathBuf>,
    /// The declared [dns.NAME] section for certificates whose DNS provider cannot be carried over
    #[arg(long, value_name = "NAME")]
    dns: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let options = ImportOptions {
        client: args.client,
        folder: args.dir,
        dry_run: args.dry_run,
        link: args.link,
        attach: args.attach,
        take_account: args.take_account,
        webroot: args.webroot,
        dns: args.dns,
    };

    if args.undo {
        workflow::undo(invocation, &options).await
    } else {
        workflow::import(invocation, &options).await
    }
}
