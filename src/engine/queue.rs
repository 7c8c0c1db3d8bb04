//! Steps that are ready, waiting for a place in their pool and for their turn.

use std::collections::{BTreeSet, HashMap};

use crate::model::{CertificateName, Timestamp};

/// A certificate has at most one step in each lane, and its lanes run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Issuance,
    Advice,
    Files,
    Hook,
    Verify,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Issuance, Self::Advice, Self::Files, Self::Hook, Self::Verify];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Issue,
    Rehearse,
    Tidy,
    Advice,
    Files,
    Hook,
    Verify,
}

impl Work {
    pub fn lane(self) -> Lane {
        match self {
            Self::Issue | Self::Rehearse | Self::Tidy => Lane::Issuance,
            Self::Advice => Lane::Advice,
            Self::Files => Lane::Files,
            Self::Hook => Lane::Hook,
            Self::Verify => Lane::Verify,
        }
    }
}

/// Jobs run in the order of their fields: those that have failed least, then those nearest to expiry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub failures: u32,
    pub expires: Timestamp,
    pub name: CertificateName,
    pub work: Work,
    pub pool: String,
    pub capacity: usize,
    /// No two jobs that share one of these run at once.
    pub turns: Vec<String>,
    pub uses_port: bool,
}

#[derive(Default)]
pub struct Queue {
    pools: HashMap<String, Pool>,
    /// The turns that are taken, each with the jobs that wait for it.
    turns: HashMap<String, Vec<Job>>,
}

#[derive(Default)]
struct Pool {
    running: usize,
    waiting: BTreeSet<Job>,
}

impl Queue {
    pub fn push(&mut self, job: Job) {
        self.pools.entry(job.pool.clone()).or_default().waiting.insert(job);
    }

    /// The next job that may start. It holds its place and its turns until it is released.
    pub fn pop(&mut self) -> Option<Job> {
        for pool in self.pools.values_mut() {
            while pool.waiting.first().is_some_and(|job| pool.running < job.capacity) {
                let job = pool.waiting.pop_first()?;
                match job.turns.iter().find(|turn| self.turns.contains_key(*turn)).cloned() {
                    Some(taken) => self.turns.entry(taken).or_default().push(job),
                    None => {
                        self.turns.extend(job.turns.iter().map(|turn| (turn.clone(), Vec::new())));
                        pool.running += 1;
                        return Some(job);
                    }
                }
            }
        }
        None
    }

    pub fn release(&mut self, job: &Job) {
        if let Some(pool) = self.pools.get_mut(&job.pool) {
            pool.running = pool.running.saturating_sub(1);
        }
        let waiting: Vec<Job> = job.turns.iter().filter_map(|turn| self.turns.remove(turn)).flatten().collect();
        waiting.into_iter().for_each(|job| self.push(job));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(name: &str, failures: u32, expires: i64, turn: &str) -> Job {
        let (name, expires, turns) = (name.parse().unwrap(), Timestamp::from_seconds(expires), vec![turn.to_owned()]);
        Job { failures, expires, name, work: Work::Issue, pool: "ca".into(), capacity: 2, turns, uses_port: false }
    }

    #[test]
    fn the_nearest_expiry_goes_first_within_the_capacity_and_twins_take_turns() {
        let mut queue = Queue::default();
        for job in [job("broken", 3, 1, "b"), job("late", 0, 30, "l"), job("twin", 0, 20, "s"), job("soon", 0, 10, "s")]
        {
            queue.push(job);
        }
        let (first, second) = (queue.pop().unwrap(), queue.pop().unwrap());
        assert_eq!((first.name.as_str(), second.name.as_str(), queue.pop()), ("soon", "late", None));
        queue.release(&first);
        assert_eq!(queue.pop().unwrap().name.as_str(), "twin");
        queue.release(&second);
        assert_eq!(queue.pop().unwrap().name.as_str(), "broken");
    }
}
