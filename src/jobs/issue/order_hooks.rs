//! `before_order` and `after_order`. Each command runs once for a batch: the orders that share it and are queued or
//! running together. The scheduler ends a batch by running its owed command.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Duration;

use crate::config::Certificate;
use crate::jobs::Context;
use crate::model::{CertificateName, Command, Fingerprint, Identifier, Problem, Program, Revision};
use crate::os::sync::{KeyedMutex, locked};

/// For a command that is still owed after a crash, when its `hook_timeout` is not known.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// certbot cuts its lists of names at the same length.
const NAMES_LIMIT: usize = 16_000;

#[derive(Default)]
pub struct Batches {
    /// Held while a `before_order` runs.
    opening: KeyedMutex<Fingerprint>,
    /// Held while a closing command is entered as owed, and while it runs.
    closing: KeyedMutex<Fingerprint>,
    /// How each `before_order` of an open batch ended.
    results: Mutex<HashMap<Fingerprint, Result<(), Problem>>>,
    /// By closing command.
    open: Mutex<HashMap<Fingerprint, Batch>>,
}

#[derive(Default)]
struct Batch {
    /// The `before_order` commands that must run again once it has ended.
    opened_by: HashSet<Fingerprint>,
    /// Each certificate's names, and its revision counter when it joined. Dry runs are left out.
    orders: BTreeMap<CertificateName, (Vec<Identifier>, Revision)>,
    timeout: Option<Duration>,
}

/// The commands that this certificate's order leaves owed. Without an `after_order`, each `before_order` has one that
/// does nothing, so that its batch ends in the same way.
pub fn closing_commands(certificate: &Certificate) -> Vec<Command> {
    let challenge = &certificate.challenge;
    if !challenge.after_order.is_empty() {
        return challenge.after_order.clone();
    }
    let marker = |before: &Command| Program::Shell(format!(": {}", before.fingerprint()));
    challenge
        .before_order
        .iter()
        .map(|before| Command {
            program: marker(before),
            directory: "/".into(),
        })
        .collect()
}

/// Enters `after_order` as owed, then runs each `before_order` that has not run for this batch.
pub async fn open(
    cx: &Context,
    certificate: &Certificate,
    is_dry_run: bool,
) -> Result<(), Problem> {
    for closing in closing_commands(certificate) {
        join(cx, certificate, &closing, is_dry_run).await?;
    }
    for before in &certificate.challenge.before_order {
        let key = before.fingerprint();
        let _turn = cx.batches.opening.lock(key).await;
        let earlier = locked(&cx.batches.results).get(&key).cloned();
        let result = match earlier {
            Some(result) => result,
            None => {
                let result = cx.effects.run(before, certificate.hook_timeout).await;
                result.inspect(|()| tracing::info!("ran `before_order` ({before})"))
            }
        };
        locked(&cx.batches.results).insert(key, result.clone());
        result.map_err(|error| format!("`before_order` failed: {error}"))?;
    }
    Ok(())
}

async fn join(
    cx: &Context,
    certificate: &Certificate,
    closing: &Command,
    is_dry_run: bool,
) -> Result<(), Problem> {
    let key = closing.fingerprint();
    let _turn = cx.batches.closing.lock(key).await;
    if !cx
        .store
        .pending_commands()
        .iter()
        .any(|owed| owed.program == closing.program)
    {
        cx.store.owe_command(closing).await?;
    }
    let counter = cx.store.record(&certificate.name).counter;
    let mut open = locked(&cx.batches.open);
    let batch = open.entry(key).or_default();
    batch.opened_by.extend(
        certificate
            .challenge
            .before_order
            .iter()
            .map(Command::fingerprint),
    );
    batch.timeout = batch.timeout.max(Some(certificate.hook_timeout));
    if !is_dry_run {
        batch
            .orders
            .entry(certificate.name.clone())
            .or_insert_with(|| (certificate.request.names.clone(), counter));
    }
    Ok(())
}

/// Runs a command that is owed, and ends its batch. If it fails, it stays owed.
pub async fn close(cx: &Context, command: &Command) -> Result<(), Problem> {
    let key = command.fingerprint();
    let _turn = cx.batches.closing.lock(key).await;
    let batch = locked(&cx.batches.open).remove(&key).unwrap_or_default();
    locked(&cx.batches.results).retain(|before, _| !batch.opened_by.contains(before));

    let names_of = |renewed: bool| {
        let orders = batch.orders.iter();
        let orders = orders
            .filter(|(name, (_, counter))| (cx.store.record(name).counter > *counter) == renewed);
        name_list(orders.flat_map(|(_, (names, _))| names))
    };
    let env = [
        ("RENEWED_DOMAINS".into(), names_of(true)),
        ("FAILED_DOMAINS".into(), names_of(false)),
    ];
    cx.effects
        .run_with(command, &env, batch.timeout.unwrap_or(DEFAULT_TIMEOUT))
        .await?;
    // If this is not stored, the next start runs it once more, which is harmless.
    let _ = cx.store.command_ran(command).await;
    Ok(())
}

/// Separated by spaces.
fn name_list<'a>(names: impl Iterator<Item = &'a Identifier>) -> OsString {
    let mut length = 0;
    let fitting = names.map(ToString::to_string).take_while(|name| {
        length += name.len() + 1;
        length <= NAMES_LIMIT
    });
    fitting.collect::<Vec<_>>().join(" ").into()
}
