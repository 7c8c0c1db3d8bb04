//! Commands that run around an order, or answer its challenges.
