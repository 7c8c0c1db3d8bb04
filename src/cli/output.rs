//! Results on standard output, errors on standard error, and exit codes.

use std::io::Write;

use super::log;
use crate::command::Outcome;
use crate::config::Rejected;
use crate::model::Problem;
use crate::model::text::{escaped, one_line};
use crate::os::file::FileError;
use crate::os::stderr;
use crate::store::db::StoreError;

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

/// Why a command could not go on.
#[derive(Debug)]
pub struct CliError {
    pub exit: Exit,
    pub message: String,
}

impl CliError {
    pub fn misuse(message: impl Into<String>) -> Self {
        Self {
            exit: Exit::Misuse,
            message: message.into(),
        }
    }

    /// The problems of an outcome that holds nothing else of use.
    pub fn of(outcome: &Outcome) -> Self {
        let problems: Vec<_> = outcome
            .problems
            .iter()
            .map(|problem| printable(problem))
            .collect();
        Self {
            exit: if outcome.misuse {
                Exit::Misuse
            } else {
                Exit::Problem
            },
            message: problems.join("\n"),
        }
    }
}

impl From<Problem> for CliError {
    fn from(problem: Problem) -> Self {
        problem.to_string().into()
    }
}

impl From<String> for CliError {
    fn from(message: String) -> Self {
        Self {
            exit: Exit::Problem,
            message,
        }
    }
}

impl From<FileError> for CliError {
    fn from(error: FileError) -> Self {
        error.to_string().into()
    }
}

impl From<StoreError> for CliError {
    fn from(error: StoreError) -> Self {
        error.to_string().into()
    }
}

impl From<Rejected> for CliError {
    fn from(rejected: Rejected) -> Self {
        Self::misuse(rejected.to_string())
    }
}

/// Prints an outcome, and gives its exit code.
pub fn conclude(outcome: &Outcome) -> Exit {
    print_lines(outcome.lines.iter().map(|line| printable(line)));
    outcome
        .warnings
        .iter()
        .for_each(|line| warning(&printable(line)));
    outcome
        .problems
        .iter()
        .for_each(|line| error(&printable(line)));
    match outcome {
        Outcome { misuse: true, .. } => Exit::Misuse,
        Outcome { problems, .. } if problems.is_empty() => Exit::Success,
        _ => Exit::Problem,
    }
}

/// Escapes the command's own arguments where they are quoted. Other foreign text needs `printable`.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    print_verbatim(
        lines
            .into_iter()
            .map(|line| log::escape_arguments(line.as_ref()).into_owned()),
    );
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), CliError> {
    print_verbatim([serde_json::to_string_pretty(value)
        .map_err(|error| format!("cannot write JSON: {error}"))?]);
    Ok(())
}

/// A reader that has gone away, such as `head`, is no error.
fn print_verbatim(lines: impl IntoIterator<Item = String>) {
    // Both may go to one terminal, where the log's lines come first.
    stderr::flush();
    let mut stdout = std::io::BufWriter::new(std::io::stdout().lock());
    let _ = lines
        .into_iter()
        .try_for_each(|line| writeln!(stdout, "{line}"))
        .and_then(|()| stdout.flush());
}

pub fn error(message: &str) {
    log::message(tracing::Level::ERROR, message);
}

pub fn warning(message: &str) {
    log::message(tracing::Level::WARN, message);
}

/// One line that cannot drive a terminal, whatever a path or a CA put into it.
pub fn printable(line: &str) -> String {
    one_line(line, 5000)
}

/// Parses the command line, or prints what is wrong with it and exits.
pub(super) fn parse_arguments<T: clap::Parser>() -> T {
    let error = match T::try_parse() {
        Ok(arguments) => return arguments,
        Err(error) if error.use_stderr() => error,
        Err(help) => help.exit(),
    };
    // clap quotes arguments as they are, so it is asked again with escaped ones.
    let arguments: Vec<_> = std::env::args_os()
        .map(|word| escaped(&word.to_string_lossy()))
        .collect();
    let error = T::try_parse_from(&arguments)
        .err()
        .filter(clap::Error::use_stderr)
        .unwrap_or(error);
    let message = log::harmless(&error.to_string());
    stderr::write(format!("{message}\n"));
    // To Nagios, 2 would mean that a certificate is in a critical state.
    if arguments
        .iter()
        .any(|word| word.split('=').next() == Some("--nagios"))
    {
        print_lines([format!(
            "CERTKEEPER UNKNOWN - {}",
            message.lines().next().unwrap_or_default().replace('|', "/")
        )]);
        std::process::exit(Exit::Unknown as i32);
    }
    std::process::exit(Exit::Misuse as i32)
}
