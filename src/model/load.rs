//! What a CA's answers tell about its load.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answered {
    /// From the sending of the request, so without the time to connect.
    After(RequestKind, Duration),
    /// A 429, a 503, or no answer in time.
    Overloaded,
}

/// Requests that cost a CA about the same each time, so that their delays can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKind {
    Nonce,
    NewOrder,
    Authorization,
    Poll,
    Finalize,
}
