//! State that was altered, lost or misleading is read for what it is.
