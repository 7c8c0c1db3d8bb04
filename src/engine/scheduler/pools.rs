//! Steps that wait for a place in their pool and for their locks.
//!
//! A pool works in rounds, and serves a certificate once in each. So however often others come back,
//! a step waits for at most one try of each.

use std::collections::{BTreeMap, BTreeSet};

use super::ticket::{Lock, Pool, Ticket};

#[derive(Default)]
pub(super) struct Pools {
    pools: BTreeMap<Pool, Places>,
    locks: BTreeMap<Lock, Waiters>,
}

#[derive(Default)]
struct Places {
    taken: usize,
    round: u64,
    waiting: BTreeSet<Ticket>,
}

impl Places {
    fn has_room(&self) -> bool {
        self.waiting
            .first()
            .is_some_and(|ticket| self.taken < ticket.capacity)
    }
}

#[derive(Default)]
struct Waiters {
    is_held: bool,
    waiting: BTreeSet<Ticket>,
}

impl Pools {
    /// The ticket's `round` is the first that it may be served in: the one after its last.
    pub(super) fn push(&mut self, mut ticket: Ticket) {
        let places = self.pools.entry(ticket.pool.clone()).or_default();
        // An idle pool owes nobody a turn.
        if places.taken == 0 && places.waiting.is_empty() {
            places.round += 1;
        }
        ticket.round = ticket.round.clamp(places.round, places.round + 1);
        places.waiting.insert(ticket);
    }

    /// The next step that may start. It holds its place and its locks until they are given back.
    pub(super) fn pop(&mut self) -> Option<Ticket> {
        loop {
            let places = self.pools.values_mut().find(|places| places.has_room())?;
            let ticket = places.waiting.pop_first()?;
            let held = ticket
                .locks
                .iter()
                .find(|lock| self.locks.get(lock).is_some_and(|it| it.is_held))
                .cloned();
            if let Some(held) = held {
                // It may have been woken for another of its locks, which must then go to the next in line.
                let locks = ticket.locks.clone();
                self.locks.entry(held).or_default().waiting.insert(ticket);
                locks.iter().for_each(|lock| self.wake(lock));
                continue;
            }
            places.taken += 1;
            places.round = places.round.max(ticket.round);
            ticket
                .locks
                .iter()
                .for_each(|lock| self.locks.entry(lock.clone()).or_default().is_held = true);
            return Some(ticket);
        }
    }

    pub(super) fn give_back_place(&mut self, ticket: &Ticket) {
        if let Some(places) = self.pools.get_mut(&ticket.pool) {
            places.taken = places.taken.saturating_sub(1);
        }
    }

    pub(super) fn give_back_locks(&mut self, ticket: &Ticket) {
        for lock in &ticket.locks {
            self.locks.entry(lock.clone()).or_default().is_held = false;
            self.wake(lock);
        }
    }

    /// Only the first in line, so that the work does not grow with the length of the line.
    fn wake(&mut self, lock: &Lock) {
        let Some(waiters) = self.locks.get_mut(lock).filter(|waiters| !waiters.is_held) else {
            return;
        };
        match waiters.waiting.pop_first() {
            Some(ticket) => drop(
                self.pools
                    .entry(ticket.pool.clone())
                    .or_default()
                    .waiting
                    .insert(ticket),
            ),
            None => drop(self.locks.remove(lock)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::scheduler::Work;
    use crate::model::Timestamp;

    fn ticket(name: &str, failures: u32, expires: i64, locks: &[&str]) -> Ticket {
        Ticket {
            round: 0,
            failures,
            expires: Timestamp::from_seconds(expires),
            name: name.parse().unwrap(),
            work: Work::Issue,
            pool: Pool::Orders("ca".into()),
            capacity: 2,
            locks: locks
                .iter()
                .map(|name| Lock::Name(name.to_string()))
                .collect(),
            server: None,
            uses_port: false,
            delays: Vec::new(),
            settings: None,
        }
    }

    fn finish(pools: &mut Pools, ticket: &Ticket) {
        pools.give_back_place(ticket);
        pools.give_back_locks(ticket);
    }

    #[test]
    fn the_nearest_expiry_goes_first_within_the_capacity_and_twins_take_turns() {
        let mut pools = Pools::default();
        pools.push(ticket("broken", 3, 1, &["b"]));
        pools.push(ticket("late", 0, 30, &["l"]));
        pools.push(ticket("twin", 0, 20, &["s"]));
        pools.push(ticket("soon", 0, 10, &["s"]));
        let (first, second) = (pools.pop().unwrap(), pools.pop().unwrap());
        assert_eq!(
            (first.name.as_str(), second.name.as_str(), pools.pop()),
            ("soon", "late", None)
        );
        finish(&mut pools, &first);
        assert_eq!(pools.pop().unwrap().name.as_str(), "twin");
        finish(&mut pools, &second);
        assert_eq!(pools.pop().unwrap().name.as_str(), "broken");
    }

    #[test]
    fn however_often_others_come_back_each_is_served_in_time() {
        for seed in 0..50 {
            let (mut rng, mut pools) = (fastrand::Rng::with_seed(seed), Pools::default());
            let locks: [&[&str]; 4] = [&[], &["a"], &["b"], &["a", "b"]];
            for index in 0..12 {
                pools.push(ticket(
                    &format!("c{index}"),
                    rng.u32(..9),
                    rng.i64(0..99),
                    locks[rng.usize(..4)],
                ));
            }
            let (mut running, mut served) = (Vec::new(), BTreeSet::new());
            for _ in 0..12 * 6 {
                running.extend(std::iter::from_fn(|| pools.pop()));
                assert!((1..=2).contains(&running.len()), "seed {seed}");
                let done: Ticket = running.swap_remove(rng.usize(..running.len()));
                assert!(
                    running
                        .iter()
                        .all(|other| other.locks.iter().all(|lock| !done.locks.contains(lock)))
                );
                finish(&mut pools, &done);
                served.insert(done.name.clone());
                pools.push(Ticket {
                    round: done.round + 1,
                    ..done
                });
            }
            assert_eq!(served.len(), 12, "seed {seed}");
        }
    }
}
