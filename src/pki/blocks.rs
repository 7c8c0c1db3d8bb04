//! PEM text (RFC 7468).

use pem::{EncodeConfig, LineEnding, Pem};

use crate::model::text::one_line;

pub const CERTIFICATE: &str = "CERTIFICATE";

const BLOCK_START: &[u8] = b"-----BEGIN ";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PemError {
    #[error("it is larger than the limit of {} KiB", limit / 1024)]
    TooLarge { limit: usize },
    #[error("it is not valid PEM: {reason}")]
    Invalid { reason: String },
    #[error("it is not valid PEM: a block is cut off")]
    CutOff,
}

/// Every block. Text between blocks is allowed, but a block that is cut off is an error.
pub fn decode(text: &[u8], limit: usize) -> Result<Vec<Pem>, PemError> {
    if text.len() > limit {
        return Err(PemError::TooLarge { limit });
    }

    let blocks = pem::parse_many(text).map_err(|error| PemError::Invalid {
        reason: without_input(&error),
    })?;

    // The parser stops silently at a block that has no end.
    let started = text
        .windows(BLOCK_START.len())
        .filter(|window| *window == BLOCK_START)
        .count();
    if blocks.len() != started {
        return Err(PemError::CutOff);
    }

    Ok(blocks)
}

pub fn encode(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}

/// The parser's message up to its colon. What follows quotes the input, which may be a key.
fn without_input(error: &pem::PemError) -> String {
    let message = error.to_string();
    one_line(message.split(':').next().unwrap_or_default(), 60)
}
