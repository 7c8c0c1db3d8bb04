//! The nonces that answers have brought, so that a signed request need not ask for one first.

use std::collections::VecDeque;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

/// More than the requests that are usually in flight.
const CAPACITY: usize = 256;
/// A CA forgets its nonces after a while.
const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct NoncePool(VecDeque<Nonce>);

struct Nonce {
    value: HeaderValue,
    received_at: Instant,
}

impl NoncePool {
    pub fn add(&mut self, value: HeaderValue) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(Nonce {
            value,
            received_at: Instant::now(),
        });
    }

    /// The newest nonce: after a CA has restarted, that is the only good one.
    pub fn take(&mut self) -> Option<HeaderValue> {
        let nonce = self.0.pop_back()?;
        if nonce.received_at.elapsed() >= MAX_AGE {
            return None;
        }
        Some(nonce.value)
    }
}
