//! The rest of ACME: every challenge, every kind of CA, and accounts.
