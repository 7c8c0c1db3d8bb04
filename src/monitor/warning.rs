//! What `status` and the metrics say of a part of the monitoring that does not work.

use crate::engine::Handle;
use crate::model::Problem;

pub struct Warning {
    /// Tells it from the other parts' warnings.
    part: String,
    logged: Option<Problem>,
}

impl Warning {
    pub fn about(part: impl Into<String>) -> Self {
        Self {
            part: part.into(),
            logged: None,
        }
    }

    /// Sets or clears it. A problem is logged when it is new.
    pub fn set(&mut self, handle: &Handle, problem: Option<Problem>) {
        if self.logged == problem {
            return;
        }

        if let Some(problem) = &problem {
            tracing::warn!("{problem}");
        }
        handle.shared().set_warning(&self.part, problem.clone());
        self.logged = problem;
    }

    /// For the same failure in other words, which is not logged again.
    pub fn reword(&self, handle: &Handle, problem: Problem) {
        handle.shared().set_warning(&self.part, Some(problem));
    }

    pub fn is_set(&self) -> bool {
        self.logged.is_some()
    }
}
