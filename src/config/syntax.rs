//! From text to a tree, and what can be saved of a file that is not TOML.
//!
//! After one slip, such as an open bracket, a parser misreads all that follows. So a broken file is cut at its
//! section headers and each piece is parsed alone: errors stay in their section, and the others are still checked.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use toml::de::{DeTable, Error};
use toml_parser::lexer::TokenKind;

use super::source::Source;
use super::tree::{Entry, Value};
use super::{Diagnostic, limits, tree};

#[derive(Default)]
pub struct Document {
    /// The top level, without the damaged sections.
    pub entries: Vec<Entry>,
    /// What the damaged pieces seem to hold. Good for names, not for values.
    pub damaged: Vec<Entry>,
    pub problems: Vec<Diagnostic>,
}

const SMART_QUOTES: [char; 7] = ['“', '”', '„', '‘', '’', '«', '»'];

/// Refuses a file that would take the parser gigabytes of memory.
pub fn check_size(source: &Source) -> Result<(), Diagnostic> {
    if source.text.len() <= limits::SECTION_TOKENS {
        return Ok(());
    }
    let (mut section_start, mut starts_line) = (0, true);
    for (count, token) in toml_parser::Source::new(&source.text).lex().enumerate() {
        if starts_line && token.kind() == TokenKind::LeftSquareBracket {
            section_start = count;
        }
        starts_line = token.kind() == TokenKind::Newline
            || (starts_line && token.kind() == TokenKind::Whitespace);
        let (what, limit, fix) = if count - section_start > limits::SECTION_TOKENS {
            (
                "section",
                limits::SECTION_TOKENS,
                "shorten it; a list can have at most 1000 entries",
            )
        } else if count > limits::FILE_TOKENS {
            (
                "file",
                limits::FILE_TOKENS,
                "split it into several files in conf.d",
            )
        } else {
            continue;
        };
        let message = format!(
            "this {what} is too large: it has more than {limit} keys, values and separators"
        );
        return Err(source.problem(token.span().start(), message, fix));
    }
    Ok(())
}

pub fn parse(source: &Source) -> Document {
    match DeTable::parse(&source.text) {
        Ok(table) => Document {
            entries: tree::entries(table.into_inner()),
            ..Document::default()
        },
        Err(error) => {
            let mut document = recover(source);
            if document.problems.is_empty() {
                document.problems.push(explain(source, 0, &error));
            }
            document
        }
    }
}

fn recover(source: &Source) -> Document {
    let mut document = Document::default();
    let mut headers = HashMap::new();
    // The good pieces, at their own offsets.
    let mut rest = String::with_capacity(source.text.len());
    for range in pieces(&source.text) {
        let piece = source.text.get(range.clone()).unwrap_or_default();
        if document.problems.len() >= limits::MISTAKES {
            rest.extend(std::iter::repeat_n('\n', piece.len()));
            document.damaged.extend(salvage(
                piece.lines().next().unwrap_or_default(),
                range.start,
            ));
            continue;
        }
        let mut problems = piece_problems(source, range.start, piece);
        if let Some(header) = table_header(piece) {
            let first = *headers.entry(header.clone()).or_insert(range.start);
            if first != range.start {
                let message = format!(
                    "[{}] is defined twice: here and at {}",
                    header.join("."),
                    source.place(first)
                );
                problems.push(source.problem(
                    range.start,
                    message,
                    "merge the two sections, or rename one",
                ));
            }
        }
        if problems.is_empty() {
            rest.push_str(piece);
        } else {
            rest.extend(std::iter::repeat_n('\n', piece.len()));
            document.problems.append(&mut problems);
            document.damaged.extend(salvage(piece, range.start));
        }
    }

    let (table, errors) = DeTable::parse_recoverable(&rest);
    let entries = tree::entries(table.into_inner());
    if errors.is_empty() {
        document.entries = without_damaged(entries, &document.damaged);
    } else {
        // Pieces that are good alone contradict each other.
        document.problems.extend(
            errors
                .iter()
                .take(limits::MISTAKES)
                .map(|error| explain(source, 0, error)),
        );
        document.problems.dedup_by(|a, b| a.line == b.line);
        document.damaged.extend(entries);
    }
    document
}

/// Cuts before each line that looks like a header, unless it is inside a multi-line string that ends.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let mut pieces = Vec::new();
    let (mut start, mut offset, mut string_end) = (0, 0, 0);
    for line in text.split_inclusive('\n') {
        let name = line
            .trim_start()
            .strip_prefix('[')
            .map(|rest| rest.trim_start_matches(['[', ' ']));
        if offset >= string_end
            && offset > start
            && name.is_some_and(|name| name.starts_with(char::is_alphabetic))
        {
            pieces.push(start..offset);
            start = offset;
        }
        let is_outside = offset >= string_end;
        offset += line.len();
        if is_outside
            && let Some(quotes) = ["\"\"\"", "'''"]
                .into_iter()
                .find(|q| line.matches(q).count() == 1)
        {
            string_end = text
                .get(offset..)
                .and_then(|rest| rest.find(quotes))
                .map_or(0, |end| offset + end + 3);
        }
    }
    pieces.push(start..text.len());
    pieces
}

/// The first error, and later ones on lines that are wrong by themselves.
fn piece_problems(source: &Source, start: usize, piece: &str) -> Vec<Diagnostic> {
    let mut errors = DeTable::parse_recoverable(piece).1;
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    let mut problems = Vec::new();
    let mut last_line = None;
    for error in &errors {
        if problems.len() >= limits::MISTAKES {
            break;
        }
        let (number, line) = source.line(offset_of(error, start, source));
        let is_first = last_line.is_none();
        if last_line.replace(number) == Some(number) {
            continue;
        }
        let goes_on = || {
            line.trim_end().ends_with(['[', '{', ','])
                || line.contains("\"\"\"")
                || line.contains("'''")
        };
        if is_first || (line.contains('=') && !goes_on() && DeTable::parse(line).is_err()) {
            problems.push(explain(source, start, error));
        }
    }
    problems
}

/// An error that is noticed at the start of a later line, or at the end, belongs to the last text before it.
fn offset_of(error: &Error, start: usize, source: &Source) -> usize {
    let span = error.span().unwrap_or_default();
    let before = source
        .text
        .get(start..start + span.start)
        .unwrap_or_default();
    match span.is_empty() && before.ends_with('\n') && !before.trim_end().is_empty() {
        true => start + before.trim_end().len() - 1,
        false => start + span.start,
    }
}

/// The keys of the `[header]` that a piece starts with.
fn table_header(piece: &str) -> Option<Vec<String>> {
    let line = piece.lines().next()?.trim();
    if !line.starts_with('[') || line.starts_with("[[") {
        return None;
    }
    let root = Value::Table(tree::entries(DeTable::parse(line).ok()?.into_inner()));
    let path = std::iter::successors(root.entries().first(), |entry| {
        entry.value.entries().first()
    });
    Some(path.map(|entry| entry.key.to_string()).collect())
}

/// Reads each line alone, under the header, so that a bad line hides no later one.
fn salvage(piece: &str, start: usize) -> Vec<Entry> {
    let piece = piece.replace(SMART_QUOTES, "\"").replace('\u{a0}', " ");
    let header = piece
        .lines()
        .next()
        .map(str::trim)
        .filter(|line| line.starts_with('['));
    let header = header.map(|line| {
        format!(
            "[{}]",
            line.trim_start_matches('[')
                .split([']', '#'])
                .next()
                .unwrap_or("")
        )
    });
    let recover = |text: &str| tree::entries(DeTable::parse_recoverable(text).0.into_inner());
    let mut entries = match &header {
        Some(header) if header.contains('.') => recover(header),
        Some(header) => recover(&format!(
            "{header}\n{}",
            piece.split_once('\n').map_or("", |(_, body)| body)
        )),
        None => {
            let good_lines = piece.lines().filter_map(|line| DeTable::parse(line).ok());
            let mut entries: Vec<_> = good_lines
                .flat_map(|table| tree::entries(table.into_inner()))
                .collect();
            entries.extend(
                recover(&piece)
                    .into_iter()
                    .filter(|entry| matches!(entry.value, Value::Table(_))),
            );
            entries
        }
    };
    place_at(&mut entries, start);
    entries
}

fn place_at(entries: &mut [Entry], at: usize) {
    for entry in entries {
        entry.at = at;
        if let Value::Table(inner) = &mut entry.value {
            place_at(inner, at);
        }
    }
}

/// A section may span several pieces, as a certificate and its outputs do. One damaged piece spoils all of it.
fn without_damaged(mut entries: Vec<Entry>, damaged: &[Entry]) -> Vec<Entry> {
    let spoiled: HashSet<(&str, &str)> = damaged
        .iter()
        .flat_map(|kind| {
            kind.value
                .entries()
                .iter()
                .map(|name| (&*kind.key, &*name.key))
        })
        .collect();
    for kind in &mut entries {
        if let Value::Table(sections) = &mut kind.value {
            sections.retain(|name| {
                matches!(name.value, Value::Text(_)) || !spoiled.contains(&(&*kind.key, &*name.key))
            });
        }
    }
    entries
}

fn explain(source: &Source, start: usize, error: &Error) -> Diagnostic {
    let at = offset_of(error, start, source);
    let line = source.line(at).1.trim_matches([' ', '\t']);
    if error.message() == "duplicate key" {
        let earlier = earlier_key(source, start..at, line)
            .map(|at| format!(": here and at {}", source.place(at)));
        let message = format!("this key is defined twice{}", earlier.unwrap_or_default());
        return source.problem(at, message, "remove one of the two");
    }
    let (cause, fix) = cause(line, error.message());
    source.problem(
        at,
        format!(
            "this is not valid TOML: {}",
            cause.unwrap_or(error.message())
        ),
        fix,
    )
}

fn earlier_key(source: &Source, before: Range<usize>, line: &str) -> Option<usize> {
    let key = line.split_once('=')?.0.trim();
    let mut offset = before.start;
    for line in source.text.get(before)?.split_inclusive('\n').take(1000) {
        if line
            .split_once('=')
            .is_some_and(|(other, _)| other.trim() == key)
        {
            return Some(offset);
        }
        offset += line.len();
    }
    None
}

/// The usual reasons why a line is not TOML, which the parser's own message does not name.
fn cause(line: &str, message: &str) -> (Option<&'static str>, &'static str) {
    let value = line
        .split_once('=')
        .and_then(|(_, rest)| rest.split('#').next())
        .map(str::trim);
    let is_odd_space =
        |c: char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    if line.contains(SMART_QUOTES) {
        (
            Some("it has typographic (smart) quotes"),
            "replace them with straight quotes: \"",
        )
    } else if line.contains(is_odd_space) {
        (
            Some("it has a no-break space or an invisible character"),
            "type the line again with plain spaces",
        )
    } else if line.contains(|c: char| c.is_control() && c != '\t') {
        (
            Some("it has a control character"),
            "remove it, and save the file as plain UTF-8 text",
        )
    } else if ["<<<<<<<", "=======", ">>>>>>>"]
        .iter()
        .any(|mark| line.starts_with(mark))
    {
        (
            Some("it is the marker of a merge conflict"),
            "finish the merge",
        )
    } else if line.starts_with("```") {
        (Some("it is a Markdown code fence"), "remove the line")
    } else if line.starts_with(';') || line.starts_with("//") {
        (None, "start a comment with `#`")
    } else if line.starts_with("mode") && value.is_some_and(|value| value.starts_with('0')) {
        (None, "put the mode in quotes, as in mode = \"0640\"")
    } else if message.contains("escape") {
        (
            None,
            "double each backslash, or put the string in single quotes",
        )
    } else if line.starts_with('[') && value.is_none() {
        (
            None,
            "write a header as [certificate.web], or as [certificate.\"example.org\"] for a name with dots",
        )
    } else if value.is_none() {
        (
            None,
            "write `key = value`, and close each quote and bracket above",
        )
    } else if value.is_some_and(|value| {
        ["yes", "no", "on", "off", "true", "false"].contains(&&*value.to_lowercase())
    }) {
        (None, "write `true` or `false`, in lower case")
    } else {
        (
            None,
            "put strings in quotes, separate a list's entries with commas, and close each quote and bracket",
        )
    }
}
