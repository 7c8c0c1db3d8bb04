//! What runs behind `run`, and behind every command that changes something.
//!
//! The [`scheduler`] decides when jobs run. The driver feeds it events and carries out its actions,
//! the supervisor keeps each job's deadlines, and the runner calls the job itself. Everyone else
//! reaches the engine through a [`Handle`].

mod config;
mod driver;
mod fleet;
mod handle;
mod publish;
mod queries;
mod runner;
pub mod scheduler;
mod shared;
mod supervisor;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::driver::Driver;
pub use self::handle::Handle;
#[cfg(test)]
pub use self::handle::REFRESH_LIMIT;
pub use self::shared::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Works on every certificate, for ever.
    Daemon,
    /// Works only on what commands ask for.
    OneShot {
        /// The first command has just read the config, so the engine need not.
        is_config_fresh: bool,
    },
}

/// The task ends when the engine has been told to stop or drain, and has stored everything.
pub fn start(shared: Arc<Shared>, mode: Mode) -> (Handle, JoinHandle<()>) {
    let (sender, inbox) = mpsc::unbounded_channel();
    let handle = Handle::new(shared, sender);
    let driver = Driver::new(handle.clone(), mode);
    (handle, tokio::spawn(driver.run(inbox)))
}
