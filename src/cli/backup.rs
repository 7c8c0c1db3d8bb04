//! `certkeeper backup` and `restore`. The archive is the caller's file, so this process reads and writes it.

use std::io::BufWriter;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tokio::time::Instant;

use super::invocation::{Turn, explain};
use super::{Exit, Failure, Invocation, output};
use crate::control::{Asked, Connection, Request, privileges};
use crate::model::text::count;
use crate::state::StateDir;
use crate::state::archive::{self, Archive};
use crate::store::Export;

const TURN_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct BackupArgs {
    file: PathBuf,
    /// Replace the file even if it is not an earlier backup
    #[arg(long)]
    force: bool,
    /// The helper process's side: print the store's contents
    #[arg(long, hide = true)]
    export_store: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    file: PathBuf,
    /// Replace the certificates and accounts that are there; the old ones are kept in a folder
    #[arg(long)]
    force: bool,
}

pub async fn backup(args: BackupArgs, invocation: &Invocation) -> Result<Exit, Failure> {
    let file: &Path = &args.file;
    let state = invocation.state().await?;
    if !state.exists() {
        invocation.loaded()?;
        return Err(format!("there is no state in {} to back up", state.path().display()).into());
    }
    if args.export_store {
        let export = export(&state, invocation).await?;
        invocation.release_state();
        let written = serde_json::to_writer(BufWriter::new(std::io::stdout().lock()), &export);
        return written.map(|()| Exit::Success).map_err(|error| format!("cannot pass the store on: {error}").into());
    }
    check_target(file, args.force)?;
    let export = export_in_helper(invocation)?;
    let entries = archive::write(&state, &export, file, || true)?;
    output::print_lines([format!("wrote {} to {}; it holds private keys", count(entries, "file"), file.display())]);
    Ok(Exit::Success)
}

fn check_target(file: &Path, force: bool) -> Result<(), Failure> {
    let shown = file.display();
    match file.symlink_metadata() {
        Ok(found) if !found.is_file() => {
            Err(format!("{shown} is not a regular file, so it is not replaced; name a new file").into())
        }
        Ok(found) if !force && found.len() > 0 && !Archive::open(file)?.is_a_backup() => Err(format!(
            "{shown} exists and is not a certkeeper backup, so it is not replaced; name a new file, or add --force"
        )
        .into()),
        _ => Ok(()),
    }
}

/// Without a daemon, reading the store takes the state's lock. A helper in a process group of its own holds it, so
/// that suspending the backup never suspends the lock's holder.
fn export_in_helper(invocation: &Invocation) -> Result<Export, Failure> {
    let mut command = Command::new("/proc/self/exe");
    command.args(["backup", "-", "--export-store", "--log-format=json", "--log-level=error", "--config"]);
    let ended = command.arg(&invocation.config).process_group(0).output();
    let ended = ended.map_err(|error| format!("cannot start a process to read the store: {error}"))?;
    if ended.status.success() {
        return serde_json::from_slice(&ended.stdout).map_err(|error| format!("cannot read the store: {error}").into());
    }
    let lines = serde_json::Deserializer::from_slice(&ended.stderr).into_iter::<serde_json::Value>();
    let message = lines.map_while(Result::ok).last().and_then(|line| Some(line["message"].as_str()?.to_owned()));
    Err(Failure {
        exit: if ended.status.code() == Some(Exit::Misuse as i32) { Exit::Misuse } else { Exit::Problem },
        message: message.unwrap_or_else(|| format!("the process that reads the store ended with {}", ended.status)),
    })
}

async fn export(state: &StateDir, invocation: &Invocation) -> Result<Export, Failure> {
    match invocation.turn(state, Instant::now() + TURN_LIMIT, false).await? {
        Turn::Ours(lock) => {
            let opened = invocation.open(&lock).await?;
            Ok(opened.cx.store.export().await?)
        }
        Turn::Other(mut owner) => {
            let asked = Asked { request: Request::Export, at: crate::host::now(), again: false };
            let mut outcome = owner.ask(&asked, drop).await.map_err(|unanswered| explain(unanswered, state))?;
            outcome.export.take().ok_or_else(|| Failure::of(&outcome))
        }
    }
}

pub async fn restore(args: RestoreArgs, invocation: &Invocation) -> Result<Exit, Failure> {
    let state = StateDir::new(&invocation.loaded()?.state_dir);
    let place = state.path().display();
    let backup = Archive::open(&args.file)?;
    // From here on, a link that the state's owner has put there leads nowhere that the owner could not go.
    privileges::foreign_owner(state.path()).map(privileges::Foreign::assume).transpose()?;
    state.format()?;
    backup.check()?;
    let refuse_if_in_use = || match !args.force && archive::is_in_use(&state)? {
        true => Err(Failure::from(format!(
            "{place} already holds certificates or accounts, and nothing was changed; `restore --force` replaces them"
        ))),
        false => Ok(()),
    };
    refuse_if_in_use()?;

    let deadline = Instant::now() + TURN_LIMIT;
    let _lock = loop {
        if let Some(lock) = state.try_lock()? {
            break lock;
        }
        if Connection::open(&state).await.is_ok_and(|owner| owner.is_daemon() || owner.is_from_hook())
            || Instant::now() > deadline
        {
            return Err(format!(
                "a daemon or another command owns {place}, and nothing was changed; stop it, restore, and start it again"
            )
            .into());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    refuse_if_in_use()?;
    let replaced = backup.restore(&state).await?.into_iter().map(|folder| {
        format!("the old files are kept in {}; delete that folder when you no longer need it", folder.display())
    });
    let next = "`certkeeper renew`, or the daemon, now writes the outputs that this host lacks".to_owned();
    output::print_lines(
        [format!("restored {place} from {}", args.file.display())].into_iter().chain(replaced).chain([next]),
    );
    Ok(Exit::Success)
}
