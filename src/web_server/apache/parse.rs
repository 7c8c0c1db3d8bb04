//! Apache's syntax: one directive on a line, and sections in angle brackets.

use crate::web_server::tree::{DEPTH_LIMIT, Node, Syntax, decoded};

/// As its three bytes.
const BYTE_ORDER_MARK: &str = "\u{ef}\u{bb}\u{bf}";

pub(in crate::web_server) fn parse(text: &str, file: usize) -> Result<Vec<Node>, Syntax> {
    let (mut open, mut nodes) = (Vec::<(Node, Vec<Node>)>::new(), Vec::new());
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
            let (mut section, outer) = (open
                .pop()
                .filter(|(section, _)| section.name.eq_ignore_ascii_case(name)))
            .ok_or((start, "this closes a section that is not open"))?;
            section.body = Some(section.span.end..span.start);
            section.span.end = span.end;
            section.children = std::mem::replace(&mut nodes, outer);
            nodes.push(section);
        } else if let Some(opening) = line.strip_prefix('<') {
            let (inside, _) = opening
                .rsplit_once('>')
                .ok_or((start, "this section has no \">\""))?;
            if open.len() > DEPTH_LIMIT {
                return Err((start, "the sections are nested too deeply"));
            }
            open.push((
                Node {
                    file,
                    span,
                    ..directive(inside)
                },
                std::mem::take(&mut nodes),
            ));
        } else {
            nodes.push(Node {
                file,
                span,
                ..directive(line)
            });
        }
    }
    open.pop().map_or(Ok(nodes), |(section, _)| {
        Err((section.span.start, "this section is not closed"))
    })
}

/// The first line, joined with those that a backslash continues it on, and the text that it takes.
fn logical_line(text: &str) -> (String, &str) {
    let (mut joined, mut length) = (String::new(), 0);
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

/// After `ap_getword_conf`.
fn directive(line: &str) -> Node {
    let (mut words, mut chars) = (Vec::new(), line.chars().peekable());
    while let Some(first) = chars.find(|it| !it.is_ascii_whitespace()) {
        let quote = matches!(first, '"' | '\'').then_some(first);
        let mut word = String::from_iter(quote.is_none().then_some(first));
        while let Some(next) = chars
            .next()
            .filter(|it| quote.map_or(!it.is_ascii_whitespace(), |quote| *it != quote))
        {
            word.push(
                chars
                    .next_if(|escaped| next == '\\' && Some(*escaped) == quote)
                    .unwrap_or(next),
            );
        }
        words.push(decoded(&word));
    }
    let mut words = words.into_iter();
    Node {
        name: words.next().unwrap_or_default().to_ascii_lowercase(),
        args: words.collect(),
        ..Node::default()
    }
}
