//! How mistakes are shown.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Diagnostic;
use crate::model::text::one_line;

/// The main file is bad or unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    /// Every mistake, those in `conf.d/` too. Never empty.
    pub problems: Vec<Diagnostic>,
    /// The file's `state_dir`, if that much of it can be read, so that a command can still find the daemon.
    pub state_dir: Option<PathBuf>,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            write!(f, "{}{problem}", if index == 0 { "" } else { "\n\n" })?;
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

impl Diagnostic {
    /// Whether it is about a section that is used but not declared.
    pub fn is_unknown_reference_to(&self, section: &str) -> bool {
        self.unknown_section.as_deref() == Some(section)
    }

    pub(super) fn in_file(file: &Path, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            message: message.into(),
            fix: fix.into(),
            unknown_section: None,
        }
    }
}

/// Several lines, with no newline at the end.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = one_line(&self.file.to_string_lossy(), 500);
        let message = one_line(&self.message, 1000);
        match &self.line {
            None => writeln!(f, "{file}: {message}")?,
            Some((number, text)) => {
                let text = if looks_secret(text) {
                    without_value(text)
                } else {
                    one_line(text, 200)
                };
                writeln!(f, "{file}:{number}: {message}\n  {number} | {text}")?;
            }
        }
        write!(f, "  fix: {}", one_line(&self.fix, 1000))
    }
}

/// A line's key alone.
pub(super) fn without_value(line: &str) -> String {
    const HIDDEN: &str = "(hidden, since it may hold a secret)";
    let key = line.split_once('=').map(|(key, _)| key.trim());
    match key.filter(|key| {
        key.chars()
            .all(|c| c.is_ascii_lowercase() || "_-.".contains(c))
    }) {
        Some(key) => format!("{} = {HIDDEN}", one_line(key, 60)),
        None => HIDDEN.into(),
    }
}

/// Errors reach logs, so this errs on the side of hiding.
pub fn looks_secret(line: &str) -> bool {
    has_secret_key(line)
        || has_url_with_password(line)
        || has_random_word(line)
        || line.contains("PRIVATE KEY")
}

fn has_secret_key(line: &str) -> bool {
    const MARKS: [&str; 9] = [
        "secret",
        "token",
        "pass",
        "hmac",
        "webhook",
        "heartbeat",
        "authorization",
        "apikey",
        "credentials",
    ];
    let line = line.to_ascii_lowercase().replace('-', "_");
    line.split_inclusive(['=', ':'])
        .filter_map(|part| part.strip_suffix(['=', ':']))
        .any(|before| {
            let before = before.trim_end_matches([' ', '\t', '"', '\'']);
            let key = before
                .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
                .unwrap_or_default();
            let is_reference = ["_file", "_env", "_credential"]
                .iter()
                .any(|suffix| key.ends_with(suffix));
            let is_key = (key == "key" || key.ends_with("_key")) && key != "reuse_key";
            !is_reference && (is_key || MARKS.iter().any(|mark| key.contains(mark)))
        })
        || ["__token", "__password", "__secret"]
            .iter()
            .any(|flag| line.contains(flag))
        || [
            "secret",
            "password",
            "api_token",
            "hmac_key",
            "webhook",
            "heartbeat",
        ]
        .iter()
        .any(|key| {
            line.trim_start()
                .strip_prefix(key)
                .is_some_and(|rest| rest.starts_with([' ', '"']))
        })
}

fn has_url_with_password(line: &str) -> bool {
    line.trim_start().starts_with("proxy") && line.contains('@')
        || line.split("://").skip(1).any(|rest| {
            rest.split(['"', ' '])
                .next()
                .is_some_and(|url| url.contains('@'))
        })
}

fn has_random_word(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| {
            let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
            word.len() >= 20 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
        })
}
