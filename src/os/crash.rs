//! Lets the crash test kill a debug build at any durable step. Release builds hold none of it.

/// Marks a durable step. With `CERTKEEPER_CRASH_AT=N`, the process kills itself at the Nth, and with
/// `CERTKEEPER_FREEZE_AT=N` it stops there until it gets SIGCONT.
#[cfg(debug_assertions)]
pub fn point() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use nix::sys::signal::{Signal, raise};

    static FATE: LazyLock<Option<(u64, Signal)>> = LazyLock::new(|| {
        let fates = [
            ("CERTKEEPER_CRASH_AT", Signal::SIGKILL),
            ("CERTKEEPER_FREEZE_AT", Signal::SIGSTOP),
        ];
        fates
            .into_iter()
            .find_map(|(name, signal)| Some((std::env::var(name).ok()?.parse().ok()?, signal)))
    });
    static PASSED: AtomicU64 = AtomicU64::new(0);
    if let Some((_, signal)) =
        FATE.filter(|(step, _)| PASSED.fetch_add(1, Ordering::SeqCst) + 1 == *step)
    {
        let _ = raise(signal);
    }
}

#[cfg(not(debug_assertions))]
pub fn point() {}
