//! What a shared certificate's agenda has to do with the fleet.

use std::time::Duration;

use super::certificate::{Agenda, Certificate};
use super::{Lane, Work};
use crate::model::Wait;
use crate::plan::fleet::{Link, Seen, Turn};
use crate::plan::{Facts, Next, fleet};

/// How long a command waits for another host's order: as long as it would wait for a CA to issue its own.
const PATIENCE: Duration = Duration::from_secs(600);

/// These write the certificate's `.next` folder or its answers, so no two of them run at once.
const EXCLUSIVE: [Lane; 3] = [Lane::Issuance, Lane::Sync, Lane::Answers];

impl Certificate {
    pub(super) fn is_excluded(&self, work: Work) -> bool {
        let others = || EXCLUSIVE.into_iter().filter(|lane| *lane != work.lane());
        EXCLUSIVE.contains(&work.lane()) && others().any(|lane| self.running(lane).is_some())
    }

    /// Keeps from the agenda what is not this host's to do now, and adds what the fleet calls for.
    pub(super) fn consult_fleet(
        &mut self,
        facts: &Facts<'_>,
        seen: &Seen,
        is_ordering: bool,
        agenda: &mut Agenda,
    ) {
        // A pass that only delivers never waits for etcd.
        if self.passes.all > 0 && self.passes.with_fleet == 0 {
            agenda
                .ready
                .retain(|work| !matches!(work, Work::Issue | Work::RenewalInfo));
            return;
        }
        let is_out_of_step = fleet::exchange(facts, seen).is_some();
        let mut is_waiting = seen.link == Link::Connecting || fleet::is_on_its_way(facts, seen);
        let turns = [
            (Work::Issue, is_ordering.then(|| fleet::turn(facts, seen))),
            (Work::RenewalInfo, Some(fleet::turn_to_ask(facts, seen))),
        ];
        for (work, turn) in turns {
            if !agenda.ready.contains(&work) {
                continue;
            }
            if let Some(Turn::Wait { until, is_brief }) = turn {
                agenda.add(until.map_or(Next::Nothing, Next::At));
                is_waiting |= is_brief;
            }
            if is_out_of_step || matches!(turn, Some(Turn::Wait { .. })) {
                agenda.ready.retain(|ready| *ready != work);
            }
        }
        agenda.add(fleet::arrival(facts, &seen.document).map_or(Next::Nothing, Next::At));
        if is_out_of_step {
            // It may have to leave the records of its attempt to another host first.
            agenda.ready.retain(|work| *work != Work::CleanUp);
            agenda.ready.push(Work::Sync);
        }
        if is_waiting && self.passes.all > 0 {
            let end = self
                .passes
                .patience
                .get_or_insert(Wait::new(facts.now, PATIENCE))
                .end(facts.now);
            agenda.add(end.map_or(Next::Nothing, Next::At));
            agenda.waits_for_fleet = end.is_some();
        }
    }
}
