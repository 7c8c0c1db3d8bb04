//! `certkeeper sites`.

use serde_json::json;

use super::output;
use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::model::text;
use crate::os;
use crate::web_server::{self, ListedSite};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    // It works before there is a config.
    let config = invocation.loaded().ok();
    let (sites, problems) = web_server::list_sites(config.as_deref());

    if args.json {
        let errors: Vec<_> = problems.iter().map(ToString::to_string).collect();
        output::print_json(&json!({ "sites": sites, "errors": errors }))?;
    } else if sites.is_empty() && problems.is_empty() {
        output::print_lines(["No site of nginx or Apache was found."]);
    } else {
        output::print_lines(
            sites
                .iter()
                .flat_map(describe)
                .map(|line| text::escaped(&line)),
        );
    }

    for problem in &problems {
        output::error(problem);
    }
    Ok(Exit::success_if(problems.is_empty()))
}

fn describe(site: &ListedSite) -> Vec<String> {
    let names = if site.names.is_empty() {
        "(no name)".into()
    } else {
        site.names.join(" ")
    };
    let file = text::path(&site.file);
    let addresses = site.addresses.join(" ");

    let mut lines = vec![
        names,
        format!("  {file}:{} ({}), on {addresses}", site.line, site.server),
        format!("  certificate: {}", describe_certificate(site)),
    ];
    if let Some(command) = &site.add {
        lines.push(format!("  for HTTPS, run: {command}"));
    }
    lines.extend(site.notes.iter().map(|note| format!("  note: {note}")));
    lines
}

fn describe_certificate(site: &ListedSite) -> String {
    let Some(file) = &site.certificate_file else {
        return "none".into();
    };
    let which = match &site.certificate {
        Some(name) => format!("{name} (certkeeper)"),
        None => text::path(file),
    };

    match site.not_after {
        Some(end) => format!("{which}, expiry {end} ({})", text::relative(end, os::now())),
        None => format!("{which}, which cannot be read"),
    }
}
