//! How long each CA tends to take, as this process has learnt it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::os::sync::locked;
use crate::plan::order::polling;

/// By the CA's directory, and what is awaited.
#[derive(Default)]
pub struct CaDelays(Mutex<HashMap<(String, Awaited), Duration>>);

/// What an order waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    Validation,
    Issuance,
}

impl CaDelays {
    pub fn get(&self, directory: &str, awaited: Awaited) -> Duration {
        let key = (directory.to_owned(), awaited);
        locked(&self.0)
            .get(&key)
            .copied()
            .unwrap_or(polling::FIRST_GUESS)
    }

    pub fn set(&self, directory: &str, awaited: Awaited, delay: Duration) {
        locked(&self.0).insert((directory.to_owned(), awaited), delay);
    }
}
