//! I/O errors that say what was being done to which path, and how to fix it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::model::{Problem, text};

/// An I/O error, with the action that failed and its path.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_problem())]
pub struct FileError {
    /// Completes "cannot …", before the path.
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl FileError {
    pub fn kind(&self) -> ErrorKind {
        self.source.kind()
    }

    /// The reason, if it was certkeeper that refused and not the system.
    pub(in crate::os) fn refusal(&self) -> Option<&Refusal> {
        self.source.get_ref()?.downcast_ref()
    }

    pub(in crate::os) fn to_problem(&self) -> Problem {
        let action = format!("cannot {} {}", self.action, text::path(&self.path));
        self.cause().context(action)
    }

    fn cause(&self) -> Problem {
        if let Some(refusal) = self.refusal() {
            return refusal.to_problem();
        }
        if let Some(inner) = self.source.get_ref()
            && let Some(problem) = inner.downcast_ref::<Problem>()
        {
            return problem.clone();
        }

        let cause = Problem::new(&self.source);
        match self.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                cause.with_fix("free some space, and certkeeper will continue")
            }
            ErrorKind::ReadOnlyFilesystem if runs_in_a_unit() => cause.with_fix(format!(
                "if the unit's sandbox is the cause, run `systemctl edit certkeeper` and add \
                 `[Service]` and `ReadWritePaths={}`",
                text::path(self.path.parent().unwrap_or(&self.path))
            )),
            _ => cause,
        }
    }
}

impl From<FileError> for Problem {
    fn from(error: FileError) -> Self {
        error.to_problem()
    }
}

/// systemd sets this variable for the processes of a unit.
fn runs_in_a_unit() -> bool {
    env::var_os("INVOCATION_ID").is_some()
}

/// Adds the action and the path to an I/O error.
pub trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|source| FileError {
            action,
            path: path.to_owned(),
            source: source.into(),
        })
    }
}

/// Why certkeeper does not use a file that the system would let it use.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_problem())]
pub(in crate::os) enum Refusal {
    TooLarge { limit: u64 },
    NotText,
    NotRegularFile,
    NoFileName,
    ConcurrentWriter,
    LinkOfAnotherUser { owner: u32 },
    LinkInSharedFolder { folder: PathBuf },
}

impl Refusal {
    pub fn is_unsafe_link(&self) -> bool {
        matches!(
            self,
            Self::LinkOfAnotherUser { .. } | Self::LinkInSharedFolder { .. }
        )
    }

    fn to_problem(&self) -> Problem {
        const USE_REAL_PATH: &str = "use the real path instead";

        match self {
            Self::TooLarge { limit } => Problem::new(format!(
                "it is larger than the limit of {} KiB",
                limit / 1024
            )),
            Self::NotText => Problem::new(
                "it is not UTF-8 text; it may be Latin-1, or UTF-16 with no byte order mark",
            ),
            Self::NotRegularFile => {
                Problem::new("it is not a regular file").with_fix("move it away")
            }
            Self::NoFileName => Problem::new("the path must end in a file's name"),
            Self::ConcurrentWriter => Problem::new("another process is writing it too"),
            Self::LinkOfAnotherUser { owner } => Problem::new(format!(
                "it is a symlink that belongs to user {owner}, who could point it anywhere"
            ))
            .with_fix(USE_REAL_PATH),
            Self::LinkInSharedFolder { folder } => Problem::new(format!(
                "another user can write to {}, and so could have put this symlink there",
                text::path(folder)
            ))
            .with_fix(USE_REAL_PATH),
        }
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::TooLarge { .. } => ErrorKind::FileTooLarge,
            Refusal::NotText => ErrorKind::InvalidData,
            Refusal::LinkOfAnotherUser { .. } | Refusal::LinkInSharedFolder { .. } => {
                ErrorKind::PermissionDenied
            }
            Refusal::NotRegularFile | Refusal::NoFileName | Refusal::ConcurrentWriter => {
                ErrorKind::Other
            }
        };
        Self::new(kind, refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed_write(cause: impl Into<io::Error>) -> FileError {
        Err::<(), _>(cause)
            .at("write", Path::new("/a; b"))
            .unwrap_err()
    }

    #[test]
    fn the_fix_is_printed_after_the_cause_and_kept_apart_from_it() {
        let error = failed_write(Refusal::NotRegularFile);
        assert_eq!(
            error.to_string(),
            "cannot write /a; b: it is not a regular file; move it away"
        );

        let problem = Problem::from(error);
        assert_eq!(problem.what, "cannot write /a; b: it is not a regular file");
        assert_eq!(problem.fix.unwrap(), "move it away");
    }

    #[test]
    fn a_full_disk_has_a_fix() {
        let problem = Problem::from(failed_write(ErrorKind::StorageFull));
        assert!(problem.fix.unwrap().starts_with("free some space"));
    }
}
