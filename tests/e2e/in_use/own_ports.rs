//! A service is seen in use at its own ports.
