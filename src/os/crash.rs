//! Lets the crash tests kill a debug build at any durable step. Release builds hold none of it.

/// Marks a durable step. With `CERTKEEPER_CRASH_AT=N`, the process kills itself at the Nth. With
/// `CERTKEEPER_FREEZE_AT=N`, it stops there until it gets SIGCONT.
pub fn point() {
    #[cfg(debug_assertions)]
    trigger::count_step();
}

#[cfg(debug_assertions)]
mod trigger {
    use std::env;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use signal_hook::consts::{SIGKILL, SIGSTOP};
    use signal_hook::low_level::raise;

    static TRIGGER: LazyLock<Option<Trigger>> = LazyLock::new(|| {
        Trigger::from_variable("CERTKEEPER_CRASH_AT", SIGKILL)
            .or_else(|| Trigger::from_variable("CERTKEEPER_FREEZE_AT", SIGSTOP))
    });
    static STEPS_PASSED: AtomicU64 = AtomicU64::new(0);

    pub fn count_step() {
        let Some(trigger) = &*TRIGGER else {
            return;
        };

        let step = STEPS_PASSED.fetch_add(1, Ordering::SeqCst) + 1;
        if step == trigger.step {
            let _ = raise(trigger.signal);
        }
    }

    struct Trigger {
        step: u64,
        signal: i32,
    }

    impl Trigger {
        fn from_variable(name: &str, signal: i32) -> Option<Self> {
            let step = env::var(name).ok()?.parse().ok()?;
            Some(Self { step, signal })
        }
    }
}
