//! `before_order` and `after_order`. Each command runs once for a batch: the orders that share it,
//! and are queued or running together. The scheduler ends a batch by running its pending command.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Duration;

use crate::config::Certificate;
use crate::jobs::Context;
use crate::model::{
    BatchEnd, CertificateName, Command, Fingerprint, Identifier, Problem, Revision,
};
use crate::os::sync::{KeyedMutex, locked};

/// For a command that is still pending after a crash, when its `hook_timeout` is not known.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// certbot cuts its lists of names at the same length.
const NAMES_LIMIT: usize = 16_000;

/// The open batches. All keys are fingerprints of commands.
#[derive(Default)]
pub struct Batches {
    /// Held while a `before_order` runs.
    opening: KeyedMutex<Fingerprint>,
    /// Held while a closing command is entered as pending, and while it runs.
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
    /// Dry runs are left out.
    orders: BTreeMap<CertificateName, BatchedOrder>,
    timeout: Option<Duration>,
}

struct BatchedOrder {
    names: Vec<Identifier>,
    /// The revision counter when the order joined.
    counter: Revision,
}

/// The commands that this certificate's order leaves pending. Without an `after_order`, each
/// `before_order` has a silent end, so that its batch ends in the same way.
pub fn closing_commands(certificate: &Certificate) -> Vec<Command> {
    let challenge = &certificate.challenge;
    if !challenge.after_order.is_empty() {
        return challenge.after_order.clone();
    }

    let silent_end = |before: &Command| BatchEnd::Silent {
        before_order: before.fingerprint(),
    };
    challenge
        .before_order
        .iter()
        .map(silent_end)
        .map(Command::from)
        .collect()
}

/// Enters `after_order` as pending, then runs each `before_order` that has not run for this batch.
/// It comes before an order is placed, or is responded to after a restart.
pub async fn open(
    cx: &Context,
    certificate: &Certificate,
    is_dry_run: bool,
) -> Result<(), Problem> {
    for closing in closing_commands(certificate) {
        join(cx, certificate, &closing, is_dry_run).await?;
    }

    for before in &certificate.challenge.before_order {
        let result = run_once(cx, before, certificate.hook_timeout).await;
        result.map_err(|problem| problem.context("`before_order` failed"))?;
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
    let pending = cx.store.pending_commands();
    if !pending
        .iter()
        .any(|command| command.program == closing.program)
    {
        cx.store.add_pending_command(closing).await?;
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
            .or_insert_with(|| BatchedOrder {
                names: certificate.request.names.clone(),
                counter,
            });
    }
    Ok(())
}

async fn run_once(cx: &Context, before: &Command, timeout: Duration) -> Result<(), Problem> {
    let key = before.fingerprint();
    let _turn = cx.batches.opening.lock(key).await;
    if let Some(earlier) = locked(&cx.batches.results).get(&key) {
        return earlier.clone();
    }

    let result = cx.effects.run(before, &[], timeout).await;
    if result.is_ok() {
        tracing::info!("ran `before_order` ({before})");
    }
    locked(&cx.batches.results).insert(key, result.clone());
    result
}

/// Runs a pending command, and ends its batch. If the command fails, it stays pending.
pub async fn close(cx: &Context, command: &Command) -> Result<(), Problem> {
    let key = command.fingerprint();
    let _turn = cx.batches.closing.lock(key).await;
    let batch = locked(&cx.batches.open).remove(&key).unwrap_or_default();
    locked(&cx.batches.results).retain(|before, _| !batch.opened_by.contains(before));

    if let BatchEnd::AfterOrder(command) = BatchEnd::from(command.clone()) {
        let timeout = batch.timeout.unwrap_or(DEFAULT_TIMEOUT);
        cx.effects
            .run(&command, &environment(cx, &batch), timeout)
            .await?;
        tracing::info!("ran `after` ({command})");
    }

    // If this is not stored, the next start runs the command once more, which is harmless.
    let _ = cx.store.command_ran(command).await;
    Ok(())
}

/// The variables that certbot gives its post hook.
fn environment(cx: &Context, batch: &Batch) -> [(String, OsString); 2] {
    let mut renewed = Vec::new();
    let mut failed = Vec::new();
    for (name, order) in &batch.orders {
        if cx.store.record(name).counter > order.counter {
            renewed.extend(&order.names);
        } else {
            failed.extend(&order.names);
        }
    }

    [
        ("RENEWED_DOMAINS".into(), name_list(&renewed)),
        ("FAILED_DOMAINS".into(), name_list(&failed)),
    ]
}

/// As many of the names as fit, separated by spaces.
fn name_list(names: &[&Identifier]) -> OsString {
    let mut fitting = Vec::new();
    let mut length = 0;
    for name in names {
        let name = name.to_string();
        length += name.len() + 1;
        if length > NAMES_LIMIT {
            break;
        }
        fitting.push(name);
    }
    fitting.join(" ").into()
}
