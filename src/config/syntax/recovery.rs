//! Reads the good sections of a file that is not TOML.
//!
//! After one slip, such as an open bracket, the parser's recovery misreads all that follows. So it
//! gets the file in pieces, cut at the section headers: mistakes stay in their section, and the
//! other sections are still checked.

use std::collections::{HashMap, HashSet};
use std::iter;

use toml::de::DeTable;

use super::explain::{explain, offset_of};
use super::{Document, SMART_QUOTES};
use crate::config::source::Source;
use crate::config::tree::{self, TableEntry, Value};
use crate::config::{Diagnostic, limits};

const MULTI_LINE_QUOTES: [&str; 2] = ["\"\"\"", "'''"];

/// A header with the lines under it, or the lines above the first header.
#[derive(Clone, Copy)]
struct Piece<'a> {
    offset: usize,
    text: &'a str,
}

/// The offset at which each `[header]` was first seen, by its keys.
type Headers = HashMap<Vec<String>, usize>;

pub fn recover(source: &Source) -> Document {
    let mut document = Document::default();
    let mut headers = Headers::new();
    // Blank lines stand for the damaged pieces, so that the good ones keep their offsets.
    let mut good_text = String::with_capacity(source.text.len());

    for piece in cut_at_headers(&source.text) {
        if document.problems.len() >= limits::MISTAKES {
            // No more mistakes are shown, but the names of the sections still count.
            let text = piece.first_line();
            document.damaged.extend(salvage(Piece { text, ..piece }));
        } else {
            let mut problems = syntax_errors(source, piece);
            problems.extend(repeated_header(source, piece, &mut headers));
            if problems.is_empty() {
                good_text.push_str(piece.text);
                continue;
            }
            document.problems.append(&mut problems);
            document.damaged.extend(salvage(piece));
        }
        good_text.extend(iter::repeat_n('\n', piece.text.len()));
    }

    let (table, errors) = DeTable::parse_recoverable(&good_text);
    let entries = tree::entries(table.into_inner());
    if errors.is_empty() {
        document.entries = without_damaged(entries, &document.damaged);
        return document;
    }

    // Pieces that are good alone contradict each other.
    for error in errors.iter().take(limits::MISTAKES) {
        document.problems.push(explain(source, 0, error));
    }
    document
        .problems
        .dedup_by(|one, other| one.line == other.line);
    document.damaged.extend(entries);
    document
}

impl<'a> Piece<'a> {
    fn first_line(self) -> &'a str {
        self.text.lines().next().unwrap_or_default()
    }
}

/// Cuts before each line that looks like a header, unless it is in a multi-line string that ends.
fn cut_at_headers(text: &str) -> Vec<Piece<'_>> {
    let piece = |offset: usize, end: usize| Piece {
        offset,
        text: text.get(offset..end).unwrap_or_default(),
    };

    let mut pieces = Vec::new();
    let mut piece_start = 0;
    let mut line_start = 0;
    let mut string_end = 0;
    for line in text.split_inclusive('\n') {
        let line_end = line_start + line.len();
        if line_start >= string_end {
            if line_start > piece_start && looks_like_header(line) {
                pieces.push(piece(piece_start, line_start));
                piece_start = line_start;
            }
            if let Some(length) = open_string_length(line, &text[line_end..]) {
                string_end = line_end + length;
            }
        }
        line_start = line_end;
    }

    pieces.push(piece(piece_start, text.len()));
    pieces
}

fn looks_like_header(line: &str) -> bool {
    let Some(rest) = line.trim_start().strip_prefix('[') else {
        return false;
    };
    rest.trim_start_matches(['[', ' '])
        .starts_with(char::is_alphabetic)
}

/// How much of `following` belongs to a multi-line string that `line` opens, if that string ends.
fn open_string_length(line: &str, following: &str) -> Option<usize> {
    let quotes = MULTI_LINE_QUOTES
        .into_iter()
        .find(|quotes| line.matches(quotes).count() == 1)?;
    Some(following.find(quotes)? + quotes.len())
}

/// The first error, and later ones on lines that are wrong by themselves. The others may only
/// follow from the first.
fn syntax_errors(source: &Source, piece: Piece) -> Vec<Diagnostic> {
    let (_, mut errors) = DeTable::parse_recoverable(piece.text);
    errors.sort_by_key(|error| error.span().map(|span| span.start));

    let mut problems = Vec::new();
    let mut previous_line = None;
    for error in &errors {
        if problems.len() >= limits::MISTAKES {
            break;
        }

        let line = source.line(offset_of(source, piece.offset, error));
        let counts = match previous_line {
            None => true,
            Some(previous) => previous != line.number && is_wrong_by_itself(line.text),
        };
        if counts {
            problems.push(explain(source, piece.offset, error));
        }
        previous_line = Some(line.number);
    }
    problems
}

fn is_wrong_by_itself(line: &str) -> bool {
    let continues = line.trim_end().ends_with(['[', '{', ','])
        || MULTI_LINE_QUOTES.iter().any(|quotes| line.contains(quotes));
    line.contains('=') && !continues && DeTable::parse(line).is_err()
}

fn repeated_header(source: &Source, piece: Piece, headers: &mut Headers) -> Option<Diagnostic> {
    let keys = header_keys(piece.first_line().trim())?;
    let name = keys.join(".");
    let first = *headers.entry(keys).or_insert(piece.offset);
    if first == piece.offset {
        return None;
    }

    let first = source.describe(first);
    Some(source.diagnostic(
        piece.offset,
        format!("[{name}] is defined twice: here and at {first}"),
        "merge the two sections, or rename one",
    ))
}

/// The keys of a `[header]`. A `[[header]]` has none here, since it may be repeated.
fn header_keys(line: &str) -> Option<Vec<String>> {
    if !line.starts_with('[') || line.starts_with("[[") {
        return None;
    }

    let entries = strict_entries(line)?;
    let path = iter::successors(entries.first(), |entry| entry.value.entries().first());
    Some(path.map(|entry| entry.key.to_string()).collect())
}

/// What a damaged piece seems to declare, all of it placed at the piece's start.
fn salvage(piece: Piece) -> Vec<TableEntry> {
    let text = piece
        .text
        .replace(SMART_QUOTES, "\"")
        .replace('\u{a0}', " ");
    let (first_line, body) = text.split_once('\n').unwrap_or((&text, ""));

    let mut entries = match mended_header(first_line.trim()) {
        Some(header) if header.contains('.') => lenient_entries(&header),
        // Under a header such as [certificate], the names are in the keys.
        Some(header) => lenient_entries(&format!("{header}\n{body}")),
        None => salvage_top_level(&text),
    };
    move_to(&mut entries, piece.offset);
    entries
}

/// The header that a line starts, with single brackets and closed.
fn mended_header(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.trim_start_matches('[');
    let name = inside.split([']', '#']).next().unwrap_or_default();
    Some(format!("[{name}]"))
}

/// Reads each line alone, so that a bad line hides no later one.
fn salvage_top_level(text: &str) -> Vec<TableEntry> {
    let mut entries: Vec<_> = text.lines().filter_map(strict_entries).flatten().collect();
    let tables = lenient_entries(text).into_iter();
    entries.extend(tables.filter(|entry| entry.value.is_table()));
    entries
}

fn strict_entries(text: &str) -> Option<Vec<TableEntry>> {
    let table = DeTable::parse(text).ok()?;
    Some(tree::entries(table.into_inner()))
}

fn lenient_entries(text: &str) -> Vec<TableEntry> {
    let (table, _errors) = DeTable::parse_recoverable(text);
    tree::entries(table.into_inner())
}

fn move_to(entries: &mut [TableEntry], offset: usize) {
    for entry in entries {
        entry.offset = offset;
        if let Value::Table(inner) = &mut entry.value {
            move_to(inner, offset);
        }
    }
}

/// A section may span several pieces, as a certificate and its outputs do. One damaged piece spoils
/// all of it.
fn without_damaged(mut entries: Vec<TableEntry>, damaged: &[TableEntry]) -> Vec<TableEntry> {
    let mut spoiled: HashSet<(&str, &str)> = HashSet::new();
    for kind in damaged {
        for section in kind.value.entries() {
            spoiled.insert((&kind.key, &section.key));
        }
    }

    for kind in &mut entries {
        if let Value::Table(sections) = &mut kind.value {
            sections.retain(|section| {
                section.value.is_text() || !spoiled.contains(&(&*kind.key, &*section.key))
            });
        }
    }
    entries
}
