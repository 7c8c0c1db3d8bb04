//! The I/O that carries out what `plan` decides.
//!
//! Each job plans again from the stored facts when it starts, and stores its outcome, so any job
//! may be cut off or repeated. The engine only says when they run.

pub mod chains;
mod context;
pub mod deliver;
mod effects;
mod error;
pub mod fleet;
pub mod issue;
pub mod maintenance;
mod messages;
pub mod preflight;
pub mod reconcile;
pub mod state_lock;

pub use self::context::{Context, Control};
pub use self::effects::{Effects, RealEffects};
pub use self::error::JobError;
pub use self::messages::Messages;
