//! nginx's syntax, after `ngx_conf_read_token`.

use crate::web_server::tree::{DEPTH_LIMIT, Node, SyntaxError, SyntaxErrorKind, decoded};

struct Parser<'a> {
    text: &'a str,
    at: usize,
    file: usize,
}

pub(in crate::web_server) fn parse(text: &str, file: usize) -> Result<Vec<Node>, SyntaxError> {
    let mut parser = Parser { text, at: 0, file };
    let nodes = parser.block(0)?;
    if parser.at < text.len() {
        return Err(SyntaxErrorKind::UnexpectedBrace.at(parser.at));
    }
    Ok(nodes)
}

impl Parser<'_> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip_past(&mut self, end: &str) {
        self.at = self.text[self.at..]
            .find(end)
            .map_or(self.text.len(), |found| self.at + found + end.len());
    }

    fn skip_blank(&mut self) {
        loop {
            match self.peek() {
                Some(b'#') => self.skip_past("\n"),
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                _ => return,
            }
        }
    }

    /// Up to the closing brace, or the end.
    fn block(&mut self, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        if depth > DEPTH_LIMIT {
            return Err(SyntaxErrorKind::BlocksTooDeep.at(self.at));
        }
        let mut nodes = Vec::new();
        loop {
            self.skip_blank();
            if matches!(self.peek(), None | Some(b'}')) {
                return Ok(nodes);
            }
            nodes.push(self.directive(depth)?);
        }
    }

    fn directive(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        let start = self.at;
        let mut node = Node {
            file: self.file,
            name: self.word()?,
            ..Node::default()
        };

        loop {
            self.skip_blank();
            match self.peek() {
                Some(b';' | b'{') => break,
                None | Some(b'}') => return Err(SyntaxErrorKind::MissingSemicolon.at(start)),
                Some(_) => node.args.push(self.word()?),
            }
        }

        if self.peek() == Some(b'{') {
            self.at += 1;
            let body_start = self.at;
            if node.name.ends_with("_by_lua_block") {
                self.skip_lua()?;
            } else {
                node.children = self.block(depth + 1)?.into();
            }
            if self.peek().is_none() {
                return Err(SyntaxErrorKind::UnclosedBlock.at(start));
            }
            node.body = Some(body_start..self.at);
        }

        // Past the `;` or the `}`.
        self.at += 1;
        node.span = start..self.at;
        Ok(node)
    }

    fn word(&mut self) -> Result<String, SyntaxError> {
        let start = self.at;
        let mut chars = self.text[start..].char_indices().peekable();
        let quote = chars
            .next_if(|(_, first)| matches!(first, '"' | '\''))
            .map(|(_, quote)| quote);

        let mut word = String::new();
        let length = loop {
            let Some((at, next)) = chars.next() else {
                if quote.is_some() {
                    return Err(SyntaxErrorKind::UnclosedQuote.at(start));
                }
                break self.text.len() - start;
            };
            match next {
                '\\' => {
                    let escaped = chars.next().map(|(_, escaped)| escaped);
                    if !matches!(escaped, Some('"' | '\'' | '\\')) {
                        word.push('\\');
                    }
                    word.extend(escaped);
                }
                _ if quote == Some(next) => break at + 1,
                _ if quote.is_some() => word.push(next),
                // A variable, as in `${host}`.
                '{' if word.ends_with('$') => word.push(next),
                ';' | '{' if at == 0 => return Err(SyntaxErrorKind::MissingName.at(start)),
                ' ' | '\t' | '\r' | '\n' | ';' | '{' => break at,
                _ => word.push(next),
            }
        };

        self.at += length;
        Ok(decoded(&word))
    }

    /// OpenResty's blocks hold Lua, whose strings and comments may hold braces.
    fn skip_lua(&mut self) -> Result<(), SyntaxError> {
        let mut depth = 0_usize;
        while let Some(next) = self.text[self.at..].chars().next() {
            let rest = &self.text[self.at..];
            if let Some(closing) = long_bracket_closing(rest) {
                self.skip_past(&closing);
            } else if rest.starts_with("--") {
                self.skip_past("\n");
            } else if matches!(next, '"' | '\'') {
                self.word()?;
            } else {
                match next {
                    '}' if depth == 0 => break,
                    '}' => depth -= 1,
                    '{' => depth += 1,
                    _ => {}
                }
                self.at += next.len_utf8();
            }
        }
        Ok(())
    }
}

/// What closes the long Lua string or comment that `text` begins with: `]=]` for `[=[`.
fn long_bracket_closing(text: &str) -> Option<String> {
    let inside = text.trim_start_matches("--").strip_prefix('[')?;
    let after_level = inside.trim_start_matches('=');
    if !after_level.starts_with('[') {
        return None;
    }
    let level = &inside[..inside.len() - after_level.len()];
    Some(format!("]{level}]"))
}
