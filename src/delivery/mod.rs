//! Getting a certificate into use: outputs, reloads and verification.
