//! The changes that deliveries make to a record are in `plan::delivery::change`.
