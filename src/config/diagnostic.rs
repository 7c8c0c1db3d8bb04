//! Mistakes in a config, and how they are shown.

use std::fmt;
use std::path::{Path, PathBuf};

use super::redact::{looks_secret, without_value};
use crate::model::text::one_line;

/// One mistake in a config file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: PathBuf,
    /// The line's number and its text.
    pub line: Option<(usize, String)>,
    pub message: String,
    pub fix: String,
    /// The name of the section that it refers to, if the mistake is that none has that name.
    pub unknown_section: Option<Box<str>>,
}

impl Diagnostic {
    /// A mistake that concerns a whole file, and no one line of it.
    pub(super) fn in_file(file: &Path, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            message: message.into(),
            fix: fix.into(),
            unknown_section: None,
        }
    }

    pub(super) fn line_number(&self) -> Option<usize> {
        self.line.as_ref().map(|(number, _)| *number)
    }

    /// Whether it is about a section that is used but not declared.
    pub fn is_unknown_reference_to(&self, section: &str) -> bool {
        self.unknown_section.as_deref() == Some(section)
    }

    /// On one line, and without the offending text, which may be a misplaced secret.
    pub fn summary(&self) -> String {
        let Self { message, fix, .. } = self;
        let file = self.file.display();
        let summary = match self.line_number() {
            Some(number) => format!("{file}:{number}: {message}; {fix}"),
            None => format!("{file}: {message}; {fix}"),
        };
        one_line(&summary, 1000)
    }
}

/// Several lines, with no newline at the end.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = one_line(&self.file.to_string_lossy(), 500);
        let message = one_line(&self.message, 1000);

        if let Some((number, text)) = &self.line {
            let shown = if looks_secret(text) {
                without_value(text)
            } else {
                one_line(text, 200)
            };
            writeln!(f, "{file}:{number}: {message}")?;
            writeln!(f, "  {number} | {shown}")?;
        } else {
            writeln!(f, "{file}: {message}")?;
        }

        write!(f, "  fix: {}", one_line(&self.fix, 1000))
    }
}

/// The main file is bad or unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    /// Every mistake, those in `conf.d/` too. Never empty.
    pub problems: Vec<Diagnostic>,
    /// The file's `state_dir`, if that much can be read, so that a command still finds the daemon.
    pub state_dir: Option<PathBuf>,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for problem in &self.problems {
            write!(f, "{separator}{problem}")?;
            separator = "\n\n";
        }
        Ok(())
    }
}

impl std::error::Error for Rejected {}

impl From<Diagnostic> for Rejected {
    fn from(problem: Diagnostic) -> Self {
        Self {
            problems: vec![problem],
            state_dir: None,
        }
    }
}
