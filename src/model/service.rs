//! A `[service.*]` section. A ledger keeps a copy where a reload may be owed after the section is gone.

use std::path::PathBuf;
use std::time::Duration;

pub use nix::sys::signal::Signal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Command;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub reload: Reload,
    pub test: Option<Command>,
    pub timeout: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<super::window::ReloadWindow>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reload {
    /// `names` has several entries only for a predefined service whose unit differs between distributions.
    Unit {
        names: Vec<String>,
        restart: bool,
    },
    Command(Command),
    Container {
        name: String,
        /// Such as `SIGHUP`. Without one, it is restarted.
        signal: Option<String>,
        socket: Option<PathBuf>,
    },
    Signal {
        pid_file: PathBuf,
        /// Stored by name, since the numbers differ between architectures.
        #[serde(serialize_with = "write_signal", deserialize_with = "read_signal")]
        signal: Signal,
    },
}

fn write_signal<S: Serializer>(signal: &Signal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(signal.as_str())
}

fn read_signal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Signal, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}
