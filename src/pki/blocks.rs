//! PEM text (RFC 7468).

use pem::{EncodeConfig, LineEnding, Pem};

use crate::model::text::one_line;

pub const CERTIFICATE: &str = "CERTIFICATE";

const BLOCK_START: &[u8] = b"-----BEGIN ";
const BLOCK_END: &[u8] = b"-----END ";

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

    // The parser stops silently at a block that has no end, and skips one that has no start.
    let count = |mark: &[u8]| text.windows(mark.len()).filter(|at| *at == mark).count();
    let is_whole = count(BLOCK_START) == blocks.len() && count(BLOCK_END) == blocks.len();
    if !is_whole || has_cut_start(text) {
        return Err(PemError::CutOff);
    }

    Ok(blocks)
}

/// Whether a line breaks off within `-----BEGIN `. Mere dashes count only at the end of the text,
/// since they may also divide it.
fn has_cut_start(text: &[u8]) -> bool {
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| !line.is_empty());
    let last = lines.next_back();

    last.is_some_and(|line| BLOCK_START.starts_with(line))
        || lines.any(|line| line.contains(&b'B') && BLOCK_START.starts_with(line))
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
