//! What is kept of a command's output.

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::model::text::one_line;
use crate::os::secret;

/// Bytes of output that are kept, from the end, where a program says why it failed.
const KEPT: usize = 16 * 1024;
/// Characters of output in an error: a few lines of `nginx -t`.
const SHOWN: usize = 800;

/// The end of a command's output.
#[derive(Default)]
pub struct Tail(pub Vec<u8>);

impl Tail {
    pub async fn follow(&mut self, pipe: &mut pipe::Receiver) {
        let mut chunk = vec![0; KEPT];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            self.push(&chunk[..length]);
        }
    }

    /// Takes what is in the pipe now, and says whether that was the end.
    pub fn drain(&mut self, pipe: &pipe::Receiver) -> bool {
        // The most that a pipe holds. Beyond that, somebody is still writing.
        const PIPE_LIMIT: usize = 1024 * 1024;
        let mut chunk = vec![0; KEPT];
        for _ in 0..=PIPE_LIMIT / KEPT {
            // Not through tokio, which may not have seen yet that the pipe is readable.
            match nix::unistd::read(pipe, &mut chunk) {
                Ok(0) => return true,
                Ok(length) => self.push(&chunk[..length]),
                Err(_) => break,
            }
        }
        false
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    pub fn excerpt(&self) -> String {
        let text = secret::blank(&self.text());
        match text.trim_end().char_indices().rev().nth(SHOWN) {
            Some((cut, _)) => format!(": …{}", one_line(&text[cut..], SHOWN + 1)),
            None if text.trim().is_empty() => String::new(),
            None => format!(": {}", one_line(&text, SHOWN)),
        }
    }
}
