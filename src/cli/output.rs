//! Results go to standard output, and errors and warnings to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tracing::Level;

use super::log;
use crate::command::{CommandError, CommandOutcome, Console, Exit, Progress};
use crate::model::Problem;
use crate::os::{self, stderr};

const SPINNER: [char; 4] = ['|', '/', '-', '\\'];
/// Progress is reported twice a second.
const SPINNER_STEP_MILLIS: i64 = 500;

pub struct Terminal;

impl Console for Terminal {
    fn print(&self, lines: &[String]) {
        print_lines(lines);
    }

    fn warning(&self, message: &str) {
        warning(message);
    }

    fn error(&self, message: &str) {
        error(message);
    }

    fn progress(&self, progress: Option<Progress>) {
        log::progress(progress.map(progress_line).as_deref());
    }
}

/// Prints an outcome, and gives its exit code.
pub fn show(outcome: &CommandOutcome) -> Exit {
    let console: &dyn Console = &Terminal;
    console.show(outcome)
}

/// Escapes the command's own arguments where they are quoted. Other foreign text needs `printable`.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    let escape = |line: &str| log::escape_arguments(line).into_owned();
    print_verbatim(lines.into_iter().map(|line| escape(line.as_ref())));
}

pub fn print_json(value: &impl Serialize) -> Result<(), CommandError> {
    let json = serde_json::to_string_pretty(value)
        .map_err(|error| Problem::new(error).context("cannot write JSON"))?;
    print_verbatim([json]);
    Ok(())
}

pub fn error(message: impl Display) {
    log::message(Level::ERROR, &message.to_string());
}

pub fn warning(message: impl Display) {
    log::message(Level::WARN, &message.to_string());
}

/// A reader that has gone away, such as `head`, is no error.
fn print_verbatim(lines: impl IntoIterator<Item = String>) {
    // Both streams may go to one terminal, where the log's lines come first.
    stderr::flush();

    let mut stdout = BufWriter::new(io::stdout().lock());
    for line in lines {
        if writeln!(stdout, "{line}").is_err() {
            return;
        }
    }
    let _ = stdout.flush();
}

fn progress_line(Progress { done, total }: Progress) -> String {
    let step = (os::now().millis() / SPINNER_STEP_MILLIS).unsigned_abs() as usize;
    let spinner = SPINNER[step % SPINNER.len()];
    if total == 0 {
        return format!("{spinner} working");
    }
    format!("{spinner} {done} of {total} certificates done")
}
