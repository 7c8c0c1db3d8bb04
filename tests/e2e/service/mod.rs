//! certkeeper as a systemd service. `tests/systemd/run` does the rest, under a real systemd.

mod edits;
mod notify;
mod unprivileged;
