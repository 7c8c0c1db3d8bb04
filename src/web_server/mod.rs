//! The configs of nginx and Apache: which sites they serve, and the edits that a person's command makes.
