//! How a command ends: its exit code, and the error that stops it early.

use std::fmt;

use super::{CommandOutcome, Usage, printable};
use crate::config::Rejected;
use crate::model::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// Something that was asked for is not in place. Nagios reads it as a warning.
    Problem = 1,
    /// Bad usage, or a bad main config file. Nagios reads it as critical.
    Misuse = 2,
    /// Only for Nagios.
    Unknown = 3,
}

impl Exit {
    pub fn success_if(is_success: bool) -> Self {
        if is_success {
            Self::Success
        } else {
            Self::Problem
        }
    }
}

/// Why a command could not go on. It prints one problem to a line.
#[derive(Debug)]
pub struct CommandError {
    pub usage: Usage,
    pub problems: Vec<Problem>,
}

impl CommandError {
    pub fn misuse(problem: impl Into<Problem>) -> Self {
        Self {
            usage: Usage::Misuse,
            problems: vec![problem.into()],
        }
    }

    pub fn bad_config(rejected: Rejected) -> Self {
        Self::misuse(Problem::new(rejected))
    }

    /// The problems of an outcome that holds nothing else of use.
    pub fn of(outcome: &CommandOutcome) -> Self {
        let error = Self {
            usage: outcome.usage,
            problems: outcome.problems.clone(),
        };
        error.escaped()
    }

    /// For problems that quote foreign text, which must not start a line of its own.
    #[must_use]
    pub fn escaped(mut self) -> Self {
        for problem in &mut self.problems {
            problem.what = printable(&problem.what);
            problem.fix = problem.fix.as_deref().map(printable);
        }
        self
    }

    pub fn exit(&self) -> Exit {
        match self.usage {
            Usage::Valid => Exit::Problem,
            Usage::Misuse => Exit::Misuse,
        }
    }
}

impl<E: Into<Problem>> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self {
            usage: Usage::Valid,
            problems: vec![error.into()],
        }
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
