//! One change at a time to the same thing, in the order of asking.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

pub struct Turns<K>(Mutex<HashMap<K, Weak<Queue<()>>>>);

impl<K: Eq + Hash> Turns<K> {
    /// The turn lasts until the guard is dropped.
    pub async fn take(&self, key: K) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = lock(&self.0);
            queues.retain(|_, queue| queue.strong_count() > 0);
            let entry = queues.entry(key).or_default();
            let queue = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&queue);
            queue
        };
        queue.lock_owned().await
    }
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// The solvers' tables are whole after every statement, so one task's panic need not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
