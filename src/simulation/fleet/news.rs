//! Which host has had the chance to hear of a revocation: one that reached etcd for a whole round,
//! together with a host that knew.

use std::collections::BTreeSet;

use super::machine::Machine;
use crate::simulation::knowledge::Lesson;

/// All that the CA has told any host.
#[derive(Default)]
pub(super) struct News(BTreeSet<Lesson>);

/// What each host knew when a round began.
pub(super) struct InTransit(Vec<Vec<Lesson>>);

impl News {
    pub fn add(&mut self, lesson: Lesson) {
        self.0.insert(lesson);
    }

    pub fn in_transit(&self, machines: &[Machine]) -> InTransit {
        let known_to = |machine: &Machine| {
            let lessons = self.0.iter().copied();
            let knowledge = &machine.programs.knowledge;
            lessons.filter(|lesson| knowledge.knows(*lesson)).collect()
        };
        InTransit(machines.iter().map(known_to).collect())
    }
}

impl InTransit {
    /// At the end of the round.
    pub fn deliver(&self, machines: &[Machine]) {
        let is_linked = |machine: &&Machine| machine.state().linked_rounds > 0;
        let linked = || machines.iter().filter(is_linked);

        let told = linked().flat_map(|machine| &self.0[machine.number]);
        for lesson in told.copied().collect::<BTreeSet<_>>() {
            for machine in linked() {
                if !machine.programs.knowledge.knows(lesson) {
                    machine.programs.knowledge.learn(lesson);
                    machine.fleet.world.count("revocation passed on");
                }
            }
        }
    }
}
