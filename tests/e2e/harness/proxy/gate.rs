//! Stopping an order at a chosen step.

use std::sync::{Arc, Condvar, Mutex};

use crate::harness::wait_until;

/// Holds requests or answers back until it is opened or dropped.
pub struct Gate(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// The gate, and the function that waits at it.
    pub(super) fn closed() -> (Self, impl Fn() + Send + Sync + 'static) {
        let shared = Arc::new((Mutex::new(State::default()), Condvar::new()));
        let gate = Self(shared.clone());
        let wait = move || {
            let mut state = shared.0.lock().unwrap();
            state.arrivals += 1;
            drop(shared.1.wait_while(state, |state| !state.open).unwrap());
        };
        (gate, wait)
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().unwrap().arrivals
    }

    #[track_caller]
    pub fn wait_for_arrival(&self) {
        wait_until("a request arrives at the gate", || self.arrivals() > 0);
    }

    /// Lets everything through, now and from now on.
    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().open = true;
        self.0.1.notify_all();
    }
}
