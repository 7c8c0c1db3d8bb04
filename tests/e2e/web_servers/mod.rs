//! `sites`, `attach` and `detach`, against the real nginx and Apache.
