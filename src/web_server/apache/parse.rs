//! Apache's syntax: one directive on a line, and sections in angle brackets.

use std::mem;
use std::ops::Range;

use crate::web_server::tree::{DEPTH_LIMIT, Node, SyntaxError, SyntaxErrorKind, decoded};

/// As its three bytes.
const BYTE_ORDER_MARK: &str = "\u{ef}\u{bb}\u{bf}";

/// A section whose closing has not been read yet.
struct OpenSection {
    node: Node,
    /// The directives before it in the enclosing section.
    siblings: Vec<Node>,
}

pub(in crate::web_server) fn parse(text: &str, file: usize) -> Result<Vec<Node>, SyntaxError> {
    let mut open: Vec<OpenSection> = Vec::new();
    let mut nodes = Vec::new();
    let mut at = text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len();
    while at < text.len() {
        let (line, raw) = logical_line(&text[at..]);
        let start = at + raw.len() - raw.trim_ascii_start().len();
        let span = start..start + raw.trim_ascii().len();
        at += raw.len();

        let line = line.trim_ascii();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }

        if let Some(closing) = line.strip_prefix("</") {
            let name = closing.split('>').next().unwrap_or_default().trim_ascii();
            let OpenSection { mut node, siblings } = open
                .pop_if(|section| section.node.name.eq_ignore_ascii_case(name))
                .ok_or(SyntaxErrorKind::UnopenedSection.at(start))?;
            node.body = Some(node.span.end..span.start);
            node.span.end = span.end;
            node.children = mem::replace(&mut nodes, siblings).into();
            nodes.push(node);
        } else if let Some(opening) = line.strip_prefix('<') {
            let Some((inside, _)) = opening.rsplit_once('>') else {
                return Err(SyntaxErrorKind::MissingAngleBracket.at(start));
            };
            if open.len() > DEPTH_LIMIT {
                return Err(SyntaxErrorKind::SectionsTooDeep.at(start));
            }
            open.push(OpenSection {
                node: directive(&decoded(inside), file, span),
                siblings: mem::take(&mut nodes),
            });
        } else {
            nodes.push(directive(&decoded(line), file, span));
        }
    }

    match open.last() {
        Some(section) => Err(SyntaxErrorKind::UnclosedSection.at(section.node.span.start)),
        None => Ok(nodes),
    }
}

/// A node's name and arguments as they are written in `text`, on one line.
pub(super) fn head(text: &str, node: &Node) -> String {
    let (line, _) = logical_line(&text[node.span.clone()]);
    let opening = line
        .strip_prefix('<')
        .and_then(|rest| rest.rsplit_once('>'));
    decoded(opening.map_or(line.as_str(), |(inside, _)| inside))
}

/// The first line with its continuation lines: joined, and as written.
fn logical_line(text: &str) -> (String, &str) {
    let mut joined = String::new();
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        length += line.len();
        let line = line.trim_end_matches(['\r', '\n']);
        joined.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') {
            break;
        }
    }
    (joined, &text[..length])
}

/// The first word is the name, and the others are the arguments.
pub(super) fn directive(line: &str, file: usize, span: Range<usize>) -> Node {
    let mut words = words(line).into_iter();
    Node {
        name: words.next().unwrap_or_default().to_ascii_lowercase(),
        args: words.collect(),
        file,
        span,
        ..Node::default()
    }
}

/// Splits a line as Apache's `ap_getword_conf` does.
fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut chars = line.chars().peekable();
    while let Some(first) = chars.find(|next| !next.is_ascii_whitespace()) {
        let mut word = String::new();
        if matches!(first, '"' | '\'') {
            let quote = first;
            while let Some(next) = chars.next()
                && next != quote
            {
                let is_escaped_quote = next == '\\' && chars.next_if_eq(&quote).is_some();
                word.push(if is_escaped_quote { quote } else { next });
            }
        } else {
            word.push(first);
            word.extend(
                chars
                    .by_ref()
                    .take_while(|next| !next.is_ascii_whitespace()),
            );
        }
        words.push(word);
    }
    words
}
