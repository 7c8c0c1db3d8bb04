//! Steps that wait for a place in their pool, and for their locks.
//!
//! A pool works in rounds, and serves a certificate once in each. So however often others come
//! back, a step waits for at most one try of each.

use std::collections::{BTreeMap, BTreeSet};

use super::ticket::{Lock, Pool, Ticket};

#[derive(Default)]
pub(super) struct Pools {
    pools: BTreeMap<Pool, PoolState>,
    locks: BTreeMap<Lock, LockState>,
}

#[derive(Default)]
struct PoolState {
    running: usize,
    round: u64,
    waiting: BTreeSet<Ticket>,
}

#[derive(Default)]
struct LockState {
    is_held: bool,
    waiting: BTreeSet<Ticket>,
}

impl Pools {
    /// The ticket's `round` is the first that it may be served in: the one after its last.
    pub(super) fn push(&mut self, mut ticket: Ticket) {
        let pool = self.pools.entry(ticket.pool.clone()).or_default();
        // In an idle pool, nobody is waiting for a turn in the last round.
        if pool.running == 0 && pool.waiting.is_empty() {
            pool.round += 1;
        }
        ticket.round = ticket.round.clamp(pool.round, pool.round + 1);
        pool.waiting.insert(ticket);
    }

    /// The next step that may start. It holds its place and its locks until they are given back.
    pub(super) fn pop(&mut self) -> Option<Ticket> {
        loop {
            let pool = self.pools.values_mut().find(|pool| pool.has_room())?;
            let ticket = pool.waiting.pop_first()?;

            let is_held = |lock: &&Lock| self.locks.get(*lock).is_some_and(|state| state.is_held);
            if let Some(held) = ticket.locks.iter().find(is_held).cloned() {
                self.wait_for_lock(held, ticket);
                continue;
            }

            pool.running += 1;
            pool.round = pool.round.max(ticket.round);
            for lock in &ticket.locks {
                self.locks.entry(lock.clone()).or_default().is_held = true;
            }
            return Some(ticket);
        }
    }

    pub(super) fn give_back(&mut self, ticket: &Ticket) {
        self.give_back_place(ticket);
        self.give_back_locks(ticket);
    }

    pub(super) fn give_back_place(&mut self, ticket: &Ticket) {
        if let Some(pool) = self.pools.get_mut(&ticket.pool) {
            pool.running = pool.running.saturating_sub(1);
        }
    }

    pub(super) fn give_back_locks(&mut self, ticket: &Ticket) {
        for lock in &ticket.locks {
            self.locks.entry(lock.clone()).or_default().is_held = false;
            self.wake_next(lock);
        }
    }

    fn wait_for_lock(&mut self, held: Lock, ticket: Ticket) {
        let locks = ticket.locks.clone();
        self.locks.entry(held).or_default().waiting.insert(ticket);

        // It may have been woken for another of its locks, which must then go to the next in line.
        for lock in &locks {
            self.wake_next(lock);
        }
    }

    /// Wakes only the first in line, so that the work does not grow with the length of the line.
    fn wake_next(&mut self, lock: &Lock) {
        let Some(state) = self.locks.get_mut(lock).filter(|state| !state.is_held) else {
            return;
        };
        if let Some(ticket) = state.waiting.pop_first() {
            let pool = self.pools.entry(ticket.pool.clone()).or_default();
            pool.waiting.insert(ticket);
        } else {
            self.locks.remove(lock);
        }
    }
}

impl PoolState {
    fn has_room(&self) -> bool {
        let next = self.waiting.first();
        next.is_some_and(|ticket| self.running < ticket.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::scheduler::Work;
    use crate::model::Timestamp;

    const CAPACITY: usize = 2;

    fn ticket(name: &str, failures: u32, expires: i64, locks: &[&str]) -> Ticket {
        Ticket {
            round: 0,
            failures,
            expires: Timestamp::from_seconds(expires),
            name: name.parse().unwrap(),
            work: Work::Issue,
            pool: Pool::Orders("ca".into()),
            capacity: CAPACITY,
            locks: locks.iter().map(|&name| Lock::Name(name.into())).collect(),
            server: None,
            uses_port: false,
            delays: Vec::new(),
            settings: None,
        }
    }

    #[test]
    fn the_nearest_expiry_goes_first_within_the_capacity_and_twins_take_turns() {
        let mut pools = Pools::default();
        pools.push(ticket("broken", 3, 1, &["b"]));
        pools.push(ticket("late", 0, 30, &["l"]));
        pools.push(ticket("twin", 0, 20, &["s"]));
        pools.push(ticket("soon", 0, 10, &["s"]));

        let first = pools.pop().unwrap();
        let second = pools.pop().unwrap();
        assert_eq!(first.name.as_str(), "soon");
        assert_eq!(second.name.as_str(), "late");
        assert_eq!(pools.pop(), None);

        pools.give_back(&first);
        assert_eq!(pools.pop().unwrap().name.as_str(), "twin");
        pools.give_back(&second);
        assert_eq!(pools.pop().unwrap().name.as_str(), "broken");
    }

    #[test]
    fn however_often_others_come_back_each_is_served_in_time() {
        const CERTIFICATES: usize = 12;
        const LOCKS: [&[&str]; 4] = [&[], &["a"], &["b"], &["a", "b"]];

        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pools = Pools::default();
            for index in 0..CERTIFICATES {
                let failures = rng.u32(..9);
                let expires = rng.i64(0..99);
                let locks = LOCKS[rng.usize(..LOCKS.len())];
                pools.push(ticket(&format!("c{index}"), failures, expires, locks));
            }

            let mut running = Vec::new();
            let mut served = BTreeSet::new();
            for _ in 0..CERTIFICATES * 6 {
                running.extend(std::iter::from_fn(|| pools.pop()));
                assert!((1..=CAPACITY).contains(&running.len()), "seed {seed}");

                let mut done: Ticket = running.swap_remove(rng.usize(..running.len()));
                let mut other_locks = running.iter().flat_map(|other| &other.locks);
                assert!(other_locks.all(|lock| !done.locks.contains(lock)));

                pools.give_back(&done);
                served.insert(done.name.clone());
                done.round += 1;
                pools.push(done);
            }
            assert_eq!(served.len(), CERTIFICATES, "seed {seed}");
        }
    }
}
