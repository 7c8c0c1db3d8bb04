//! Takes an account over from another client, and hands it back.
