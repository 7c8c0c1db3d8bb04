//! Keys, certificates and the built-in CA. Nothing here does I/O or reads the clock.

mod blocks;
mod chain;
pub mod constraints;
mod crl;
pub mod csr;
mod key;
mod leaf;
mod placeholder;
mod public_key;
mod root;
mod signing;
mod subject;
#[cfg(test)]
pub mod tests;

pub use chain::{Chain, bundle};
pub use crl::Crl;
pub use csr::Csr;
pub use key::Key;
pub use leaf::{Leaf, covers};
pub use placeholder::{is_placeholder, placeholder};
pub use root::Root;
pub use subject::Subject;
