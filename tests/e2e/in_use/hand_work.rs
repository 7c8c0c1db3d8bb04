//! Files that an operator puts in by hand, and states that are restored.
