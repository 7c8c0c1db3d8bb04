//! A mutex for each key, so that one holder never blocks the user of another key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

use super::locked;

pub struct KeyedMutex<K>(Mutex<HashMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K: Eq + Hash> KeyedMutex<K> {
    /// Waiters get the lock in the order of asking. The guard may move to another thread.
    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut table = locked(&self.0);
            // Unused keys go only when the table would have to grow, so that a lock takes constant time.
            if table.len() == table.capacity() {
                table.retain(|_, mutex| mutex.strong_count() > 0);
                let in_use = table.len();
                table.reserve(in_use);
            }
            let entry = table.entry(key).or_default();
            let mutex = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&mutex);
            mutex
        };
        mutex.lock_owned().await
    }
}

impl<K> Default for KeyedMutex<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_held_key_blocks_no_other_and_unused_keys_are_forgotten() {
        let mutex = KeyedMutex::default();
        let held = mutex.lock(0).await;
        for key in 1..5000 {
            assert!(
                tokio::task::unconstrained(mutex.lock(key))
                    .now_or_never()
                    .is_some()
            );
        }
        assert!(locked(&mutex.0).len() < 16);
        assert!(mutex.lock(0).now_or_never().is_none());
        drop(held);
        assert!(mutex.lock(0).now_or_never().is_some());
    }
}
