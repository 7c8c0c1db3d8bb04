//! Turns the parser's errors into diagnostics that name the usual causes.

use std::ops::Range;

use toml::de::Error;

use super::SMART_QUOTES;
use crate::config::Diagnostic;
use crate::config::source::Source;

/// Bounds the search for the first of two equal keys.
const SEARCHED_LINES: usize = 1000;

/// `start` is the offset in the file of the text that was parsed.
pub fn explain(source: &Source, start: usize, error: &Error) -> Diagnostic {
    let offset = offset_of(source, start, error);
    let line = source.line(offset).text.trim_matches([' ', '\t']);

    // The parser's errors have no kind, only a message.
    if error.message() == "duplicate key" {
        let mut message = String::from("this key is defined twice");
        if let Some(earlier) = earlier_key(source, start..offset, line) {
            message += &format!(": here and at {}", source.describe(earlier));
        }
        return source.diagnostic(offset, message, "remove one of the two");
    }

    let (cause, fix) = match foreign_text(line) {
        Some(ForeignText { cause, fix }) => (cause, fix),
        None => (error.message(), fix_for(line, error)),
    };
    source.diagnostic(offset, format!("this is not valid TOML: {cause}"), fix)
}

/// The offset in the file of an error. One that is noticed at the start of a later line, or at the
/// end, belongs to the last text before it.
pub fn offset_of(source: &Source, start: usize, error: &Error) -> usize {
    let span = error.span().unwrap_or_default();
    let before = source
        .text
        .get(start..start + span.start)
        .unwrap_or_default();
    let trimmed = before.trim_end();

    if span.is_empty() && before.ends_with('\n') && !trimmed.is_empty() {
        return start + trimmed.len() - 1;
    }
    start + span.start
}

/// The offset of the first line in `before` that sets the same key as `line`.
fn earlier_key(source: &Source, before: Range<usize>, line: &str) -> Option<usize> {
    let key = key_of(line)?;

    let mut offset = before.start;
    let lines = source.text.get(before)?.split_inclusive('\n');
    for earlier in lines.take(SEARCHED_LINES) {
        if key_of(earlier) == Some(key) {
            return Some(offset);
        }
        offset += earlier.len();
    }
    None
}

fn key_of(line: &str) -> Option<&str> {
    let (key, _) = line.split_once('=')?;
    Some(key.trim())
}

/// Without its comment.
fn value_of(line: &str) -> Option<&str> {
    let (_, value) = line.split_once('=')?;
    value.split('#').next().map(str::trim)
}

/// Something that came into the file by pasting or merging, and that the parser does not name.
struct ForeignText {
    cause: &'static str,
    fix: &'static str,
}

fn foreign_text(line: &str) -> Option<ForeignText> {
    const MERGE_MARKERS: [&str; 3] = ["<<<<<<<", "=======", ">>>>>>>"];
    let is_odd_space =
        |c: char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    let found = |cause, fix| Some(ForeignText { cause, fix });

    if line.contains(SMART_QUOTES) {
        return found(
            "it has typographic (smart) quotes",
            "replace them with straight quotes: \"",
        );
    }
    if line.contains(is_odd_space) {
        return found(
            "it has a no-break space or an invisible character",
            "type the line again with plain spaces",
        );
    }
    if line.contains(|c: char| c.is_control() && c != '\t') {
        return found(
            "it has a control character",
            "remove it, and save the file as plain UTF-8 text",
        );
    }
    if MERGE_MARKERS.iter().any(|marker| line.starts_with(marker)) {
        return found("it is the marker of a merge conflict", "finish the merge");
    }
    if line.starts_with("```") {
        return found("it is a Markdown code fence", "remove the line");
    }
    None
}

/// The fix for the habits that people bring from other formats.
fn fix_for(line: &str, error: &Error) -> &'static str {
    const BOOLEANS: [&str; 6] = ["yes", "no", "on", "off", "true", "false"];
    let value = value_of(line);

    if line.starts_with(';') || line.starts_with("//") {
        return "start a comment with `#`";
    }
    if line.starts_with("mode") && value.is_some_and(|value| value.starts_with('0')) {
        return "put the mode in quotes, as in mode = \"0640\"";
    }
    if error.message().contains("escape") {
        return "double each backslash, or put the string in single quotes";
    }

    match value {
        None if line.starts_with('[') => {
            "write a header as [certificate.web], or as [certificate.\"example.org\"] for a name \
             with dots"
        }
        None => "write `key = value`, and close each quote and bracket above",
        Some(value) if BOOLEANS.contains(&value.to_lowercase().as_str()) => {
            "write `true` or `false`, in lower case"
        }
        Some(_) => {
            "put strings in quotes, separate a list's entries with commas, and close each quote \
             and bracket"
        }
    }
}
