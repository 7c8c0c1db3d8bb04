//! Why the store did not do what was asked.

use std::path::PathBuf;

use super::FORMAT;
use crate::model::{CertificateName, Outdated, Problem};
use crate::os::file::FileError;

const DISK_FIX: &str =
    "make sure that its disk is writable and has free space, and certkeeper will continue";
const LOCKED_FIX: &str = "stop it";

/// It is `Clone`, since one failed flush is the answer to many requests.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The job was planned from facts that have changed since. It did nothing, and is planned
    /// again.
    #[error("{}", Outdated)]
    Outdated,
    #[error("{}", newer(*found))]
    Newer { found: u32 },
    #[error("cannot upgrade the store from format {from}: {cause}; it is unchanged")]
    Migration { from: u32, cause: Problem },
    #[error("cannot use the store in {}: {reason}; {DISK_FIX}", path.display())]
    Unusable { path: PathBuf, reason: String },
    /// The request was made for a database that has since been lost or replaced.
    #[error("the store in {} had to be opened again", path.display())]
    Reopened { path: PathBuf },
    #[error("another process has the store in {} open; {LOCKED_FIX}", path.display())]
    Locked { path: PathBuf },
    #[error("the store is closed")]
    Closed,
    #[error("the record of {0} keeps changing under certkeeper")]
    KeepsChanging(CertificateName),
    /// Something that the store rests on has failed, such as a file or a thread.
    #[error(transparent)]
    Failed(Problem),
}

impl StoreError {
    /// Whether the database failed, so that the same request may succeed later.
    pub fn is_unavailable(&self) -> bool {
        !matches!(self, Self::Outdated | Self::Newer { .. })
    }
}

impl From<Outdated> for StoreError {
    fn from(_: Outdated) -> Self {
        Self::Outdated
    }
}

impl From<FileError> for StoreError {
    fn from(error: FileError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Failed(problem) => problem,
            StoreError::Newer { found } => newer(found),
            StoreError::Unusable { path, reason } => Self::new(reason)
                .context(format_args!("cannot use the store in {}", path.display()))
                .with_fix(DISK_FIX),
            StoreError::Locked { path } => {
                let path = path.display();
                Self::new(format_args!("another process has the store in {path} open"))
                    .with_fix(LOCKED_FIX)
            }
            other => Self::new(other),
        }
    }
}

fn newer(found: u32) -> Problem {
    let what = format!("the state has format {found}, written by a newer certkeeper");
    Problem::new(what).with_fix(format!(
        "release {} reads formats up to {FORMAT}. Nothing was changed: install the newer release \
         again, or restore a backup made before the upgrade",
        env!("CARGO_PKG_VERSION")
    ))
}
