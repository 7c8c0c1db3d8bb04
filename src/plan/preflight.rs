//! When the early-warning checks are due, and which of their findings count against a certificate.
