//! What the files and the config mean for a record: drift, renames and removal.
