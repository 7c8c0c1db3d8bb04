//! `certkeeper import`.

mod adopt;
mod report;
pub(super) mod saving;
mod take_over;
mod undo;

use std::path::{Path, PathBuf};

use self::report::Report;
use super::{CliError, Exit, Invocation, output};
use crate::command::AdoptedAccount;
use crate::config::Config;
use crate::config::draft::Base;
use crate::import;
use crate::import::{Account, Choices, Client, Entry, Imported, Plan, Tree};
use crate::model::text::some_of;
use crate::store::files::StateDir;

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
    /// Also move an account with an RSA key to certkeeper; the old client cannot use it until --undo
    #[arg(long)]
    take_account: bool,
    /// Take back --link, --attach and --take-account, and leave the current certificates with the old client
    #[arg(long, conflicts_with_all = ["link", "attach", "take_account", "webroot", "dns"])]
    undo: bool,
    /// The webroot of certificates whose challenge is unknown or cannot be carried over, or whose webroot has moved
    #[arg(long, value_name = "DIR")]
    webroot: Option<PathBuf>,
    /// The declared [dns.NAME] section for certificates whose DNS provider cannot be carried over
    #[arg(long, value_name = "NAME")]
    dns: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let tree = args
        .client
        .read(&args.dir)
        .map_err(String::from)
        .map_err(misuse)?;
    let mut report = Report::default();
    let result = match args.undo {
        true => undo::run(&tree, args.dry_run, invocation, &mut report).await,
        false => import(&tree, &args, invocation, &mut report).await,
    };
    output::print_lines(report.finish().lines());
    let problems = result?;
    problems
        .iter()
        .for_each(|problem| output::error(&output::printable(problem)));
    Ok(if problems.is_empty() {
        Exit::Success
    } else {
        Exit::Problem
    })
}

/// An existing folder from the command line, as a config is to name it.
pub(super) fn webroot(path: &Path) -> Result<PathBuf, CliError> {
    // Links stay as they are, since a deployment may swap them; but only the kernel knows where `..` leads.
    let climbs = path
        .components()
        .any(|part| part == std::path::Component::ParentDir);
    let absolute = if climbs {
        path.canonicalize()
    } else {
        std::path::absolute(path)
    };
    absolute.ok().filter(|path| path.is_dir()).ok_or_else(|| {
        misuse(format!(
            "the webroot {} is not a folder; give the one that the web server has these names' files in",
            path.display()
        ))
    })
}

pub(super) fn misuse(message: String) -> CliError {
    CliError::misuse(output::printable(&message))
}

/// Returns what could not be done.
async fn import(
    tree: &Tree,
    args: &Args,
    invocation: &Invocation,
    report: &mut Report,
) -> Result<Vec<String>, CliError> {
    let base = Base::load(&invocation.config)?;
    if let Some(dns) = args
        .dns
        .as_ref()
        .filter(|dns| !base.config.dns.contains_key(*dns))
    {
        return Err(misuse(format!(
            "there is no [dns.{dns}] section; declare it first"
        )));
    }
    let choices = Choices {
        webroot: args.webroot.as_deref().map(webroot).transpose()?,
        dns: args.dns.clone(),
    };
    let mut plan = import::plan(tree, &base, &choices);
    let mut problems = Vec::new();
    if args.dry_run {
        report.drafts(&plan);
    } else if plan.outcomes.iter().any(Result::is_ok) {
        problems = adopt::save(tree, &mut plan, &base, invocation).await?;
    }
    let mut mover = take_over::Mover {
        tree,
        args,
        invocation,
        base: &base,
        plan: &mut plan,
        said: Vec::new(),
        problems,
    };
    let moved = mover.run().await;
    let (said, mut problems) = (mover.said, mover.problems);
    report.certificates(tree, &plan, args);
    said.iter().for_each(|line| report.line(0, line));
    moved?;
    report.summary(tree, &plan, args.dry_run);
    if !args.dry_run {
        report.next_steps(tree, &plan, &import::schedulers::find(tree.client).await);
    }
    let omitted = tree
        .entries
        .iter()
        .zip(&plan.outcomes)
        .filter(|(_, outcome)| outcome.is_err());
    let omitted = some_of(omitted.map(|(entry, _)| &entry.label), 20);
    problems.extend((!omitted.is_empty()).then(|| format!("not imported: {omitted}")));
    Ok(problems)
}

fn imported<'a>(
    tree: &'a Tree,
    plan: &'a Plan,
) -> impl Iterator<Item = (&'a Entry, &'a Imported)> + Clone {
    tree.entries
        .iter()
        .zip(&plan.outcomes)
        .filter_map(|(entry, outcome)| Some((entry, outcome.as_ref().ok()?)))
}

fn folder(config: &Config, imported: &Imported) -> PathBuf {
    StateDir::new(&config.state_dir)
        .folder(&imported.name)
        .path()
        .into()
}

fn sendable(directory: &str, account: &Account) -> AdoptedAccount {
    AdoptedAccount {
        directory: directory.into(),
        url: account.url.clone(),
        key_pem: account.key.to_pem(),
    }
}

/// The start of this command, for the operator to copy.
fn command_line(tree: &Tree, flags: &str) -> String {
    let folder = tree.folder.to_string_lossy();
    format!(
        "certkeeper import {} {} {flags}",
        tree.client,
        shlex::try_quote(&folder).unwrap_or_default()
    )
}
