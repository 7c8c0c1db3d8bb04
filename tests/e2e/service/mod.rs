//! Running under systemd, and the package.
