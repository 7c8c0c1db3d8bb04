//! Moving from another client, and adding a certificate by command.
