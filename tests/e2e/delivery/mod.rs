//! Getting certificates into use, with real servers.
