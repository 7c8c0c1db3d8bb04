//! Which of a certificate's issuers is asked. A fallback is asked only once the first choice has
//! had its time.

use super::need::Need;
use crate::model::{Attempt, Issued, Timestamp};
use crate::plan::blocker::Blocker;
use crate::plan::{Declaration, Due, Facts, Source, budget};

/// Why no issuer may be asked now.
pub struct Blocked {
    pub blocker: Blocker,
    pub recheck_at: Timestamp,
}

/// The place of the first issuer that may be used and is not blocked. Those that have failed in
/// this round come last.
pub fn choose_source(
    facts: &Facts<'_>,
    declaration: &Declaration,
    need: &Need,
) -> Result<usize, Blocked> {
    let tried = tried(facts, declaration);
    let mut sources: Vec<_> = declaration.sources.iter().enumerate().collect();
    sources.sort_by_key(|(_, source)| tried.contains(&source.directory));

    let mut blockers = Vec::new();
    for (index, source) in sources {
        let Some(blocker) = budget::new_order(facts, source) else {
            return Ok(index);
        };

        // With no good certificate, there is no time to wait for the first choice.
        if index == 0 && declaration.sources.len() > 1 && good_certificate(facts).is_some() {
            let Some(needed_at) = need.due.time(facts.now) else {
                return Err(Blocked {
                    recheck_at: blocker.until,
                    blocker,
                });
            };
            let fallback_at = fallback_at(facts, blocker.since.max(needed_at));
            if fallback_at > facts.now {
                let recheck_at = blocker.until.min(fallback_at);
                return Err(Blocked {
                    blocker,
                    recheck_at,
                });
            }
        }
        blockers.push(blocker);
    }

    match blockers.into_iter().min_by_key(|blocker| blocker.until) {
        Some(blocker) => Err(Blocked {
            recheck_at: blocker.until,
            blocker,
        }),
        None => Ok(0),
    }
}

/// The directories that have failed in this round, `failed` included, if another issuer is to be
/// tried at once.
pub fn round_after(
    facts: &Facts<'_>,
    declaration: &Declaration,
    failed: &str,
) -> Option<Vec<String>> {
    if fallback_at(facts, facts.now) > facts.now {
        return None;
    }

    let mut round = tried(facts, declaration).to_vec();
    round.retain(|directory| directory != failed);
    round.push(failed.to_owned());

    let is_left = |source: &Source| !round.contains(&source.directory) && is_free(facts, source);
    declaration.sources.iter().any(is_left).then_some(round)
}

/// When another issuer is to take over from an attempt that is blocked.
pub fn due_instead_of(facts: &Facts<'_>, declaration: &Declaration, attempt: &Attempt) -> Due {
    let can_take_over =
        |source: &Source| source.directory != attempt.directory && is_free(facts, source);
    if !declaration.sources.iter().any(can_take_over) {
        return Due::Never;
    }

    let fallback_at = fallback_at(facts, attempt.opened_at);
    if fallback_at > facts.now {
        Due::At(fallback_at)
    } else {
        Due::Now
    }
}

fn is_free(facts: &Facts<'_>, source: &Source) -> bool {
    budget::new_order(facts, source).is_none()
}

/// The directories that have failed in this round. An edit starts a new round.
fn tried<'a>(facts: &Facts<'a>, declaration: &Declaration) -> &'a [String] {
    match &facts.record.failure {
        Some(failure) if failure.retry.inputs == declaration.settings => &failure.tried,
        _ => &[],
    }
}

/// A fallback is due at once if there is no good certificate. Otherwise it is due when half of the
/// time has gone that was left at the first failure or, without one, at `waiting_since`.
fn fallback_at(facts: &Facts<'_>, waiting_since: Timestamp) -> Timestamp {
    let Some(current) = good_certificate(facts) else {
        return facts.now;
    };

    let since = facts
        .record
        .failure
        .as_ref()
        .map_or(waiting_since, |failure| failure.retry.since);
    since + current.not_after.since(since) / 2
}

/// The current revision, if it is valid and as declared.
fn good_certificate<'a>(facts: &Facts<'a>) -> Option<&'a Issued> {
    let current = facts.record.usable()?;
    let declaration = facts.config_status.declaration()?;
    let difference = declaration.difference(&current.directory, &current.request);

    let is_good = current.not_after > facts.now
        && !facts.revocations.has_current(facts.record)
        && difference.is_none();
    is_good.then_some(current)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn the_fallback_is_due_when_half_of_the_remaining_time_has_gone() {
        let first = "https://a.test/";
        // Whether there is a certificate, the day, and whether the fallback is due.
        for (has_certificate, day, is_due) in
            [(true, 74, false), (true, 75, true), (false, 60, true)]
        {
            let mut scene = Scene::new(90 * DAY, "");
            scene.fail(60 * DAY);
            if !has_certificate {
                scene.record.current = None;
            }

            let round = round_after(&scene.facts(day * DAY), scene.declaration(), first);
            assert_eq!(round, is_due.then(|| vec![first.to_owned()]), "day {day}");
        }
    }
}
