//! A revoked certificate is replaced everywhere.
