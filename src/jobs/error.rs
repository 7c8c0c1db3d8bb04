//! Why a job can end with no outcome to store.

use crate::model::Problem;
use crate::store::db::StoreError;

/// A CA that refuses an order, or a reload that fails, is no such error: that is an outcome, and
/// is stored with its retry state.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("it was interrupted")]
    Cancelled,
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The job could not do its own part, most often on the state's files.
    #[error(transparent)]
    Failed(#[from] Problem),
}

impl From<JobError> for Problem {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Store(error) => error.into(),
            JobError::Failed(problem) => problem,
            JobError::Cancelled => Self::new(error),
        }
    }
}
