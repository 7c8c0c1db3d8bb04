//! Colours by severity, for a terminal that wants them.

use std::env;
use std::io::{self, IsTerminal};

use crate::health::{Health, Severity};

/// The ANSI codes.
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Colours {
    On,
    Off,
}

impl Colours {
    pub(super) fn for_stdout() -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
        if io::stdout().is_terminal() && !is_refused && !is_dumb {
            Self::On
        } else {
            Self::Off
        }
    }

    /// A retired certificate is neither good nor bad.
    pub(super) fn by_health(self, text: &str, health: &Health) -> String {
        if health.is_retired() {
            return text.into();
        }
        self.by_severity(text, health.severity)
    }

    pub(super) fn by_severity(self, text: &str, severity: Severity) -> String {
        if self == Self::Off {
            return text.into();
        }
        let colour = match severity {
            Severity::Ok => GREEN,
            Severity::Warning => YELLOW,
            Severity::Critical => RED,
        };
        format!("\x1b[{colour}m{text}\x1b[0m")
    }
}
