//! What each command means for a record.
