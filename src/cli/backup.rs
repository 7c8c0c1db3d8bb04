//! `certkeeper backup` and `restore`. The archive is the caller's file, so this process reads and writes it.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::invocation::{Turn, explain};
use super::{CliError, Exit, Invocation, output};
use crate::command::{Asked, Connection, Request};
use crate::model::text::count;
use crate::os::privileges;
use crate::store::db::Export;
use crate::store::files::archive::Archive;
use crate::store::files::{StateDir, archive};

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

pub async fn backup(args: BackupArgs, invocation: &Invocation) -> Result<Exit, CliError> {
    let file: &Path = &args.file;
    let state = invocation.state().await?;
    if !state.exists() {
        invocation.loaded()?;
        return Err(format!("there is no state in {} to back up", state.path().display()).into());
    }
    if args.export_store {
        let export = export(&state, invocation).await?;
        invocation.release_state();
        let written = std::io::stdout()
            .write_all(&export)
            .and_then(|()| std::io::stdout().flush());
        return written
            .map(|()| Exit::Success)
            .map_err(|error| format!("cannot pass the store on: {error}").into());
    }
    check_target(file, args.force)?;
    let export = export_in_helper(invocation)?;
    let entries = archive::write_encoded(&state, export, file, || true)?;
    output::print_lines([format!(
        "wrote {} to {}; it holds private keys",
        count(entries, "file"),
        file.display()
    )]);
    Ok(Exit::Success)
}

fn check_target(file: &Path, force: bool) -> Result<(), CliError> {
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
fn export_in_helper(invocation: &Invocation) -> Result<Vec<u8>, CliError> {
    let mut command = Command::new("/proc/self/exe");
    command.args([
        "backup",
        "-",
        "--export-store",
        "--log-format=json",
        "--log-level=error",
        "--config",
    ]);
    let ended = command.arg(&invocation.config).process_group(0).output();
    let ended =
        ended.map_err(|error| format!("cannot start a process to read the store: {error}"))?;
    if ended.status.success() {
        serde_json::from_slice::<IgnoredAny>(&ended.stdout)
            .map_err(|error| format!("cannot read the store: {error}"))?;
        return Ok(ended.stdout);
    }
    let lines =
        serde_json::Deserializer::from_slice(&ended.stderr).into_iter::<serde_json::Value>();
    let message = lines
        .map_while(Result::ok)
        .last()
        .and_then(|line| Some(line["message"].as_str()?.to_owned()));
    Err(CliError {
        exit: if ended.status.code() == Some(Exit::Misuse as i32) {
            Exit::Misuse
        } else {
            Exit::Problem
        },
        message: message.unwrap_or_else(|| {
            format!(
                "the process that reads the store ended with {}",
                ended.status
            )
        }),
    })
}

/// The store as JSON. It is read a page at a time, so that a daemon never holds a copy of it. A page that is later
/// than another does no harm: each record stands alone, and the files win over all of them.
async fn export(state: &StateDir, invocation: &Invocation) -> Result<Vec<u8>, CliError> {
    let (mut json, deadline) = (Pages::default(), Instant::now() + TURN_LIMIT);
    let ask = async |owner: &mut Connection, request| {
        let asked = Asked {
            request,
            at: crate::os::now(),
            again: false,
        };
        owner
            .ask(&asked, drop)
            .await
            .map_err(|unanswered| explain(unanswered, state))
    };
    let mut is_paged = true;
    loop {
        match invocation.turn(state, deadline, false).await? {
            Turn::Ours(lock) => {
                let opened = invocation.open(&lock).await?;
                while json.add(opened.cx.store.export_page(&json.last_key).await?) {}
                return Ok(json.finish());
            }
            Turn::Other(mut owner) if is_paged => {
                let page = ask(
                    &mut owner,
                    Request::ExportPage {
                        after: json.last_key.clone(),
                    },
                )
                .await?
                .export;
                match page.map(|page| json.add(page)) {
                    Some(true) => {}
                    Some(false) => return Ok(json.finish()),
                    // A daemon of an earlier release knows no pages.
                    None => (json, is_paged) = (Pages::default(), false),
                }
            }
            Turn::Other(mut owner) => {
                let mut outcome = ask(&mut owner, Request::Export).await?;
                json.add(
                    outcome
                        .export
                        .take()
                        .ok_or_else(|| CliError::of(&outcome))?,
                );
                return Ok(json.finish());
            }
        }
    }
}

/// One JSON object, made of an export's pages.
#[derive(Default)]
struct Pages {
    members: String,
    last_key: String,
}

impl Pages {
    /// Says whether there may be more.
    fn add(&mut self, page: Export) -> bool {
        let has_any = !page.is_empty();
        for (key, value) in page {
            let comma = if self.members.is_empty() { "" } else { "," };
            self.members += &format!("{comma}{}:{value}", serde_json::Value::from(key.as_str()));
            self.last_key = key;
        }
        has_any
    }

    fn finish(mut self) -> Vec<u8> {
        self.members.insert(0, '{');
        self.members.push('}');
        self.members.into_bytes()
    }
}

pub async fn restore(args: RestoreArgs, invocation: &Invocation) -> Result<Exit, CliError> {
    let state = StateDir::new(&invocation.loaded()?.state_dir);
    let place = state.path().display();
    let backup = Archive::open(&args.file)?;
    // From here on, a link that the state's owner has put there leads nowhere that the owner could not go.
    privileges::foreign_owner(state.path())
        .map(privileges::Foreign::assume)
        .transpose()?;
    state.format()?;
    backup.check()?;
    let refuse_if_in_use = || match !args.force && archive::is_in_use(&state)? {
        true => Err(CliError::from(format!(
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
        if Connection::open(&state)
            .await
            .is_ok_and(|owner| owner.is_daemon() || owner.is_from_hook())
            || Instant::now() > deadline
        {
            return Err(format!("a daemon or another command owns {place}, and nothing was changed; stop it, restore, and start it again").into());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    refuse_if_in_use()?;
    let replaced = backup.restore(&state).await?.into_iter().map(|folder| {
        format!(
            "the old files are kept in {}; delete that folder when you no longer need it",
            folder.display()
        )
    });
    let next =
        "`certkeeper renew`, or the daemon, now writes the outputs that this host lacks".to_owned();
    output::print_lines(
        [format!("restored {place} from {}", args.file.display())]
            .into_iter()
            .chain(replaced)
            .chain([next]),
    );
    Ok(Exit::Success)
}
