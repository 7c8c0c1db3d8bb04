//! Our edits in a server's config. Each lies between two comments, which hold all that is needed
//! to undo it. Their wording is stored data.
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
/// These three begin the comments of `copy`.
pub(super) const COPY_OF: &str = "# certkeeper copy of: ";
pub(super) const COPIED: &str = "# certkeeper copied: ";
pub(super) const INLINED: &str = "# certkeeper inlined: ";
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
    /// A certificate's name, or [`SHARED`].
    pub owner: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) struct Region {
    pub mark: Mark,
    /// Whole lines, with both comments.
    pub span: Range<usize>,
    /// The text that it replaced; empty for an insertion.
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
    /// A line that begins with white space is a copy, and keeps its own indent.
    pub lines: Vec<String>,
    pub indent: String,
}

#[derive(Debug, thiserror::Error)]
#[error("two edits overlap at offset {offset}")]
pub(super) struct OverlapError {
    pub offset: usize,
}

/// An edit, with the text that it takes the place of.
struct PlacedEdit<'a> {
    edit: &'a Edit,
    span: Range<usize>,
    position: Position,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Route, Self::Redirect, Self::Tls];

    /// Whether lines of this kind may need what is shared under the other.
    pub fn relies_on(self, shared: Self) -> bool {
        // mod_rewrite serves routes and redirects, and a TLS copy has its site's route.
        self == shared || shared != Self::Tls
    }

    fn name(self) -> &'static str {
        match self {
            Self::Route => "challenge",
            Self::Redirect => "redirect",
            Self::Tls => "tls",
        }
    }
}

impl Region {
    pub fn is_insertion(&self) -> bool {
        self.was.is_empty()
    }

    /// Its lines in `text`, without our comments and without their indent.
    pub fn lines<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let lines = text[self.span.clone()].lines();
        lines.filter(|line| !is_marker(line)).map(str::trim_ascii)
    }
}

pub(super) fn is_marker(line: &str) -> bool {
    [BEGIN, WAS, END, COPY_OF, COPIED, INLINED]
        .iter()
        .any(|marker| line.trim_ascii_start().starts_with(marker))
}

pub(super) fn find(text: &str) -> Vec<Region> {
    let mut regions = Vec::new();
    let mut open: Option<Region> = None;
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_ascii_start();
        if let Some(header) = content.strip_prefix(BEGIN) {
            open = parse_header(header, offset);
        } else if let Some(was) = content.strip_prefix(WAS)
            && let Some(region) = &mut open
        {
            region.was.push_str(was);
        } else if content.trim_ascii_end() == END
            && let Some(mut region) = open.take()
        {
            region.span.end = offset + line.len();
            if region.position != Position::OwnLines {
                // This line break ends our comment, and was not in the replaced text.
                region.was.pop();
            }
            regions.push(region);
        }
        offset += line.len();
    }
    regions
}

/// The region that the offset lies in. Its very start counts as outside.
pub(super) fn region_at(regions: &[Region], offset: usize) -> Option<&Region> {
    let index = regions.partition_point(|region| region.span.end <= offset);
    regions
        .get(index)
        .filter(|region| region.span.start < offset)
}

fn parse_header(header: &str, offset: usize) -> Option<Region> {
    let mut words = header.split_ascii_whitespace();
    let owner = words.next()?.to_owned();
    let kind_name = words.next()?;
    let kind = Kind::ALL
        .into_iter()
        .find(|kind| kind.name() == kind_name)?;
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

/// The whole lines of a span, if only white space and a comment share them. An insertion moves to
/// the start of a line.
pub(super) fn whole_lines(text: &str, span: &Range<usize>) -> Option<Range<usize>> {
    let start = line_start(text, span.start);
    let starts_line = text[start..span.start].trim_ascii().is_empty();
    if span.is_empty() && starts_line {
        return Some(start..start);
    }

    let end = span.end + text[span.end..].find('\n')? + 1;
    let rest = text[span.end..end].trim_ascii();
    let ends_line = rest.is_empty() || rest.starts_with('#');
    if !ends_line {
        return None;
    }

    if span.is_empty() {
        Some(end..end)
    } else if starts_line {
        Some(start..end)
    } else {
        None
    }
}

/// An edit inside a region becomes part of that region. Equal edits are made once.
pub(super) fn apply(text: &str, edits: &[&Edit]) -> Result<String, OverlapError> {
    let regions = find(text);
    let eol = line_ending(text);
    let mut placed: Vec<_> = edits
        .iter()
        .map(|edit| PlacedEdit::new(text, edit))
        .collect();
    placed.sort_by_key(|placed| (placed.span.start, placed.span.end));
    placed.dedup_by(|one, other| one.edit == other.edit);

    let mut result = String::with_capacity(text.len());
    let mut done = 0;
    for edit in &placed {
        let offset = edit.span.start;
        result.push_str(text.get(done..offset).ok_or(OverlapError { offset })?);
        if edit.position != Position::OwnLines {
            result.push_str(eol);
        }

        if region_at(&regions, offset).is_some() {
            edit.write_lines(&mut result, eol);
        } else {
            edit.write_opening(&mut result, text, eol);
            edit.write_lines(&mut result, eol);
            result.extend([edit.edit.indent.as_str(), END, eol]);
        }
        done = edit.span.end;
    }
    Ok(result + &text[done..])
}

impl<'a> PlacedEdit<'a> {
    fn new(text: &str, edit: &'a Edit) -> Self {
        let (span, position) = match whole_lines(text, &edit.span) {
            Some(lines) => (lines, Position::OwnLines),
            None if edit.span.end == text.len() => (edit.span.clone(), Position::Last),
            None => (edit.span.clone(), Position::Inline),
        };
        Self {
            edit,
            span,
            position,
        }
    }

    /// The `begin` comment, and a `was` comment for each line of `text` that is replaced.
    fn write_opening(&self, result: &mut String, text: &str, eol: &str) {
        let indent = self.edit.indent.as_str();
        let Mark { owner, kind } = &self.edit.mark;
        let flag = match self.position {
            Position::OwnLines => "",
            Position::Inline => " inline",
            Position::Last => " last",
        };
        result.extend([indent, BEGIN, owner, " ", kind.name(), flag, eol]);

        let mut was = text[self.span.clone()].to_owned();
        if self.position != Position::OwnLines && !was.is_empty() {
            was.push('\n');
        }
        for line in was.split_inclusive('\n') {
            result.extend([indent, WAS, line]);
        }
    }

    fn write_lines(&self, result: &mut String, eol: &str) {
        for line in &self.edit.lines {
            if !line.is_empty() && !line.starts_with([' ', '\t']) {
                result.push_str(&self.edit.indent);
            }
            result.extend([line.as_str(), eol]);
        }
    }
}

/// That of the first line.
fn line_ending(text: &str) -> &'static str {
    let first_line = text.split_inclusive('\n').next().unwrap_or_default();
    if first_line.ends_with("\r\n") {
        "\r\n"
    } else {
        "\n"
    }
}

/// Undoes the chosen regions. `is_ours` tells our lines from those that were added among them.
pub(super) fn undo(
    text: &str,
    is_chosen: impl Fn(&Region) -> bool,
    is_ours: impl Fn(&str) -> bool,
) -> String {
    let mut regions = find(text);
    regions.retain(is_chosen);

    let mut result = String::with_capacity(text.len());
    let mut done = 0;
    for (index, region) in regions.iter().enumerate() {
        result.push_str(&text[done..region.span.start]);

        let inside = &text[region.span.clone()];
        let foreign = foreign_lines(inside, &is_ours);
        let is_joined = foreign.is_empty() && may_join_line(text, region, &regions[index + 1..]);
        if is_joined && let Some(joined) = result.strip_suffix(line_ending(inside)) {
            result.truncate(joined.len());
        }

        result.push_str(&region.was);
        if !is_joined && region.position != Position::OwnLines && !region.is_insertion() {
            result.push('\n');
        }
        result.push_str(&foreign);
        done = region.span.end;
    }
    result + &text[done..]
}

/// Whether the line that a region split can be one line again. `later` are undone as well.
fn may_join_line(text: &str, region: &Region, later: &[Region]) -> bool {
    // Insertions that follow directly leave nothing behind.
    let mut end = region.span.end;
    let mut later = later.iter().peekable();
    while let Some(next) = later.next_if(|next| next.span.start == end && next.is_insertion()) {
        end = next.span.end;
    }

    // A comment of ours that stays must keep its own line.
    let is_next_undone = later.next().is_some_and(|next| next.span.start == end);
    if !is_next_undone && text[end..].lines().next().is_some_and(is_marker) {
        return false;
    }

    match region.position {
        Position::OwnLines => false,
        Position::Inline => true,
        Position::Last => end == text.len(),
    }
}

/// The lines that someone else added to a region. Those inside a block of ours become comments,
/// since they would mean something else without it.
fn foreign_lines(region: &str, is_ours: impl Fn(&str) -> bool) -> String {
    #[derive(Clone, Copy, PartialEq)]
    enum Author {
        Us,
        Other,
    }

    let mut kept = String::new();
    let mut open_blocks = Vec::new();
    for line in region.split_inclusive('\n').filter(|line| !is_marker(line)) {
        let code = line.split(" #").next().unwrap_or(line).trim_ascii();
        let author = if closes_block(code) {
            open_blocks.pop().unwrap_or(Author::Us)
        } else if open_blocks.last() != Some(&Author::Other) && is_ours(line) {
            Author::Us
        } else {
            Author::Other
        };

        if author == Author::Other {
            if open_blocks.contains(&Author::Us) {
                kept.push_str("# ");
            }
            kept.push_str(line);
        }
        if opens_block(code) {
            open_blocks.push(author);
        }
    }
    kept
}

fn opens_block(code: &str) -> bool {
    let opens_section = code.starts_with('<') && !code.starts_with("</");
    !code.starts_with('#') && (code.ends_with('{') || opens_section)
}

fn closes_block(code: &str) -> bool {
    code.starts_with('}') || code.starts_with("</")
}
