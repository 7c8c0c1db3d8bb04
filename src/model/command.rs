//! What the operator lets certkeeper run, and where it finds a secret.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    /// The folder of the config file that holds it, where relative paths start.
    pub directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// Run without a shell. Never empty.
    Argv(Vec<String>),
    /// Run by `sh -c`.
    Shell(String),
}

impl Command {
    /// The same for the same command in another folder, so that moving a config runs nothing again.
    pub fn fingerprint(&self) -> Fingerprint {
        match &self.program {
            Program::Argv(words) => Fingerprint::of_parts(words),
            Program::Shell(line) => Fingerprint::of(line),
        }
    }
}

/// The program alone: arguments may hold a token, and this text reaches logs and `status`.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = match &self.program {
            Program::Argv(words) => words.first().map(String::as_str),
            Program::Shell(line) => line
                .split_whitespace()
                .next()
                .filter(|word| !word.contains('=')),
        };
        f.write_str(&text::one_line(program.unwrap_or("sh"), 120))?;
        // The first of several commands may not be the one that failed.
        match &self.program {
            Program::Shell(line) if line.trim().contains([';', '&', '|', '\n']) => {
                f.write_str(" …")
            }
            _ => Ok(()),
        }
    }
}

/// Where a secret lies. The value is read when it is needed, and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    File(PathBuf),
    Env(String),
    /// A name under systemd's `$CREDENTIALS_DIRECTORY`.
    Credential(String),
}
