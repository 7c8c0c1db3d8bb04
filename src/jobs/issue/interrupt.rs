//! The three ways in which a run at an order can be cut short.

use crate::jobs::Halt;
use crate::model::order::Fault;
use crate::plan::order::Ending;
use crate::store::db::StoreError;

/// Why a step of the run did not complete.
pub enum Stop {
    Fault(Fault),
    End(Ending),
    Halt(Halt),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Halt(error.into())
    }
}
