//! Work that many certificates share is done once.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use crate::os::sync::locked;

pub struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// Runs `work` for the first caller with this key. The others wait for its result.
    pub fn get_or_run(&self, key: K, work: impl Future<Output = V>) -> impl Future<Output = V> {
        // Each async function that it passes through would keep room for a copy.
        let work = Box::pin(work);
        async move {
            let cell = locked(&self.0).entry(key).or_default().clone();
            cell.get_or_init(|| work).await.clone()
        }
    }

    /// The result, if the work has been done.
    pub fn get(&self, key: &K) -> Option<V> {
        locked(&self.0).get(key)?.get().cloned()
    }
}

// Deriving it would ask for a default key and value.
impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
