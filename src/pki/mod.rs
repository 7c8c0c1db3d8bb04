//! Keys, certificates and the built-in CA. Nothing here does I/O or reads the clock.

mod blocks;
mod chain;
pub(crate) mod constraints;
mod crl;
pub(crate) mod csr;
mod key;
mod leaf;
mod public_key;
mod root;
mod signing;
mod subject;
#[cfg(test)]
pub(crate) mod tests;

pub use chain::{Chain, bundle};
pub(crate) use crl::Crl;
pub use csr::Csr;
pub use key::Key;
pub use leaf::{Leaf, covers};
pub(crate) use root::is_placeholder;
pub use root::{Root, placeholder};
pub use subject::Subject;
