//! Hosts that only receive.
