//! A mutex for each key, so that one holder never blocks the user of another key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::locked;

pub struct KeyedMutex<K> {
    mutexes: Mutex<HashMap<K, Weak<AsyncMutex<()>>>>,
}

impl<K: Eq + Hash> KeyedMutex<K> {
    /// Waiters get the lock in the order of asking. The guard may move to another thread.
    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        self.mutex_for(key).lock_owned().await
    }

    fn mutex_for(&self, key: K) -> Arc<AsyncMutex<()>> {
        let mut mutexes = locked(&self.mutexes);

        // Unused keys go only when the table would have to grow, so a lock takes constant time.
        if mutexes.len() == mutexes.capacity() {
            mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            let in_use = mutexes.len();
            mutexes.reserve(in_use);
        }

        let entry = mutexes.entry(key).or_default();
        let mutex = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&mutex);
        mutex
    }
}

impl<K> Default for KeyedMutex<K> {
    fn default() -> Self {
        Self {
            mutexes: Mutex::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::task::unconstrained;

    use super::*;

    #[tokio::test]
    async fn a_held_key_blocks_no_other_and_unused_keys_are_forgotten() {
        let mutex = KeyedMutex::default();
        let is_free = |key| unconstrained(mutex.lock(key)).now_or_never().is_some();

        let held = mutex.lock(0).await;
        assert!((1..5000).all(is_free));
        assert!(locked(&mutex.mutexes).len() < 16);
        assert!(!is_free(0));

        drop(held);
        assert!(is_free(0));
    }
}
