//! `certkeeper files`.

use super::output;
use crate::command::{CommandError, Exit, Files, Listing, OwnedFile, Request, printable};
use crate::config::Config;
use crate::daemon::owner::Invocation;
use crate::model::CertificateName;
use crate::web_server;

/// One long name must not push every path off the screen.
const OWNER_WIDTH_LIMIT: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only the files of these certificates
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Forget the leftovers of these certificates, after you have deleted them by hand
    #[arg(long, requires = "names", conflicts_with = "json")]
    forget: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    if args.forget {
        let request = Request::ForgetLeftovers { names: args.names };
        return Ok(output::show(&invocation.ask(request).await?));
    }

    let mut files = owned_files(&args.names, invocation).await?;
    if let Ok(config) = invocation.loaded() {
        files.files.extend(edited_files(&args.names, &config));
    }

    if args.json {
        output::print_json(&files)?;
    } else {
        output::print_lines(lines(&files).iter().map(printable));
    }
    Ok(Exit::Success)
}

async fn owned_files(
    names: &[CertificateName],
    invocation: &Invocation,
) -> Result<Files, CommandError> {
    // Opening a state that is not there would create the very files to be listed.
    if !invocation.state().await?.path().exists() {
        // With a bad config, the state was probably looked for in the wrong place.
        invocation.loaded()?;
        return Ok(Files::default());
    }

    let names = names.to_vec();
    let mut outcome = invocation.ask(Request::Files { names }).await?;
    match outcome.listing.take() {
        Some(Listing::Files(files)) => Ok(files),
        _ => Err(CommandError::of(&outcome)),
    }
}

/// The web servers' files that `attach` has edited.
fn edited_files(names: &[CertificateName], config: &Config) -> Vec<OwnedFile> {
    web_server::edited_files(config)
        .into_iter()
        .filter(|(_, name)| names.is_empty() || names.contains(name))
        .map(|(path, name)| OwnedFile {
            path: path.to_string_lossy().into(),
            owner: format!("edit for {name}"),
        })
        .collect()
}

fn lines(Files { files, leftovers }: &Files) -> Vec<String> {
    let longest = files.iter().map(|file| file.owner.len()).max();
    let width = longest.unwrap_or_default().min(OWNER_WIDTH_LIMIT);

    let mut lines = Vec::new();
    for OwnedFile { path, owner } in files {
        lines.push(format!("{owner:width$}  {path}"));
    }
    for leftover in leftovers {
        lines.push(format!(
            "leftover of {}: {}; {}",
            leftover.owner, leftover.error, leftover.fix
        ));
    }
    lines
}
