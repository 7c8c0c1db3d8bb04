//! Lets a simulation keep time and order on its own thread. Jobs get both from their `Effects`.
//! This is for the code below them, such as a local issuer.

use std::cell::RefCell;

use crate::model::Timestamp;

type Clock = Box<dyn Fn() -> Timestamp>;

thread_local! {
    static CLOCK: RefCell<Option<Clock>> = const { RefCell::new(None) };
}

/// While this lives, the thread's `os::now` is simulated, and `blocking` uses no other thread.
pub struct Simulated(());

impl Simulated {
    pub fn enter(clock: impl Fn() -> Timestamp + 'static) -> Self {
        CLOCK.set(Some(Box::new(clock)));
        Self(())
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        CLOCK.take();
    }
}

/// `None` outside a simulation.
pub(super) fn now() -> Option<Timestamp> {
    CLOCK.with_borrow(|clock| clock.as_ref().map(|clock| clock()))
}
