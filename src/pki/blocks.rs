//! PEM text (RFC 7468).

use pem::{EncodeConfig, LineEnding, Pem};

use crate::model::Problem;
use crate::model::text::one_line;

pub const CERTIFICATE: &str = "CERTIFICATE";

/// Every block. Text between blocks is allowed, but a block that is cut off is an error.
pub fn decode(text: &[u8], limit: usize) -> Result<Vec<Pem>, Problem> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    if text.len() > limit {
        return Err(Problem::from(format!(
            "it is larger than the limit of {} KiB",
            limit / 1024
        )));
    }
    let blocks = pem::parse_many(text).map_err(|error| {
        format!(
            "it is not valid PEM: {}",
            one_line(first_words(&error.to_string()), 60)
        )
    })?;
    // The parser stops without a word at a block that has no end.
    if blocks.len()
        != text
            .windows(BEGIN.len())
            .filter(|window| *window == BEGIN)
            .count()
    {
        return Err("it is not valid PEM: a block is cut off".into());
    }
    Ok(blocks)
}

pub fn encode(label: &str, der: &[u8]) -> String {
    pem::encode_config(
        &Pem::new(label, der),
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    )
}

/// What follows the colon quotes the input, which may be a key.
fn first_words(error: &str) -> &str {
    error.split(':').next().unwrap_or_default()
}
