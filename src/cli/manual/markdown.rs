//! Markdown as roff. It knows only what our own pages use: headings, paragraphs, lists, fenced
//! code and tables.

use std::{iter, mem};

use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

const FENCE: &str = "```";
/// The column that describes a row, and so comes first and needs no label.
const MAIN_COLUMN: &str = "Meaning";

pub(super) fn append(roff: &mut Roff, markdown: &str) {
    let mut lines = markdown.lines().peekable();
    let mut is_in_paragraph = false;

    while let Some(line) = lines.next() {
        let continues_paragraph = mem::take(&mut is_in_paragraph);
        if line.starts_with(FENCE) {
            append_code(
                roff,
                lines.by_ref().take_while(|line| !line.starts_with(FENCE)),
            );
        } else if line.starts_with('|') {
            let rest = iter::from_fn(|| lines.next_if(|line| line.starts_with('|')));
            // The line after the header is only dashes.
            for row in rest.skip(1) {
                append_row(roff, &cells(line), &cells(row));
            }
        } else if line.starts_with("# ") {
            roff.control("SH", ["DESCRIPTION"]);
        } else if let Some(title) = line.strip_prefix("## ") {
            roff.control("SH", [section_title(title).as_str()]);
        } else if line.starts_with("###") {
            roff.control("SS", [line.trim_start_matches(['#', ' '])]);
        } else if let Some(item) = line.strip_prefix("- ") {
            roff.control("IP", ["\\(bu", "2"]).text(inlines(item));
            is_in_paragraph = true;
        } else if !line.is_empty() {
            if !continues_paragraph {
                roff.control("PP", []);
            }
            roff.text(inlines(line.trim_start()));
            is_in_paragraph = true;
        }
    }
}

/// A section of the config keeps its spelling.
fn section_title(title: &str) -> String {
    if title.starts_with('[') {
        title.into()
    } else {
        title.to_uppercase()
    }
}

fn append_code<'a>(roff: &mut Roff, lines: impl Iterator<Item = &'a str>) {
    roff.control("PP", [])
        .control("RS", ["4"])
        .control("nf", []);
    for line in lines {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).control("RE", []);
}

/// A terminal is too narrow for these tables, so a row becomes a tagged paragraph.
fn append_row(roff: &mut Roff, header: &[&str], row: &[&str]) {
    let Some(tag) = row.first() else {
        return;
    };
    roff.control("TP", []).text(inlines(tag));

    let mut columns: Vec<_> = header.iter().zip(row).skip(1).collect();
    columns.sort_by_key(|(title, _)| **title != MAIN_COLUMN);
    for (title, cell) in columns {
        // A lone column speaks for itself, unless it holds a bare limit.
        let needs_label = header.len() > 2 || *title == "At most";
        if needs_label && *title != MAIN_COLUMN {
            roff.text([italic(format!("{}:", title.replace('`', "")))]);
        }
        roff.text(inlines(cell)).control("br", []);
    }
}

fn cells(row: &str) -> Vec<&str> {
    row.trim()
        .trim_matches('|')
        .split(" | ")
        .map(str::trim)
        .collect()
}

/// Code is bold, and a link is spelled out.
fn inlines(text: &str) -> Vec<Inline> {
    let mut inlines = Vec::new();
    for (index, part) in text.split('`').enumerate() {
        let is_code = index % 2 == 1;
        if part.is_empty() {
            continue;
        }
        if is_code {
            inlines.push(bold(part));
        } else {
            inlines.push(roman(spell_links_out(part)));
        }
    }
    inlines
}

/// `[label](target)` becomes `label (target)`.
fn spell_links_out(text: &str) -> String {
    if let Some((head, tail)) = text.split_once("](")
        && let Some((before, label)) = head.rsplit_once('[')
        && let Some((target, after)) = tail.split_once(')')
    {
        return format!("{before}{label} ({target}){}", spell_links_out(after));
    }
    text.into()
}
