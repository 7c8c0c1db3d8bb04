//! What a connected host does for its keys by itself: it deletes those that no step needs, says what it declares,
//! and moves the fleet to a new secret.

use std::convert::Infallible;
use std::sync::Arc;

use super::backend::Version;
use super::layout;
use super::layout::{Declared, Live};
use super::member::{Fleet, State, Unconfirmed};
use super::session::{Op, Session, encode};

/// The kinds of keys that steps hold on the lease.
const HELD: [&str; 4] = [
    layout::CLAIMS,
    layout::LOCKS,
    layout::QUESTIONS,
    layout::REPLIES,
];

/// Keys that are given up within this time share one transaction.
const GATHER: std::time::Duration = std::time::Duration::from_millis(20);

pub(super) async fn keep_up(fleet: &Fleet, session: &Session) -> Result<Infallible, Unconfirmed> {
    tokio::try_join!(tidy(fleet, session), reseal(fleet, session)).map(|(never, ())| never)
}

async fn tidy(fleet: &Fleet, session: &Session) -> Result<Infallible, Unconfirmed> {
    let (mut changes, mut declared) = (fleet.changes(), Arc::default());
    loop {
        let (spare, outdated) = {
            let state = fleet.state();
            let is_edited = !Arc::ptr_eq(
                &std::mem::replace(&mut declared, state.declared.clone()),
                &declared,
            );
            (
                spare_keys(&state, session),
                is_edited
                    .then(|| outdated_declaration(&state, session))
                    .flatten(),
            )
        };
        fleet.delete(spare).await?;
        if let Some(declaration) = outdated {
            fleet.commit(Vec::new(), vec![declaration]).await?;
        }
        change_secret(fleet, session).await?;
        // A step that is stuck gives its key up by a cancellation, which changes nothing here.
        let _ = tokio::time::timeout(session.settings.takeover_after / 3, changes.changed()).await;
        tokio::time::sleep(GATHER).await;
        changes.mark_unchanged();
    }
}

pub(super) fn declare(session: &Session, declared: &Declared) -> Op {
    Op::Put(
        format!("{}{}", layout::DECLARED, session.settings.host),
        encode(declared),
    )
}

pub(super) fn outdated_declaration(state: &State, session: &Session) -> Option<Op> {
    (state.cache.declared_by(&session.settings.host) != *state.declared)
        .then(|| declare(session, &state.declared))
}

fn spare_keys(state: &State, session: &Session) -> Vec<(String, Version)> {
    let is_needed = |key: &String| {
        state
            .held
            .get(key)
            .is_some_and(|holding| !holding.lost.is_cancelled())
    };
    let all = HELD.into_iter().flat_map(|kind| state.cache.under(kind));
    // One that was put there by hand has no lease, and would block for ever.
    let spare = all.filter(|(key, entry)| {
        entry.lease == 0 || (entry.lease == session.lease && !is_needed(key))
    });
    spare
        .map(|(key, entry)| (key.clone(), entry.version))
        .collect()
}

/// Only once every running host has the new secret, so that none is locked out.
async fn change_secret(fleet: &Fleet, session: &Session) -> Result<(), Unconfirmed> {
    let wanted = session.secrets.preferred();
    let agrees = |entry: &super::watch_cache::Entry| {
        entry
            .read::<Live>()
            .is_none_or(|live| live.secret == wanted)
    };
    if wanted == session.secret
        || !fleet.look(|cache| cache.under(layout::LIVE).all(|(_, entry)| agrees(entry)))
    {
        return Ok(());
    }
    let expected = [(
        layout::SECRET.to_owned(),
        fleet.look(|cache| cache.version_of(layout::SECRET)),
    )];
    let ops = vec![
        Op::Put(layout::SECRET.into(), encode(&())),
        declare(session, &fleet.state().declared.clone()),
    ];
    match session.commit_with(wanted, &expected, ops).await {
        Ok(Some(_)) => {
            tracing::info!("every running host has the new secret, so the fleet now uses it")
        }
        Ok(None) => {}
        Err(error) => session.end(error),
    }
    // The next session writes with it.
    Err(Unconfirmed::CutOff)
}

/// Encrypts anew what still has the secret before this one.
async fn reseal(fleet: &Fleet, session: &Session) -> Result<(), Unconfirmed> {
    for key in fleet.look(|cache| {
        cache
            .sealed_otherwise(session.secret)
            .cloned()
            .collect::<Vec<_>>()
    }) {
        let entry = fleet.look(|cache| {
            cache
                .entries
                .get(&key)
                .filter(|it| it.secret != session.secret)
                .cloned()
        });
        if let Some((version, plain)) = entry.and_then(|entry| Some((entry.version, entry.plain?)))
        {
            fleet
                .commit(
                    vec![(key.clone(), version)],
                    vec![Op::Put(key, plain.into())],
                )
                .await?;
        }
    }
    Ok(())
}
