//! Telling the operator about the edits of a web server's config.

use crate::command::{Console, Exit};
use crate::model::{Problem, text};
use crate::web_server::Report;

/// `patch` needs these in a diff as they are.
const KEPT_IN_DIFF: [char; 2] = ['\t', '\r'];

pub(super) fn show(console: &dyn Console, report: &Report) -> Exit {
    show_warnings(console, &report.recovered);

    let mut lines = Vec::new();
    for path in &report.edited {
        lines.push(format!("Edited {}", text::path(path)));
    }
    for server in &report.stopped {
        lines.push(format!("{server} is not running, so it was not reloaded."));
    }
    for name in &report.deferred {
        lines.push(format!(
            "{name} gets its TLS lines once it is issued. \
             Run: certkeeper renew {name} && certkeeper attach {name}"
        ));
    }

    console.print(&lines);
    show_warnings(console, &report.warnings);
    show_problems(console, report);
    Exit::success_if(report.problems.is_empty())
}

pub(super) fn show_dry_run(console: &dyn Console, report: &Report) -> Exit {
    if !report.problems.is_empty() {
        show_problems(console, report);
        console.say("Nothing was changed.");
        return Exit::Problem;
    }

    print_diff(console, &report.diff);
    Exit::Success
}

pub(super) fn print_diff(console: &dyn Console, diff: &str) {
    let lines: Vec<_> = diff
        .split_terminator('\n')
        .map(printable_diff_line)
        .collect();
    console.print(&lines);
}

pub(super) fn show_warnings(console: &dyn Console, warnings: &[Problem]) {
    for warning in warnings {
        console.warning(&printable_lines(warning));
    }
}

pub(super) fn show_problems(console: &dyn Console, report: &Report) {
    for problem in &report.problems {
        show_problem(console, problem);
    }
}

pub(super) fn show_problem(console: &dyn Console, problem: &Problem) {
    console.error(&printable_lines(problem));
}

fn printable_lines(problem: &Problem) -> String {
    let lines: Vec<_> = problem.to_string().lines().map(text::escaped).collect();
    lines.join("\n")
}

fn printable_diff_line(line: &str) -> String {
    let mut shown = String::new();
    for piece in line.split_inclusive(KEPT_IN_DIFF) {
        let plain = piece.trim_end_matches(KEPT_IN_DIFF);
        shown += &text::escaped(plain);
        shown += &piece[plain.len()..];
    }
    shown
}
