//! Setting a certificate up for the operator: `add`, `attach` and `detach`.

mod add;
mod attach;
mod detach;
mod edits;

pub use self::add::{AddOptions, NameOrDomain, add};
pub use self::attach::{AttachOptions, attach};
pub use self::detach::{DetachOptions, detach};
