//! Root in other users' folders, and secrets that must stay secret.
