//! Telling the operator about the edits of a web server's config.

use crate::command::{Console, Exit, printable};
use crate::model::text;
use crate::web_server::Report;

/// `patch` needs these in a diff as they are.
const KEPT_IN_DIFF: [char; 2] = ['\t', '\r'];

pub(super) fn show(console: &dyn Console, report: &Report) -> Exit {
    let mut lines = Vec::new();
    for server in &report.recovered {
        lines.push(format!(
            "Took back an interrupted edit of the config of {server}."
        ));
    }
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
    show_problems(console, report);
    Exit::success_if(report.problems.is_empty())
}

pub(super) fn show_dry_run(console: &dyn Console, report: &Report) -> Exit {
    if !report.problems.is_empty() {
        show_problems(console, report);
        console.say("Nothing was changed.");
        return Exit::Problem;
    }

    let lines: Vec<_> = report
        .diff
        .split_terminator('\n')
        .map(printable_diff_line)
        .collect();
    console.print(&lines);
    Exit::Success
}

fn show_problems(console: &dyn Console, report: &Report) {
    for problem in &report.problems {
        console.error(&problem.to_string());
    }
}

fn printable_diff_line(line: &str) -> String {
    let mut shown = String::new();
    for piece in line.split_inclusive(KEPT_IN_DIFF) {
        let text = piece.trim_end_matches(KEPT_IN_DIFF);
        shown += &printable(text);
        shown += &piece[text.len()..];
    }
    shown
}
