//! What a job has to say to the command that waits for it.

use crate::model::Problem;

/// `lines` are for standard output, and `problems` for standard error.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    pub lines: Vec<String>,
    pub problems: Vec<Problem>,
}

impl Messages {
    pub fn line(line: impl Into<String>) -> Self {
        Self {
            lines: vec![line.into()],
            problems: Vec::new(),
        }
    }

    pub fn problem(problem: Problem) -> Self {
        Self {
            lines: Vec::new(),
            problems: vec![problem],
        }
    }

    pub fn add(&mut self, more: Self) {
        self.lines.extend(more.lines);
        self.problems.extend(more.problems);
    }
}
