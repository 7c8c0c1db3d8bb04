//! Whatever hangs costs its own certificate only.

mod mounts;
mod old_facts;
mod turns;

use crate::harness::certificate;

/// Certificates `c0`, `c1` and so on, each with the keys in `more`.
fn many(count: usize, more: &str) -> String {
    (0..count)
        .map(|n| {
            format!(
                "{}{more}\n",
                certificate(&format!("c{n}"), &[&format!("c{n}.test")])
            )
        })
        .collect()
}
