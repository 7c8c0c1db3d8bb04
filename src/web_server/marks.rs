//! Our edits in a server's config. Each lies between two comments, which hold all that is needed to take it back:
//!
//! ```text
//! # certkeeper begin: web tls
//! # certkeeper was: ssl_certificate /etc/ssl/old.pem;
//! ssl_certificate "/var/lib/certkeeper/certs/web/current/fullchain.pem";
//! # certkeeper end
//! ```

use std::ops::Range;

const BEGIN: &str = "# certkeeper begin: ";
const WAS: &str = "# certkeeper was: ";
const END: &str = "# certkeeper end";
/// The owner of what all sites need, such as a port. No certificate can have this name.
pub(super) const SHARED: &str = "(all)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Route,
    Redirect,
    Tls,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub owner: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) struct Region {
    pub mark: Mark,
    /// Whole lines, with both comments.
    pub span: Range<usize>,
    pub was: String,
    position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    OwnLines,
    /// It split a line in two.
    Inline,
    /// It follows a last line that had no line break.
    Last,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Edit {
    pub file: usize,
    /// What it replaces; empty for an insertion.
    pub span: Range<usize>,
    pub mark: Mark,
    /// Those that begin with white space are copies, and keep it.
    pub lines: Vec<String>,
    pub indent: String,
}

impl Kind {
    const ALL: [(Self, &'static str); 3] = [
        (Self::Route, "challenge"),
        (Self::Redirect, "redirect"),
        (Self::Tls, "tls"),
    ];
}

pub(super) fn is_marker(line: &str) -> bool {
    [BEGIN, WAS, END]
        .iter()
        .any(|marker| line.trim_ascii_start().starts_with(marker))
}

pub(super) fn find(text: &str) -> Vec<Region> {
    let (mut regions, mut open, mut offset) = (Vec::new(), None::<Region>, 0);
    for line in text.split_inclusive('\n') {
        let start = line.trim_ascii_start();
        if let Some(header) = start.strip_prefix(BEGIN) {
            open = parse_header(header, offset);
        } else if let (Some(was), Some(region)) = (start.strip_prefix(WAS), &mut open) {
            region.was.push_str(was);
        } else if let Some(mut region) = open.take_if(|_| start.trim_ascii_end() == END) {
            region.span.end = offset + line.len();
            if region.position != Position::OwnLines {
                region.was.pop();
            }
            regions.push(region);
        }
        offset += line.len();
    }
    regions
}

fn parse_header(header: &str, offset: usize) -> Option<Region> {
    let mut words = header.split_ascii_whitespace();
    let (owner, kind) = (words.next()?.to_owned(), words.next()?);
    let kind = Kind::ALL.into_iter().find(|(_, name)| *name == kind)?.0;
    let position = match words.next() {
        Some("inline") => Position::Inline,
        Some("last") => Position::Last,
        _ => Position::OwnLines,
    };
    Some(Region {
        mark: Mark { owner, kind },
        span: offset..offset,
        was: String::new(),
        position,
    })
}

/// The white space that begins the line of `offset`.
pub(super) fn indent_at(text: &str, offset: usize) -> &str {
    let line = &text[line_start(text, offset)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
}

/// The whole lines of a span, if only white space and a comment share them. An insertion moves to a line's start.
pub(super) fn whole_lines(text: &str, span: &Range<usize>) -> Option<Range<usize>> {
    let start = line_start(text, span.start);
    let is_first = text[start..span.start].trim_ascii().is_empty();
    if span.is_empty() && is_first {
        return Some(start..start);
    }
    let end = span.end + text[span.end..].find('\n')? + 1;
    let rest = text[span.end..end].trim_ascii();
    let is_last = rest.is_empty() || rest.starts_with('#');
    match span.is_empty() {
        true => is_last.then_some(end..end),
        false => (is_first && is_last).then_some(start..end),
    }
}

/// The error is the offset of an edit that overlaps another. An edit inside a region becomes part of that region.
pub(super) fn apply(text: &str, edits: &[&Edit]) -> Result<String, usize> {
    let (regions, eol) = (find(text), line_ending(text));
    let mut placed: Vec<_> = edits
        .iter()
        .map(|edit| (whole_lines(text, &edit.span), *edit))
        .collect();
    let span_of =
        |(lines, edit): &(Option<Range<usize>>, &Edit)| lines.clone().unwrap_or(edit.span.clone());
    placed.sort_by_key(|it| (span_of(it).start, span_of(it).end));
    placed.dedup_by(|one, other| one.1 == other.1);
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for item @ (lines, edit) in &placed {
        let span = span_of(item);
        result.push_str(text.get(done..span.start).ok_or(span.start)?);
        let (indent, flag) = match lines {
            None if span.end == text.len() => (&edit.indent, " last"),
            None => (&edit.indent, " inline"),
            Some(_) => (&edit.indent, ""),
        };
        let kind = Kind::ALL
            .into_iter()
            .find(|(kind, _)| *kind == edit.mark.kind)
            .map_or("", |(_, name)| name);
        let around = regions.get(regions.partition_point(|region| region.span.end <= span.start));
        let is_marked = around.is_none_or(|region| region.span.start >= span.start);
        result.push_str(if lines.is_none() { eol } else { "" });
        if is_marked {
            result.push_str(&format!(
                "{indent}{BEGIN}{} {kind}{flag}{eol}",
                edit.mark.owner
            ));
            let was = format!(
                "{}{}",
                &text[span.clone()],
                if lines.is_none() && !span.is_empty() {
                    "\n"
                } else {
                    ""
                }
            );
            was.split_inclusive('\n')
                .for_each(|line| result.push_str(&format!("{indent}{WAS}{line}")));
        }
        for line in &edit.lines {
            let indent = if line.is_empty() || line.starts_with([' ', '\t']) {
                ""
            } else {
                indent
            };
            result.push_str(&format!("{indent}{line}{eol}"));
        }
        if is_marked {
            result.push_str(&format!("{indent}{END}{eol}"));
        }
        done = span.end;
    }
    Ok(result + &text[done..])
}

fn line_ending(text: &str) -> &'static str {
    if text
        .split_inclusive('\n')
        .next()
        .is_some_and(|line| line.ends_with("\r\n"))
    {
        "\r\n"
    } else {
        "\n"
    }
}

/// Takes the chosen regions back. `is_ours` tells our lines from those that were added between them since.
pub(super) fn undo(
    text: &str,
    is_chosen: impl Fn(&Mark) -> bool,
    is_ours: impl Fn(&str) -> bool,
) -> String {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    let regions: Vec<_> = find(text)
        .into_iter()
        .filter(|region| is_chosen(&region.mark))
        .collect();
    for (index, region) in regions.iter().enumerate() {
        let inside = &text[region.span.clone()];
        let foreign = foreign_lines(inside, &is_ours);
        // What will follow it directly. A comment of ours that stays must keep its own line.
        let (mut end, mut later) = (region.span.end, regions[index + 1..].iter().peekable());
        while let Some(next) = later.next_if(|next| next.span.start == end && next.was.is_empty()) {
            end = next.span.end;
        }
        let is_chosen_next = later.next().is_some_and(|next| next.span.start == end);
        let may_join = foreign.is_empty()
            && (is_chosen_next || !text[end..].lines().next().is_some_and(is_marker));
        let is_joined = may_join
            && (region.position == Position::Inline
                || (region.position == Position::Last && end == text.len()));
        result.push_str(&text[done..region.span.start]);
        if let Some(joined) = result
            .strip_suffix(line_ending(inside))
            .filter(|_| is_joined)
        {
            result.truncate(joined.len());
        }
        let needs_break =
            !is_joined && region.position != Position::OwnLines && !region.was.is_empty();
        result.extend([
            region.was.as_str(),
            if needs_break { "\n" } else { "" },
            &foreign,
        ]);
        done = region.span.end;
    }
    result + &text[done..]
}

/// Those inside a block of ours become comments, since they would mean something else without it.
fn foreign_lines(region: &str, is_ours: impl Fn(&str) -> bool) -> String {
    let (mut kept, mut blocks) = (String::new(), Vec::new());
    for line in region.split_inclusive('\n').filter(|line| !is_marker(line)) {
        let code = line.split(" #").next().unwrap_or(line).trim_ascii();
        let is_own = match code.starts_with('}') || code.starts_with("</") {
            true => blocks.pop().unwrap_or(true),
            false => blocks.last() != Some(&false) && is_ours(line),
        };
        if !is_own {
            kept.extend([if blocks.contains(&true) { "# " } else { "" }, line]);
        }
        if !code.starts_with('#')
            && (code.ends_with('{') || (code.starts_with('<') && !code.starts_with("</")))
        {
            blocks.push(is_own);
        }
    }
    kept
}
