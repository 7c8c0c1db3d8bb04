//! The ways in which a call to etcd fails, and what the operator can do about each.

use std::error::Error;
use std::iter;
use std::time::Duration;

use tonic::{Code, Status};

use crate::model::{Problem, text};

/// How much of etcd's own words a message quotes.
pub(super) const TEXT_LIMIT: usize = 300;

pub(super) enum EtcdError {
    TimedOut(TimedOut),
    Status(Status),
}

/// There was no answer in this time.
pub(super) struct TimedOut(pub Duration);

/// tonic's own text is only "transport error".
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

fn explain(status: &Status) -> Problem {
    let cause = match status.source() {
        Some(source) => root_cause(source),
        None => status.message().to_owned(),
    };
    let problem = Problem::new(text::one_line(&cause, TEXT_LIMIT));

    match status.code() {
        Code::InvalidArgument | Code::Unauthenticated | Code::FailedPrecondition => {
            problem.with_fix("check `username` and `password_file`")
        }
        Code::PermissionDenied => {
            problem.with_fix("give this host's etcd user `readwrite` on the prefix /certkeeper/")
        }
        Code::ResourceExhausted => problem.with_fix(
            "if its quota is full, compact and defragment it, then run `etcdctl alarm disarm`",
        ),
        _ => problem,
    }
}

impl From<Status> for EtcdError {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl From<TimedOut> for EtcdError {
    fn from(timed_out: TimedOut) -> Self {
        Self::TimedOut(timed_out)
    }
}

impl From<TimedOut> for Problem {
    fn from(TimedOut(deadline): TimedOut) -> Self {
        Self::new(format!("there was no answer in {}", text::span(deadline)))
    }
}

impl From<EtcdError> for Problem {
    fn from(error: EtcdError) -> Self {
        match error {
            EtcdError::TimedOut(timed_out) => timed_out.into(),
            EtcdError::Status(status) => explain(&status),
        }
    }
}
