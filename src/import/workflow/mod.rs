//! The steps of `certkeeper import`, and of its `--undo`.
//!
//! The pairs are adopted and declared first. Then the web server's challenges, the account and the
//! paths are taken from the old client, as far as the options ask for that. A certificate that
//! certkeeper cannot renew stays with the old client, and so does the account that it needs.

mod accounts;
mod adopt;
mod next_steps;
mod paths;
mod report;
mod routes;
mod take_over;
mod undo;

use std::path::{self, Component, Path, PathBuf};

use self::report::ImportReport;
use self::take_over::TakeOver;
use crate::command::{CommandError, Console, Exit, printable};
use crate::config::Config;
use crate::config::draft::BaseConfig;
use crate::daemon::owner::Invocation;
use crate::import::{self, Choices, Client, Tree, schedulers};
use crate::model::Problem;

/// Each field is the command's flag of the same name, whose help explains it.
pub struct ImportOptions {
    pub client: Client,
    pub folder: PathBuf,
    pub dry_run: bool,
    pub link: bool,
    pub attach: bool,
    pub take_account: bool,
    pub webroot: Option<PathBuf>,
    pub dns: Option<String>,
}

pub async fn import(
    invocation: &Invocation,
    options: &ImportOptions,
) -> Result<Exit, CommandError> {
    let tree = read_tree(invocation, options).await?;
    let mut report = ImportReport::default();
    let result = import_tree(invocation, options, &tree, &mut report).await;
    conclude(invocation.console, &report, result)
}

/// Of the options, only `client`, `folder` and `dry_run` apply.
pub async fn undo(invocation: &Invocation, options: &ImportOptions) -> Result<Exit, CommandError> {
    let tree = read_tree(invocation, options).await?;
    let mut report = ImportReport::default();
    let result = undo::run(invocation, &tree, options.dry_run, &mut report).await;
    conclude(invocation.console, &report, result)
}

/// An existing folder from the command line, as a config is to name it.
pub fn resolve_webroot(given: &Path) -> Result<PathBuf, Problem> {
    // Links stay as they are, since a deployment may swap them. But only the kernel knows where
    // `..` leads.
    let resolved = if given.components().any(|part| part == Component::ParentDir) {
        given.canonicalize()
    } else {
        path::absolute(given)
    };

    match resolved {
        Ok(folder) if folder.is_dir() => Ok(folder),
        _ => Err(
            Problem::new(format!("the webroot {} is not a folder", given.display()))
                .with_fix("give the one that the web server has these names' files in"),
        ),
    }
}

/// First makes sure that the command will not be refused halfway.
async fn read_tree(invocation: &Invocation, options: &ImportOptions) -> Result<Tree, CommandError> {
    if !options.dry_run {
        invocation.check_release().await?;
    }
    options.client.read(&options.folder).map_err(misuse)
}

/// Returns what could not be done.
async fn import_tree(
    invocation: &Invocation,
    options: &ImportOptions,
    tree: &Tree,
    report: &mut ImportReport,
) -> Result<Vec<Problem>, CommandError> {
    let base = BaseConfig::load(&invocation.config).map_err(CommandError::bad_config)?;
    let choices = choices(options, &base.config).map_err(misuse)?;
    let mut take_over = TakeOver {
        invocation,
        options,
        tree,
        base: &base,
        plan: import::plan(tree, &base, &choices),
        lines: Vec::new(),
        problems: Vec::new(),
    };

    if options.dry_run {
        report.drafts(&take_over.plan);
    } else if take_over.plan.outcomes.iter().any(Result::is_ok) {
        adopt::adopt_and_declare(&mut take_over).await?;
    }

    // What was done so far is reported even if one of these steps fails.
    let result = take_from_old_client(&mut take_over).await;
    report.certificates(&take_over);
    for line in &take_over.lines {
        report.line(line);
    }
    result?;

    report.summary(&take_over);
    if !options.dry_run {
        let schedulers = schedulers::find(tree.client).await;
        next_steps::after_import(report, &take_over, &schedulers);
    }
    Ok(take_over.into_problems())
}

fn choices(options: &ImportOptions, config: &Config) -> Result<Choices, Problem> {
    if let Some(dns) = &options.dns
        && !config.dns.contains_key(dns)
    {
        let problem = Problem::new(format!("there is no [dns.{dns}] section"));
        return Err(problem.with_fix("declare it first"));
    }

    Ok(Choices {
        webroot: options
            .webroot
            .as_deref()
            .map(resolve_webroot)
            .transpose()?,
        dns: options.dns.clone(),
    })
}

/// Each step leaves out the certificates for which an earlier one has found an obstacle.
async fn take_from_old_client(take_over: &mut TakeOver<'_>) -> Result<(), CommandError> {
    let options = take_over.options;
    if !options.dry_run {
        routes::check_ports(take_over).await;
    }
    routes::attach(take_over).await?;

    accounts::take(take_over).await?;
    accounts::check(take_over);

    if options.link {
        paths::link(take_over).await?;
    }
    if !options.dry_run {
        adopt::deliver(take_over).await?;
    }
    Ok(())
}

fn conclude(
    console: &dyn Console,
    report: &ImportReport,
    result: Result<Vec<Problem>, CommandError>,
) -> Result<Exit, CommandError> {
    console.print(report.lines());

    let problems = result?;
    for problem in &problems {
        console.error(&printable(problem));
    }
    Ok(Exit::success_if(problems.is_empty()))
}

fn misuse(problem: impl Into<Problem>) -> CommandError {
    CommandError::misuse(problem).escaped()
}
