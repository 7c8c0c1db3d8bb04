//! A wall clock that the harness can move forward, with libfaketime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::process::{command, output};

pub struct Clock {
    library: String,
    file: PathBuf,
    ahead: Duration,
}

impl Clock {
    pub fn new(folder: &Path) -> Result<Self> {
        // The wrapper knows where its library is, but would stand between us and the process.
        let arguments = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
        let library = output(command("faketime", folder).args(arguments))?;

        let mut clock = Self {
            library: library.trim().into(),
            file: folder.join("clock"),
            ahead: Duration::ZERO,
        };
        clock.advance(Duration::ZERO)?;
        Ok(clock)
    }

    /// Makes the command go by this clock. Its monotonic clock and the times of files stay real.
    pub fn attach(&self, command: &mut Command) {
        command
            .env("LD_PRELOAD", &self.library)
            .env("FAKETIME_TIMESTAMP_FILE", &self.file)
            // To read the file whenever the time is asked for would count as the program's work.
            .env("FAKETIME_CACHE_DURATION", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1");
    }

    pub fn advance(&mut self, span: Duration) -> Result<()> {
        self.ahead += span;
        let new = self.file.with_extension("new");
        fs::write(&new, format!("+{}\n", self.ahead.as_secs()))?;
        Ok(fs::rename(new, &self.file)?)
    }
}
