//! The three ways in which work on an attempt can be cut short.

use crate::jobs::JobError;
use crate::model::order::IssuerError;
use crate::plan::order::outcome::OrderOutcome;
use crate::store::db::StoreError;

#[derive(Debug)]
pub enum OrderInterrupt {
    /// A request or a local step has failed, and it is yet to be decided what follows.
    IssuerError(IssuerError),
    /// It is decided that this run gets no certificate.
    End(OrderOutcome),
    /// The job itself cannot go on, and stores nothing.
    JobError(JobError),
}

impl From<IssuerError> for OrderInterrupt {
    fn from(error: IssuerError) -> Self {
        Self::IssuerError(error)
    }
}

impl From<OrderOutcome> for OrderInterrupt {
    fn from(outcome: OrderOutcome) -> Self {
        Self::End(outcome)
    }
}

impl From<JobError> for OrderInterrupt {
    fn from(error: JobError) -> Self {
        Self::JobError(error)
    }
}

impl From<StoreError> for OrderInterrupt {
    fn from(error: StoreError) -> Self {
        Self::JobError(error.into())
    }
}

/// How a run at an attempt has ended.
#[derive(Debug)]
pub enum RunResult {
    Issued,
    NotIssued(OrderOutcome),
}

impl RunResult {
    /// For work that retries nothing by itself: `on_error` says what any error leads to.
    pub fn of(
        result: Result<(), OrderInterrupt>,
        on_error: impl FnOnce(IssuerError) -> OrderOutcome,
    ) -> Result<Self, JobError> {
        match result {
            Ok(()) => Ok(Self::Issued),
            Err(OrderInterrupt::IssuerError(error)) => Ok(Self::NotIssued(on_error(error))),
            Err(OrderInterrupt::End(outcome)) => Ok(Self::NotIssued(outcome)),
            Err(OrderInterrupt::JobError(error)) => Err(error),
        }
    }
}
