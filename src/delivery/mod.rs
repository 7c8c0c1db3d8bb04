//! Gets a certificate to those who use it. What is owed, and when to try again, is decided elsewhere.

pub mod hook;
pub mod output;
pub mod reload;
#[cfg(test)]
mod test_servers;
pub mod verify;
