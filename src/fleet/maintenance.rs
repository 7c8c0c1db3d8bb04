//! What a connected host does for its keys by itself: it deletes those that no job needs, says what
//! it declares, and moves the fleet to a new secret.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::backend::{NO_LEASE, Version};
use super::layout::{self, Declared, Live};
use super::member::Fleet;
use super::member_state::MemberState;
use super::session::{Operation, Session, encode};
use super::write::Unconfirmed;

/// The kinds of keys that jobs hold on the lease.
const HELD_KINDS: [&str; 4] = [
    layout::CLAIMS,
    layout::LOCKS,
    layout::RELAYED_CHALLENGES,
    layout::RELAY_ACKS,
];

/// Keys that are given up within this time share one transaction.
const GATHER: Duration = Duration::from_millis(20);

/// Runs until a write fails.
pub(super) async fn run(fleet: &Fleet, session: &Session) -> Result<Infallible, Unconfirmed> {
    let (never, ()) = tokio::try_join!(follow_changes(fleet, session), reseal(fleet, session))?;
    Ok(never)
}

async fn follow_changes(fleet: &Fleet, session: &Session) -> Result<Infallible, Unconfirmed> {
    let mut changes = fleet.changes();
    let mut declared = Arc::default();
    loop {
        let unneeded = unneeded_keys(&fleet.state(), session);
        let declaration = edited_declaration(&fleet.state(), session, &mut declared);

        fleet.delete(unneeded).await?;
        if let Some(declaration) = declaration {
            fleet.commit(Vec::new(), vec![declaration]).await?;
        }
        change_secret(fleet, session).await?;

        // A job that is stuck gives its key up by a cancellation, which does not fire `changes`.
        let _ = timeout(session.settings.takeover_after / 3, changes.changed()).await;
        sleep(GATHER).await;
        changes.mark_unchanged();
    }
}

fn unneeded_keys(state: &MemberState, session: &Session) -> Vec<(String, Version)> {
    let mut unneeded = Vec::new();
    for (key, value) in HELD_KINDS.iter().flat_map(|kind| state.cache.under(kind)) {
        let holding = state.held.get(key);
        let is_needed = holding.is_some_and(|holding| !holding.lost.is_cancelled());
        // A key that was put there by hand has no lease, and would block for ever.
        if value.lease == NO_LEASE || (value.lease == session.lease && !is_needed) {
            unneeded.push((key.clone(), value.version));
        }
    }
    unneeded
}

/// A large declaration is costly to compare, so that is done once for each reading of the config.
fn edited_declaration(
    state: &MemberState,
    session: &Session,
    compared: &mut Arc<Declared>,
) -> Option<Operation> {
    if Arc::ptr_eq(compared, &state.declared) {
        return None;
    }
    *compared = state.declared.clone();
    outdated_declaration(state, session)
}

/// The write that brings what etcd has of this host's declaration up to date, if it is not.
pub(super) fn outdated_declaration(state: &MemberState, session: &Session) -> Option<Operation> {
    if state.cache.declared_by(&session.settings.host) == *state.declared {
        return None;
    }
    Some(declare(state, session))
}

pub(super) fn declare(state: &MemberState, session: &Session) -> Operation {
    Operation::Put(
        layout::declared(&session.settings.host),
        encode(&state.declared),
    )
}

/// Only once every running host has the new secret, so that none is locked out.
async fn change_secret(fleet: &Fleet, session: &Session) -> Result<(), Unconfirmed> {
    let wanted = session.secrets.preferred();
    if wanted == session.secret {
        return Ok(());
    }
    let do_all_agree = fleet.read_cache(|cache| {
        cache
            .under(layout::LIVE)
            .filter_map(|(_, value)| value.read::<Live>())
            .all(|live| live.secret == wanted)
    });
    if !do_all_agree {
        return Ok(());
    }

    let version = fleet.read_cache(|cache| cache.version_of(layout::SECRET));
    let expected = [(layout::SECRET.to_owned(), version)];
    let mark = Operation::Put(layout::SECRET.into(), encode(&()));
    let operations = vec![mark, declare(&fleet.state(), session)];
    match session.commit_under(wanted, &expected, operations).await {
        Ok(Some(_)) => {
            tracing::info!("every running host has the new secret, so the fleet now uses it");
        }
        Ok(None) => {}
        Err(error) => session.end(error),
    }

    // The next session writes with the new secret.
    Err(Unconfirmed::CutOff)
}

/// Encrypts anew what still has the secret before this one.
async fn reseal(fleet: &Fleet, session: &Session) -> Result<(), Unconfirmed> {
    let keys: Vec<_> =
        fleet.read_cache(|cache| cache.sealed_otherwise(session.secret).cloned().collect());
    for key in keys {
        // Another host may have written it meanwhile.
        if let Some(value) = fleet.read_cache(|cache| cache.entries.get(&key).cloned())
            && value.secret != session.secret
            && let Some(plain) = value.plain
        {
            let expected = vec![(key.clone(), value.version)];
            let put = Operation::Put(key, plain.into());
            fleet.commit(expected, vec![put]).await?;
        }
    }
    Ok(())
}
