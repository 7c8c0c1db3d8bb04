//! Refuses a file that would take the parser gigabytes of memory.
//!
//! The parser keeps all of a file's tokens at once, so they are counted before it runs. Counting
//! only needs to know where a token ends.

use crate::config::source::Source;
use crate::config::{Diagnostic, limits};

/// Each of these is a token by itself.
const SIGNS: &[u8] = b".=,[]{}\n";
/// A bare key or a number ends at one of these.
const WORD_ENDS: &[u8] = b".=,[]{} \t#\r\n";

pub fn check_size(source: &Source) -> Result<(), Diagnostic> {
    // A token has at least one byte.
    if source.text.len() <= limits::SECTION_TOKENS {
        return Ok(());
    }

    let too_large = |offset: usize, what: &str, limit: usize, fix: &str| {
        let message = format!(
            "this {what} is too large: it has more than {limit} keys, values and separators"
        );
        Err(source.diagnostic(offset, message, fix))
    };

    let mut rest = source.text.as_bytes();
    let mut in_file = 0;
    let mut in_section = 0;
    let mut starts_line = true;
    while let Some(&first) = rest.first() {
        if starts_line && first == b'[' {
            in_section = 0;
        }

        let offset = source.text.len() - rest.len();
        if in_section > limits::SECTION_TOKENS {
            let fix = "shorten it; a list can have at most 1000 entries";
            return too_large(offset, "section", limits::SECTION_TOKENS, fix);
        }
        if in_file > limits::FILE_TOKENS {
            let fix = "split it into several files in conf.d";
            return too_large(offset, "file", limits::FILE_TOKENS, fix);
        }

        starts_line = is_line_end(first) || (starts_line && is_space(first));
        in_file += 1;
        in_section += 1;
        rest = rest.get(token_length(rest)..).unwrap_or_default();
    }
    Ok(())
}

/// The length of the token that `text` starts with.
fn token_length(text: &[u8]) -> usize {
    let up_to = |is_end: fn(u8) -> bool| {
        let end = text.iter().position(|byte| is_end(*byte));
        end.unwrap_or(text.len())
    };

    match text {
        [b'\r', b'\n', ..] => 2,
        [first, ..] if SIGNS.contains(first) || *first == b'\r' => 1,
        [b' ' | b'\t', ..] => up_to(|byte| !is_space(byte)),
        [b'#', ..] => up_to(is_line_end),
        [b'"', b'"', b'"', ..] => string_length(text, b"\"\"\""),
        [b'\'', b'\'', b'\'', ..] => string_length(text, b"'''"),
        [b'"', ..] => string_length(text, b"\""),
        [b'\'', ..] => string_length(text, b"'"),
        _ => up_to(|byte| WORD_ENDS.contains(&byte)),
    }
}

/// The length of a string with its quotes. One that is never closed ends with its line, or with the
/// file if it may have several lines.
fn string_length(text: &[u8], quotes: &[u8]) -> usize {
    let is_multi_line = quotes.len() > 1;
    let has_escapes = quotes.starts_with(b"\"");

    let mut length = quotes.len();
    while let Some(rest) = text.get(length..) {
        match rest {
            [] => break,
            [b'\n', ..] if !is_multi_line => break,
            [b'\\', b'"' | b'\\', ..] if has_escapes => length += 2,
            [quote, ..] if is_multi_line && rest.starts_with(quotes) => {
                // Up to two quotes of its content may stand right before the closing three.
                return length
                    + rest
                        .iter()
                        .take(5)
                        .take_while(|byte| *byte == quote)
                        .count();
            }
            _ if rest.starts_with(quotes) => return length + 1,
            _ => length += 1,
        }
    }
    length
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_ends_where_toml_ends_it() {
        for (token, rest) in [
            ("[", "[a]]"),
            ("\r\n", "a"),
            (" \t ", "= 1"),
            ("key_type", ".a"),
            ("# a, b = 'c", "\r\n"),
            (r#""a.b, \" \\""#, ", 1"),
            (r"'C:\'", ", 1"),
            ("\"never closed", "\n1, 2"),
            ("'''a\n[b]'''''", ", 1"),
            ("\"\"\"a\\\"\"\" b\"\"\"", ", 1"),
            ("'''never\nclosed", ""),
        ] {
            let text = format!("{token}{rest}");
            assert_eq!(token_length(text.as_bytes()), token.len(), "{text}");
        }
    }
}
