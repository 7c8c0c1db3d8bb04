//! `certkeeper backup` and `restore`. The archive is the caller's file, so this process reads and writes it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use super::invocation::{Turn, explain};
use super::{Exit, Failure, Invocation, output};
use crate::control::{Asked, Connection, Request, privileges};
use crate::model::text::count;
use crate::state::{StateDir, archive};

const TURN_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct BackupArgs {
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    file: PathBuf,
    /// Replace the certificates and accounts that are there; they are kept in a folder beside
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
    if file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("{} is not a regular file, so it is not replaced; name a new file", file.display()).into());
    }
    let entries = match invocation.turn(&state, Instant::now() + TURN_LIMIT, false).await? {
        Turn::Ours(lock) => {
            archive::write(&state, &invocation.open(&lock).await?.cx.store.export().await?, file, || true)?
        }
        Turn::Other(mut owner) => {
            let asked = Asked { request: Request::Export, at: crate::host::now(), again: false };
            let mut outcome = owner.ask(&asked, drop).await.map_err(|unanswered| explain(unanswered, &state))?;
            let export = outcome.export.take().ok_or_else(|| Failure::of(&outcome))?;
            archive::write(&state, &export, file, || owner.end_standstill())?
        }
    };
    output::print_lines([format!("wrote {} to {}; it holds private keys", count(entries, "file"), file.display())]);
    Ok(Exit::Success)
}

pub async fn restore(args: RestoreArgs, invocation: &Invocation) -> Result<Exit, Failure> {
    let state = StateDir::new(&invocation.loaded()?.state_dir);
    let place = state.path().display();
    state.format()?;
    archive::check(&args.file)?;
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
    let owner = privileges::foreign_owner(state.path());
    let restored = archive::restore(&state, &args.file).await;
    owner.map(|owner| owner.hand_over(state.path())).transpose()?;
    let replaced = restored?
        .map(|folder| format!("what it held is kept in {}; delete that when it is no longer needed", folder.display()));
    let next = "`certkeeper renew`, or the daemon, now writes the outputs that this host lacks".to_owned();
    output::print_lines(
        [format!("restored {place} from {}", args.file.display())].into_iter().chain(replaced).chain([next]),
    );
    Ok(Exit::Success)
}
