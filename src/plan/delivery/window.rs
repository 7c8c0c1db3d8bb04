//! Whether a reload waits for its service's `window`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::holding::holding;
use crate::model::window::{ReloadWindow, Zone};
use crate::model::{Record, TargetId, Timestamp};
use crate::plan::{ConfigStatus, Declaration, Due, Facts};

/// A window must open this long before the served certificate ends, or a twentieth of its lifetime
/// if that is less. It leaves time to retry a reload that fails.
const LONGEST_MARGIN: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReloadTime {
    /// There is no window, or the reload cannot wait for it.
    Now,
    /// `opening` lies in the past while the window is open.
    InWindow { opening: Timestamp },
}

impl ReloadTime {
    pub(super) fn due(self, now: Timestamp) -> Due {
        match self {
            Self::InWindow { opening } if opening > now => Due::At(opening),
            Self::InWindow { .. } | Self::Now => Due::Now,
        }
    }
}

pub fn reload_time(facts: &Facts<'_>, declaration: &Declaration, target: &TargetId) -> ReloadTime {
    let Some(opening) = window_opening(declaration, target, facts.now) else {
        return ReloadTime::Now;
    };

    let record = facts.record;
    let delivery = record.deliveries.get(target);
    if delivery.is_some_and(|delivery| delivery.is_urgent) {
        return ReloadTime::Now;
    }

    let held = holding(declaration, record, target);
    let (Some(served_until), Some(lifetime)) = (held.not_after, record.lifetime()) else {
        // The service has no certificate of ours to go on with.
        return ReloadTime::Now;
    };
    if held.lacks_issuer || held.revoked_at(facts.revocations).is_some() {
        return ReloadTime::Now;
    }

    let margin = (lifetime / 20).min(LONGEST_MARGIN);
    let mut next_chance = opening.max(facts.now);
    if facts.options.once
        && let Some(window) = window_of(declaration, target)
    {
        // A timer may not run again until the window is about to close.
        next_chance = next_chance.max(opening + window.length());
    }
    if next_chance + margin >= served_until {
        // The served certificate would expire while we wait.
        return ReloadTime::Now;
    }

    // A timer that has missed the window may never meet it, and its next run may be as far away
    // as the one that made the reload pending.
    let waited = facts.now.since(record.changed_at);
    let has_missed = missed_window(facts, declaration, target).is_some();
    if has_missed && facts.now + waited + margin >= served_until {
        return ReloadTime::Now;
    }

    ReloadTime::InWindow { opening }
}

/// The opening of the first window that has closed on a pending reload.
pub fn missed_window(
    facts: &Facts<'_>,
    declaration: &Declaration,
    target: &TargetId,
) -> Option<Timestamp> {
    let first = window_opening(declaration, target, facts.record.changed_at)?;
    let next = window_opening(declaration, target, facts.now)?;
    (first < next).then_some(first)
}

fn window_opening(
    declaration: &Declaration,
    target: &TargetId,
    now: Timestamp,
) -> Option<Timestamp> {
    let window = window_of(declaration, target)?;
    match &declaration.zone {
        Some(zone) => window.opening(now, zone),
        None => window.opening(now, &Zone::default()),
    }
}

fn window_of(declaration: &Declaration, target: &TargetId) -> Option<ReloadWindow> {
    declaration.windows.get(target.service()?).copied()
}

/// The config status that `status` judges by where no daemon runs. The reload will be made by a
/// timer, whose zone need not be the reader's, so the zone of the run that installed the current
/// revision takes the place of the reader's.
pub fn in_zone_of_last_run<'a>(status: &'a ConfigStatus, record: &Record) -> Cow<'a, ConfigStatus> {
    let ConfigStatus::Declared(declaration) = status else {
        return Cow::Borrowed(status);
    };
    if declaration.windows.is_empty() {
        return Cow::Borrowed(status);
    }

    match record.deliveries.get(&TargetId::Files) {
        Some(installed) if installed.zone.is_some() && installed.zone != declaration.zone => {
            Cow::Owned(ConfigStatus::Declared(Arc::new(Declaration {
                zone: installed.zone.clone(),
                ..Declaration::clone(declaration)
            })))
        }
        _ => Cow::Borrowed(status),
    }
}
