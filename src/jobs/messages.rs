//! What a job has to say to the command that waits for it.

use std::fmt::Display;

/// Finished lines of text: `lines` for standard output, and `problems` for standard error.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    pub lines: Vec<String>,
    pub problems: Vec<String>,
}

impl Messages {
    pub fn line(line: impl Into<String>) -> Self {
        Self {
            lines: vec![line.into()],
            problems: Vec::new(),
        }
    }

    pub fn problem(problem: impl Display) -> Self {
        Self {
            lines: Vec::new(),
            problems: vec![problem.to_string()],
        }
    }

    pub fn add(&mut self, more: Self) {
        self.lines.extend(more.lines);
        self.problems.extend(more.problems);
    }
}
