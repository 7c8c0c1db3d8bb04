//! The three ways in which a run at an order can be cut short.

use crate::jobs::JobError;
use crate::model::order::IssuerError;
use crate::plan::order::OrderOutcome;
use crate::store::db::StoreError;

/// Why a step of the run did not complete.
pub enum OrderInterrupt {
    IssuerError(IssuerError),
    End(OrderOutcome),
    JobError(JobError),
}

impl From<IssuerError> for OrderInterrupt {
    fn from(fault: IssuerError) -> Self {
        Self::IssuerError(fault)
    }
}

impl From<JobError> for OrderInterrupt {
    fn from(halt: JobError) -> Self {
        Self::JobError(halt)
    }
}

impl From<StoreError> for OrderInterrupt {
    fn from(error: StoreError) -> Self {
        Self::JobError(error.into())
    }
}
