//! Lets the crash test kill a debug build at any durable step. Release builds hold none of it.

/// Marks a durable step. With `CERTKEEPER_CRASH_AT=N`, the process kills itself at the Nth.
#[cfg(debug_assertions)]
pub fn point() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static FATAL: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var("CERTKEEPER_CRASH_AT").ok()?.parse().ok());
    static PASSED: AtomicU64 = AtomicU64::new(0);
    if FATAL.is_some_and(|fatal| PASSED.fetch_add(1, Ordering::SeqCst) + 1 == fatal) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}

#[cfg(not(debug_assertions))]
pub fn point() {}
