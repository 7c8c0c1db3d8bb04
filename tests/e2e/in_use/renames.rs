//! A certificate keeps its facts through a rename.
