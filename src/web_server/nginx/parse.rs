//! nginx's syntax, after `ngx_conf_read_token`.

use crate::web_server::tree::{DEPTH_LIMIT, Node, Syntax, decoded};

struct Parser<'a> {
    text: &'a str,
    at: usize,
    file: usize,
}

pub(in crate::web_server) fn parse(text: &str, file: usize) -> Result<Vec<Node>, Syntax> {
    let mut parser = Parser { text, at: 0, file };
    let nodes = parser.block(0)?;
    if parser.at < text.len() {
        Err((parser.at, "unexpected \"}\""))
    } else {
        Ok(nodes)
    }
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
    fn block(&mut self, depth: usize) -> Result<Vec<Node>, Syntax> {
        if depth > DEPTH_LIMIT {
            return Err((self.at, "the blocks are nested too deeply"));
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

    fn directive(&mut self, depth: usize) -> Result<Node, Syntax> {
        let start = self.at;
        let mut node = Node {
            file: self.file,
            name: self.word()?,
            ..Node::default()
        };
        loop {
            self.skip_blank();
            match self.peek() {
                Some(b';') => break,
                Some(b'{') => {
                    self.at += 1;
                    let open = self.at;
                    match node.name.ends_with("_by_lua_block") {
                        true => self.skip_lua()?,
                        false => node.children = self.block(depth + 1)?,
                    }
                    self.peek().ok_or((start, "this block has no \"}\""))?;
                    node.body = Some(open..self.at);
                    break;
                }
                None | Some(b'}') => return Err((start, "this directive has no \";\"")),
                Some(_) => node.args.push(self.word()?),
            }
        }
        self.at += 1;
        Ok(Node {
            span: start..self.at,
            ..node
        })
    }

    fn word(&mut self) -> Result<String, Syntax> {
        let (start, mut word) = (self.at, String::new());
        let mut chars = self.text[start..].char_indices().peekable();
        let quote = chars
            .next_if(|(_, first)| matches!(first, '"' | '\''))
            .map(|(_, quote)| quote);
        let length = loop {
            match (chars.next(), quote) {
                (None, None) => break self.text.len() - start,
                (None, Some(_)) => return Err((start, "this quote is not closed")),
                (Some((_, '\\')), _) => {
                    let escaped = chars.next().map(|(_, escaped)| escaped);
                    word.extend(
                        (!matches!(escaped, Some('"' | '\'' | '\\')))
                            .then_some('\\')
                            .into_iter()
                            .chain(escaped),
                    );
                }
                (Some((at, found)), Some(quote)) if found == quote => break at + 1,
                (Some((_, '{')), None) if word.ends_with('$') => word.push('{'),
                (Some((0, ';' | '{')), None) => {
                    return Err((start, "a directive's name is missing"));
                }
                (Some((at, ' ' | '\t' | '\r' | '\n' | ';' | '{')), None) => break at,
                (Some((_, other)), _) => word.push(other),
            }
        };
        self.at += length;
        Ok(decoded(&word))
    }

    /// OpenResty's blocks hold Lua, whose strings and comments may hold braces.
    fn skip_lua(&mut self) -> Result<(), Syntax> {
        let mut depth = 0_usize;
        while let Some(next) = self.text[self.at..].chars().next() {
            let rest = &self.text[self.at..];
            let bracket = rest.trim_start_matches("--").strip_prefix('[');
            let level = bracket.map(|it| &it[..it.len() - it.trim_start_matches('=').len()]);
            match (
                next,
                level.filter(|level| bracket.is_some_and(|it| it[level.len()..].starts_with('['))),
            ) {
                (_, Some(level)) => self.skip_past(&format!("]{level}]")),
                ('-', _) if rest.starts_with("--") => self.skip_past("\n"),
                ('"' | '\'', _) => drop(self.word()?),
                ('}', _) if depth == 0 => break,
                _ => {
                    depth = depth + usize::from(next == '{') - usize::from(next == '}');
                    self.at += next.len_utf8();
                }
            }
        }
        Ok(())
    }
}
