//! Reading the trees of other ACME clients.
