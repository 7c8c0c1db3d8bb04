//! What certkeeper owns: listing, removal, upgrades and backups.
