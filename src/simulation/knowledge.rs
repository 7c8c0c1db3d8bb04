//! What one host's certkeeper has had the chance to know. The judge excuses nothing else.
//!
//! It goes by what the world has shown or told the process, and never by what the process stored.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};

use super::world::Site;
use crate::model::{Fingerprint, Timestamp};
use crate::os::sync::locked;
use crate::pki::Leaf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lesson {
    /// The CA has said that this certificate is revoked.
    Revoked(Fingerprint),
    /// The CA has taken a revocation for the compromise of this key.
    Leaked(Fingerprint),
    /// This port has presented a certificate of the site.
    Serves(u16, Site),
}

/// Clones share one host's knowledge.
#[derive(Clone, Default)]
pub(super) struct Knowledge(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    known: BTreeSet<Lesson>,
    /// The process has been told of these, and may not have stored them yet.
    fresh: Vec<Lesson>,
    /// Whatever changed up to then has had an inspection.
    inspected_until: Option<Timestamp>,
    /// The world's count, when the process was last at rest.
    failed_writes: u64,
}

impl Knowledge {
    pub fn learn(&self, lesson: Lesson) {
        locked(&self.0).fresh.push(lesson);
    }

    pub fn knows(&self, lesson: Lesson) -> bool {
        locked(&self.0).known.contains(&lesson)
    }

    pub fn has_leaked(&self, leaf: &Leaf) -> bool {
        let is_its_key = |lesson: &Lesson| matches!(lesson, Lesson::Leaked(key) if *key == leaf.key_fingerprint());
        locked(&self.0).known.iter().any(is_its_key)
    }

    pub fn has_inspected(&self, changed_at: Timestamp) -> bool {
        locked(&self.0).inspected_until >= Some(changed_at)
    }

    /// The process has nothing under way. It has stored all that it was told, unless a write has
    /// failed meanwhile.
    pub fn settle(&self, failed_writes: u64, inspected_until: Option<Timestamp>) {
        let mut state = locked(&self.0);
        let fresh = mem::take(&mut state.fresh);
        if mem::replace(&mut state.failed_writes, failed_writes) == failed_writes {
            state.known.extend(fresh);
            state.inspected_until = state.inspected_until.max(inspected_until);
        }
    }

    /// The process has ended before it could store what it was last told.
    pub fn forget_fresh(&self) {
        locked(&self.0).fresh.clear();
    }

    /// The store has lost writes. Revocations are in the files, and stay.
    pub fn forget_inspections(&self) {
        self.forget(|lesson| matches!(lesson, Lesson::Serves(..)));
        locked(&self.0).inspected_until = None;
    }

    /// The site's addresses are now looked for in another way.
    pub fn forget_ports_of(&self, site: Site) {
        self.forget(|lesson| matches!(lesson, Lesson::Serves(_, of) if *of == site));
    }

    fn forget(&self, is_lost: impl Fn(&Lesson) -> bool) {
        let mut state = locked(&self.0);
        state.known.retain(|lesson| !is_lost(lesson));
        state.fresh.retain(|lesson| !is_lost(lesson));
    }
}
