//! `certkeeper import`.

mod report;
pub(super) mod saving;

use std::path::{Path, PathBuf};

use self::report::{Mode, Report};
use super::{Exit, Failure, Invocation, output};
use crate::config::Config;
use crate::control::{AdoptedAccount, Adoption, Request};
use crate::import::draft::Base;
use crate::import::link::{self, Undone};
use crate::import::{self, Choices, Client, Entry, Imported, Plan, Tree};
use crate::model::text::some_of;
use crate::state::StateDir;

#[derive(clap::Args)]
pub struct Args {
    /// The client that has the certificates now
    client: Client,
    /// Its folder, such as /etc/letsencrypt, ~/.lego or ~/.acme.sh
    dir: PathBuf,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also point the old paths at certkeeper's files, and keep the originals
    #[arg(long)]
    link: bool,
    /// Take back --link, and leave the current certificates with the old client
    #[arg(long, conflicts_with_all = ["link", "webroot", "dns"])]
    undo: bool,
    /// The webroot of certificates whose challenge is unknown or cannot be carried over
    #[arg(long, value_name = "DIR")]
    webroot: Option<PathBuf>,
    /// The declared [dns.NAME] section for such certificates
    #[arg(long, value_name = "NAME")]
    dns: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, Failure> {
    let tree = args.client.read(&args.dir).map_err(misuse)?;
    let mut report = Report::default();
    let result = match args.undo {
        true => undo(&tree, args.dry_run, invocation, &mut report).await,
        false => adopt(&tree, &args, invocation, &mut report).await,
    };
    output::print_lines(report.finish().lines());
    let problems = result?;
    problems.iter().for_each(|problem| output::error(&output::printable(problem)));
    Ok(if problems.is_empty() { Exit::Success } else { Exit::Problem })
}

/// An existing folder from the command line, as a config is to name it.
pub(super) fn webroot(path: &Path) -> Result<PathBuf, Failure> {
    // Links stay as they are, since a deployment may swap them; but only the kernel knows where `..` leads.
    let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
    let absolute = if climbs { path.canonicalize() } else { std::path::absolute(path) };
    absolute.ok().filter(|path| path.is_dir()).ok_or_else(|| {
        misuse(format!(
            "the webroot {} is not a folder; give the one that the web server has these names' files in",
            path.display()
        ))
    })
}

pub(super) fn misuse(message: String) -> Failure {
    Failure::misuse(output::printable(&message))
}

/// Returns what could not be done.
async fn adopt(tree: &Tree, args: &Args, invocation: &Invocation, report: &mut Report) -> Result<Vec<String>, Failure> {
    let base = Base::load(&invocation.config)?;
    if let Some(dns) = args.dns.as_ref().filter(|dns| !base.config.dns.contains_key(*dns)) {
        return Err(misuse(format!("there is no [dns.{dns}] section; declare it first")));
    }
    let choices = Choices { webroot: args.webroot.as_deref().map(webroot).transpose()?, dns: args.dns.clone() };
    let mut plan = import::plan(tree, &base, &choices);

    let mut problems = Vec::new();
    if args.dry_run {
        report.drafts(&plan);
    } else if plan.outcomes.iter().any(Result::is_ok) {
        // The pairs come first: a daemon would order for a certificate that it sees declared without one.
        problems = saving::begin(adoption(tree, &plan), &base, invocation).await?.problems;
        leave_out_unadopted(&mut plan);
        saving::register(plan.draft.owners(), Vec::new(), invocation).await?;
        saving::write(&plan.draft, &base, invocation).await?;
        saving::reload(invocation).await?;
        settle(&plan, invocation).await?;
    }
    report.certificates(tree, &plan, if args.dry_run { Mode::DryRun } else { Mode::Done });
    if args.link && args.dry_run {
        let paths = imported(tree, &plan).flat_map(|(entry, _)| &entry.files).filter(|(path, _)| path.exists());
        paths.for_each(|(path, _)| report.line(0, format!("Would link {}", path.display())));
    } else if args.link {
        problems.extend(link_all(tree, &plan, invocation).await?);
    }
    if !args.dry_run {
        report.next_steps(tree, &plan, |entry| link::linked_to(entry).is_some());
    }

    let left_out = tree.entries.iter().zip(&plan.outcomes).filter(|(_, outcome)| outcome.is_err());
    let left_out = some_of(left_out.map(|(entry, _)| &entry.label), 20);
    problems.extend((!left_out.is_empty()).then(|| format!("not imported: {left_out}")));
    Ok(problems)
}

fn adoption(tree: &Tree, plan: &Plan) -> Request {
    let certificate = |(entry, imported): (&Entry, &Imported)| {
        let found = entry.found.as_ref().ok()?;
        // As it is declared, since an issuer's default profile must not cause an order.
        let declared =
            plan.config.certificates.get(&imported.name)?.request_to(plan.config.issuers.get(&imported.issuer)?);
        Some(Adoption {
            name: imported.name.clone(),
            key_pem: found.key.to_pem(),
            chain_pem: found.chain.fullchain_pem(),
            issuer: imported.issuer.clone(),
            directory: imported.directory.clone(),
            profile: declared.profile,
        })
    };
    let accounts = plan.accounts.iter().map(|(directory, account)| AdoptedAccount {
        directory: directory.clone(),
        url: account.url.clone(),
        key_pem: account.key.to_pem(),
    });
    Request::Adopt {
        certificates: imported(tree, plan).filter_map(certificate).collect(),
        accounts: accounts.collect(),
    }
}

fn leave_out_unadopted(plan: &mut Plan) {
    for outcome in &mut plan.outcomes {
        let Some(imported) = outcome.as_ref().ok().filter(|imported| imported.is_new) else { continue };
        if let Err(reason) = link::current_pair(&folder(&plan.config, imported)) {
            plan.draft.files.retain(|file| file.path != imported.file);
            *outcome = Err(format!("its pair could not be stored: {reason}"));
        }
    }
}

/// Finishes the delivery of the new certificates for which that touches nothing outside the state directory,
/// so that their keys get their `group` and `status` calls them ok. The others wait for a pass.
async fn settle(plan: &Plan, invocation: &Invocation) -> Result<(), Failure> {
    let new = plan.outcomes.iter().flatten().filter(|imported| imported.is_new && !reaches_out(&plan.config, imported));
    let names: Vec<_> = new.map(|imported| imported.name.clone()).collect();
    if !names.is_empty() {
        // What it finds, such as an expired certificate, is no failure of the import.
        invocation.ask(Request::Deliver { names }).await?;
    }
    Ok(())
}

fn reaches_out(config: &Config, imported: &Imported) -> bool {
    let declared = config.certificates.get(&imported.name);
    declared.is_some_and(|it| !it.outputs.is_empty())
}

async fn link_all(tree: &Tree, plan: &Plan, invocation: &Invocation) -> Result<Vec<String>, Failure> {
    let owned = |(entry, imported): (&Entry, &Imported)| {
        let owner = format!("certificate.{}", imported.name);
        link::created_paths(entry).into_iter().map(move |path| (path, owner.clone()))
    };
    let paths: Vec<_> = imported(tree, plan).flat_map(owned).collect();
    if !paths.is_empty() {
        saving::register(paths, Vec::new(), invocation).await?;
    }
    let (mut problems, mut untouched) = (Vec::new(), Vec::new());
    for (entry, imported) in imported(tree, plan) {
        if let Err(reason) = link::link(entry, &folder(&plan.config, imported)) {
            problems.push(format!("{}: not linked: {reason}", entry.label));
            untouched.extend(link::created_paths(entry).into_iter().filter(|_| link::linked_to(entry).is_none()));
        }
    }
    if !untouched.is_empty() {
        saving::register(Vec::new(), untouched, invocation).await?;
    }
    Ok(problems)
}

/// Goes by the links alone, so it is a way back even when the config is broken or gone.
async fn undo(
    tree: &Tree,
    dry_run: bool,
    invocation: &Invocation,
    report: &mut Report,
) -> Result<Vec<String>, Failure> {
    let (mut problems, mut released, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for entry in &tree.entries {
        let (label, ours) = (&entry.label, link::linked_to(entry));
        let done = match if dry_run { Ok(None) } else { link::undo(entry) } {
            Ok(Some(Undone::Restored)) => "its own files are back in place",
            Ok(Some(Undone::HandedBack)) => {
                "the old client manages this certificate again, with the pair that certkeeper renewed"
            }
            Ok(None) if ours.is_some() => "its paths would be given back",
            Ok(None) => {
                released.extend(link::created_paths(entry));
                continue;
            }
            Err(reason) => {
                problems.push(format!("{label}: still linked: {reason}"));
                continue;
            }
        };
        report.line(0, format!("{label}: {done}"));
        released.extend(link::created_paths(entry));
        names.push(
            ours.and_then(|ours| Some(ours.file_name()?.to_string_lossy().into_owned())).unwrap_or(label.clone()),
        );
    }
    if names.is_empty() && problems.is_empty() {
        report.line(0, format!("Nothing in {} is linked to certkeeper.", tree.folder.display()));
    }
    if dry_run {
        return Ok(problems);
    }
    if !names.is_empty() {
        report.after_undo(tree.client, &names);
    }
    let has_state = invocation.load().is_ok_and(|config| StateDir::new(&config.state_dir).exists());
    if has_state && let Err(failure) = saving::register(Vec::new(), released, invocation).await {
        problems.push(format!("`certkeeper files` may still list the links: {}", failure.message));
    }
    Ok(problems)
}

fn imported<'a>(tree: &'a Tree, plan: &'a Plan) -> impl Iterator<Item = (&'a Entry, &'a Imported)> {
    tree.entries.iter().zip(&plan.outcomes).filter_map(|(entry, outcome)| Some((entry, outcome.as_ref().ok()?)))
}

fn folder(config: &Config, imported: &Imported) -> PathBuf {
    StateDir::new(&config.state_dir).folder(&imported.name).path().into()
}
