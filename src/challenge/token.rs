//! Challenge tokens, which come from a CA or from anyone who can reach port 80.

use crate::model::{Problem, text};

/// The longest file name. CAs send 43 characters.
const MAX_LENGTH: usize = 255;

/// Base64url with no padding (RFC 8555, section 8.1), which is harmless in a path and in a page.
pub fn is_well_formed(token: &str) -> bool {
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=MAX_LENGTH).contains(&token.len()) && token.bytes().all(is_base64url)
}

pub fn check(token: &str) -> Result<(), Problem> {
    if is_well_formed(token) {
        return Ok(());
    }

    Err(Problem::new(format!(
        "the CA sent the token \"{}\", which is not 1 to {MAX_LENGTH} base64url characters",
        text::one_line(token, 80)
    )))
}
