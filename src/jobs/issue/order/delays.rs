//! How long each CA tends to take, as this process has learnt it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::os::sync::locked;
use crate::plan::order::polling;

pub type CaDelays = Mutex<HashMap<(String, bool), Duration>>;

/// What an order waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    Validation,
    Issuance,
}

pub fn get(delays: &CaDelays, directory: &str, awaited: Awaited) -> Duration {
    let key = (directory.to_owned(), awaited == Awaited::Validation);
    locked(delays)
        .get(&key)
        .copied()
        .unwrap_or(polling::FIRST_GUESS)
}

pub fn set(delays: &CaDelays, directory: &str, awaited: Awaited, delay: Duration) {
    locked(delays).insert(
        (directory.to_owned(), awaited == Awaited::Validation),
        delay,
    );
}
