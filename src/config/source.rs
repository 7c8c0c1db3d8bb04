//! The text of one config file.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::{Diagnostic, limits};

pub struct Source {
    pub path: Arc<Path>,
    pub text: String,
    /// Made for the first error, so a good file never pays for it.
    line_starts: OnceCell<Vec<usize>>,
}

impl Source {
    pub fn new(path: &Path, text: String) -> Self {
        Self {
            path: path.into(),
            text,
            line_starts: OnceCell::new(),
        }
    }

    /// Takes UTF-8, and the UTF-16 that Windows tools write. Other bytes are a problem, and are replaced.
    pub fn decode(path: &Path, bytes: Vec<u8>) -> (Self, Option<Diagnostic>) {
        // A byte order mark wins over this guess. Some tools write UTF-16 without one.
        let encoding = match bytes.as_slice() {
            [1..=0x7f, 0, 1..=0x7f, 0, ..] => UTF_16LE,
            [0, 1..=0x7f, 0, 1..=0x7f, ..] => UTF_16BE,
            _ => UTF_8,
        };
        let (text, _, is_damaged) = encoding.decode(&bytes);
        let mut text = text.trim_start_matches('\u{feff}').to_owned();
        if !text.contains('\n') && text.contains('\r') {
            text = text.replace('\r', "\n");
        }
        let source = Self::new(path, text);
        let problem = is_damaged.then(|| {
            let at = source
                .text
                .find(char::REPLACEMENT_CHARACTER)
                .unwrap_or(source.text.len());
            source.problem(
                at,
                "this is not UTF-8 text; it may be Latin-1 or Windows-1252",
                "save the file as UTF-8",
            )
        });
        (source, problem)
    }

    /// Where its relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    pub fn problem(
        &self,
        at: usize,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Diagnostic {
        let (number, text) = self.line(at);
        // Bounded, since every error on a line has a copy of it.
        let line = Some((number, text.chars().take(400).collect()));
        Diagnostic {
            line,
            ..Diagnostic::in_file(&self.path, message, fix)
        }
    }

    /// `file:line`.
    pub fn place(&self, at: usize) -> String {
        format!("{}:{}", self.path.display(), self.line(at).0)
    }

    /// The number and text of the line that holds a byte.
    pub fn line(&self, at: usize) -> (usize, &str) {
        let starts = self.line_starts.get_or_init(|| {
            let after_newlines = self.text.match_indices('\n').map(|(index, _)| index + 1);
            std::iter::once(0)
                .chain(after_newlines.filter(|start| *start < self.text.len()))
                .collect()
        });
        let number = starts.partition_point(|start| *start <= at);
        let start = starts.get(number.saturating_sub(1)).copied().unwrap_or(0);
        let end = starts.get(number).copied().unwrap_or(self.text.len());
        (
            number,
            self.text
                .get(start..end)
                .unwrap_or_default()
                .trim_end_matches(['\r', '\n']),
        )
    }
}

/// The bytes of a regular file of at most `limits::FILE_BYTES`.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(nix::fcntl::OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is not a regular file",
        ));
    }
    let limit = limits::FILE_BYTES as u64;
    let too_large = || {
        io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is larger than {} MiB", limit >> 20),
        )
    };
    if metadata.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::FILE_BYTES {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    let fix = match error.kind() {
        io::ErrorKind::NotFound if path.is_symlink() => {
            "fix the link, which leads nowhere, or remove it"
        }
        io::ErrorKind::NotFound => "create it, or check the path",
        io::ErrorKind::PermissionDenied => {
            "make it readable; a config holds no secrets, only where they lie"
        }
        io::ErrorKind::FileTooLarge => "split it into several files in conf.d",
        _ => "check what lies at this path, and replace it or move it away",
    };
    Diagnostic::in_file(path, format!("cannot be read: {error}"), fix)
}
