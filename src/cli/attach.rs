//! `attach` and `detach`.

use super::invocation::Invocation;
use super::output::printable;
use super::{CliError, Exit, output};
use crate::command::Request;
use crate::config::Config;
use crate::jobs::deliver::sites::StandIn;
use crate::model::text::some_of;
use crate::model::{CertificateName, text};
use crate::web_server;
use crate::web_server::{Options, Report};

#[derive(clap::Args)]
pub(super) struct AttachArgs {
    /// The certificates; without any, all that have `web_server`
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Also send the rest of port 80 to HTTPS
    #[arg(long)]
    redirect: bool,
    /// Print the edits as a unified diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct DetachArgs {
    /// The certificates; without any, all edits are taken back
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Print the edits as a unified diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn attach(args: AttachArgs, invocation: &Invocation) -> Result<Exit, CliError> {
    let config = invocation.loaded()?;
    let (names, options) = (
        select(&config, args.names)?,
        Options {
            redirect: args.redirect,
            ..Options::default()
        },
    );
    let trial = web_server::attach(
        &config,
        &names,
        Options {
            dry_run: true,
            ..options
        },
    )
    .await;
    if args.dry_run || !trial.problems.is_empty() {
        return Ok(print_trial(&trial));
    }
    let report = attach_prepared(&config, &names, options, invocation).await?;
    let exit = print(&report);
    if exit != Exit::Success {
        return Ok(exit);
    }
    // So that `status` says at once that the sites use them.
    let outcome = invocation.ask(Request::Deliver { names }).await?;
    if report.edited.is_empty() && report.deferred.is_empty() {
        output::print_lines(["Already attached; nothing was changed."]);
    }
    let unissued: Vec<_> = outcome
        .report
        .iter()
        .flat_map(|it| &it.certificates)
        .filter(|it| it.serial.is_none())
        .collect();
    if !unissued.is_empty() {
        let names = some_of(unissued.iter().map(|health| &health.name), 5);
        output::print_lines([format!(
            "Not issued yet: {names}. Unless the daemon is running, run: certkeeper renew"
        )]);
    }
    Ok(exit)
}

/// Has the state's owner write the files that the edits name, and then edits.
pub(super) async fn attach_prepared(
    config: &Config,
    names: &[CertificateName],
    options: Options,
    invocation: &Invocation,
) -> Result<Report, CliError> {
    let chosen = names
        .iter()
        .filter_map(|name| config.certificates.get(name))
        .filter(|_| !options.route_only);
    let is_issued = |name| {
        crate::store::files::StateDir::new(&config.state_dir)
            .folder(name)
            .revisions()
            .is_ok_and(|all| {
                all.iter()
                    .any(|it| *it != crate::model::Revision::PLACEHOLDER)
            })
    };
    let stand_ins = chosen
        .clone()
        .filter(|it| !is_issued(&it.name) && !it.challenge_only)
        .filter_map(|certificate| {
            let (key_pem, chain_pem) = web_server::served_pair(certificate, &config.state_dir)?;
            Some(StandIn {
                name: certificate.name.clone(),
                key_pem,
                chain_pem,
            })
        });
    let request = Request::PrepareSites {
        stand_ins: stand_ins.collect(),
        names: chosen.map(|it| it.name.clone()).collect(),
    };
    let prepared = invocation.ask(request).await?;
    if prepared.misuse {
        return Err(CliError::of(&prepared));
    }
    prepared
        .problems
        .iter()
        .for_each(|problem| output::warning(problem));
    Ok(web_server::attach(config, names, options).await)
}

pub(super) async fn detach(args: DetachArgs, invocation: &Invocation) -> Result<Exit, CliError> {
    let config = invocation.loaded()?;
    let report = web_server::detach(&config, &args.names, args.dry_run).await;
    let unknown = args
        .names
        .iter()
        .find(|name| !config.certificates.contains_key(*name));
    if let Some(name) = unknown.filter(|_| report.edited.is_empty() && report.problems.is_empty()) {
        return Err(CliError::misuse(format!(
            "no certificate is named {name}, and no edit is; `certkeeper files` lists the edits"
        )));
    }
    if args.dry_run {
        return Ok(print_trial(&report));
    }
    let exit = print(&report);
    let chosen = config
        .certificates
        .values()
        .filter(|it| args.names.is_empty() || args.names.contains(&it.name));
    let declared: Vec<_> = chosen
        .filter(|it| it.web_server.is_some())
        .map(|it| &it.name)
        .collect();
    match exit {
        Exit::Success if report.edited.is_empty() => {
            output::print_lines(["Nothing is attached; nothing was changed."])
        }
        Exit::Success if !declared.is_empty() => output::print_lines([format!(
            "Still declared with `web_server`, and so unhealthy: {}. Take that key, or the certificate, out of the config.",
            some_of(declared, 5)
        )]),
        _ => {}
    }
    Ok(exit)
}

pub(super) fn print(report: &Report) -> Exit {
    let recovered = report
        .recovered
        .iter()
        .map(|server| format!("Took back an interrupted edit of the config of {server}."));
    let edited = report
        .edited
        .iter()
        .map(|path| format!("Edited {}", text::path(path)));
    let stopped = report
        .stopped
        .iter()
        .map(|server| format!("{server} is not running, so it was not reloaded."));
    let deferred = report.deferred.iter().map(|name| {
        format!("{name} gets its TLS lines once it is issued. Run: certkeeper renew {name} && certkeeper attach {name}")
    });
    output::print_lines(recovered.chain(edited).chain(stopped).chain(deferred));
    report
        .problems
        .iter()
        .for_each(|problem| output::error(problem));
    if report.problems.is_empty() {
        Exit::Success
    } else {
        Exit::Problem
    }
}

fn print_trial(report: &Report) -> Exit {
    if !report.problems.is_empty() {
        report
            .problems
            .iter()
            .for_each(|problem| output::error(problem));
        output::print_lines(["Nothing was changed."]);
        return Exit::Problem;
    }
    // `patch` needs the tabs and carriage returns as they are.
    let shown = |line: &str| {
        line.split_inclusive(['\t', '\r'])
            .map(escape_all_but_last)
            .collect::<String>()
    };
    output::print_lines(report.diff.split_terminator('\n').map(shown));
    Exit::Success
}

fn escape_all_but_last(piece: &str) -> String {
    let text = piece.trim_end_matches(['\t', '\r']);
    printable(text) + &piece[text.len()..]
}

fn select(config: &Config, names: Vec<CertificateName>) -> Result<Vec<CertificateName>, CliError> {
    let add_key = "add `web_server = \"nginx\"` or `\"apache\"`";
    for name in &names {
        let Some(certificate) = config.certificates.get(name) else {
            return Err(CliError::misuse(format!(
                "no certificate is named {name}; `certkeeper check` lists config errors"
            )));
        };
        if certificate.web_server.is_none() {
            return Err(CliError::misuse(format!(
                "{name} has no `web_server`; {add_key} in {}",
                text::path(&certificate.file)
            )));
        }
    }
    let all: Vec<_> = config
        .certificates
        .values()
        .filter(|it| it.web_server.is_some())
        .map(|it| it.name.clone())
        .collect();
    match names.is_empty() {
        true if all.is_empty() => Err(CliError::misuse(format!(
            "no certificate has `web_server`; {add_key} to one"
        ))),
        true => Ok(all),
        false => Ok(names),
    }
}
