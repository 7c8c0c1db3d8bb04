//! A renewal that is going to fail is known long before it is due.
