//! `sites`.

use super::invocation::Invocation;
use super::output::printable;
use super::{CliError, Exit, output};
use crate::model::text;
use crate::web_server;
use crate::web_server::ListedSite;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// It works before there is a config.
pub(super) fn run(args: &Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let (sites, problems) = web_server::list_sites(invocation.loaded().ok().as_deref());
    match args.json {
        true => output::print_json(&serde_json::json!({ "sites": sites, "errors": problems }))?,
        false if sites.is_empty() && problems.is_empty() => {
            output::print_lines(["No site of nginx or Apache was found."])
        }
        false => output::print_lines(sites.iter().flat_map(describe).map(|line| printable(&line))),
    }
    problems.iter().for_each(|problem| output::error(problem));
    Ok(if problems.is_empty() {
        Exit::Success
    } else {
        Exit::Problem
    })
}

fn describe(site: &ListedSite) -> Vec<String> {
    let names = if site.names.is_empty() {
        "(no name)".into()
    } else {
        site.names.join(" ")
    };
    let certificate = site
        .certificate_file
        .as_ref()
        .map_or("none".into(), |file| {
            let whose = site
                .certificate
                .as_ref()
                .map_or(text::path(file), |name| format!("{name} (certkeeper)"));
            match site.not_after {
                Some(end) => format!(
                    "{whose}, expiry {end} ({})",
                    text::relative(end, crate::os::now())
                ),
                None => format!("{whose}, which cannot be read"),
            }
        });
    let lines = [
        names,
        format!(
            "  {}:{} ({}), on {}",
            text::path(&site.file),
            site.line,
            site.server,
            site.addresses.join(" ")
        ),
        format!("  certificate: {certificate}"),
    ];
    lines
        .into_iter()
        .chain(
            site.add
                .iter()
                .map(|add| format!("  for HTTPS, run: {add}")),
        )
        .collect()
}
