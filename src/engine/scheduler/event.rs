//! What goes into the scheduler, and what comes out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tracing::Level;

use super::job::{CommandId, HostJob, Job, Subject};
use crate::command::{CommandOutcome, Progress, Submission};
use crate::jobs::{JobError, Messages};
use crate::model::{
    CertificateName, Command, Limits, Problem, Record, Revision, Revocations, Timestamp, text,
};
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::plan::fleet::FleetView;

/// The stored facts, from memory.
pub trait Facts {
    fn record(&self, name: &CertificateName) -> Arc<Record>;

    fn limits(&self) -> Arc<Limits>;

    fn revocations(&self) -> Arc<Revocations>;

    /// `None` for a certificate that is this host's own.
    fn fleet(&self, managed: &ManagedCertificate) -> Option<FleetView>;

    /// The `after` commands whose `before` may have run.
    fn pending_commands(&self) -> Vec<Command>;

    /// Whether the last write failed, or the database has lost what it was given.
    fn store_needs_repair(&self) -> bool;
}

pub enum Event {
    /// Time has passed.
    Tick,
    /// A command that changes something.
    Command(CommandId, Box<Submission>),
    /// A reader wants these certificates' files inspected first.
    Refresh {
        id: CommandId,
        certificates: Vec<Arc<ManagedCertificate>>,
        /// With this, an inspection that is so recent will do.
        max_age: Option<Duration>,
    },
    /// A signal, or a saved edit.
    ReloadConfig,
    /// The fleet's facts about these certificates have changed. `None` stands for all.
    Fleet(Option<Vec<CertificateName>>),
    /// The list of revocations has grown. That is rare, and may concern any certificate.
    Revoked,
    /// This host has taken the fleet's account.
    AccountChanged,
    /// News of a job that is still running.
    Pace(Subject, Pace),
    Ended(Subject, JobOutcome),
    /// Finish the commands that were taken, and stop.
    Drain,
    Stop,
}

/// How a running job is getting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It runs as it should, at first or again.
    Normal,
    /// It takes longer than its kind usually does.
    Slow,
    /// It only waits for a slow CA or server now.
    Waiting,
    /// A blocking call has stalled.
    Stalled,
    /// It will not end by itself for all that is known, and its subject is unhealthy.
    Stuck(Cause),
    /// It has been stuck for so long that no command is to wait for it.
    GivenUp,
}

/// Why a job is stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    FileSystem,
    Deadline(Duration),
}

impl Cause {
    pub(super) fn explain(self, job: &str) -> Problem {
        match self {
            Self::FileSystem => Problem::new(format!(
                "{job} is stuck, because a file system does not answer"
            ))
            .with_fix("check the mounts"),
            Self::Deadline(limit) => {
                Problem::new(format!("{job} has not ended after {}", text::span(limit)))
            }
        }
    }
}

pub enum JobOutcome {
    Step(Result<Messages, JobError>),
    Inspected(Vec<(CertificateName, Inspected)>),
    Reloaded {
        /// The certificates whose outcome could not be stored.
        unsaved: Vec<(CertificateName, Problem)>,
    },
    /// A command's own change is stored.
    Stored {
        outcome: Box<CommandOutcome>,
        /// The certificates that its pass is to leave alone.
        skipped: HashSet<CertificateName>,
    },
    Checked {
        /// The certificates whose result could not be stored.
        unsaved: Vec<CertificateName>,
    },
    /// The new config, or the answer for the commands that waited for it.
    Config(Result<Arc<CertificateSet>, Box<CommandOutcome>>),
    HostJob {
        problem: Option<Problem>,
        /// The routine is to run again by then.
        again_at: Option<Timestamp>,
    },
    /// The job has nothing to report.
    Done,
    Panicked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inspected {
    /// The record agrees with the files, by now.
    Done,
    /// The record changed while the files were read.
    Outdated,
    Failed(Problem),
    /// Its thread is stuck, and goes on as [`Subject::HungFiles`].
    Hung,
}

/// What is said of a job that has panicked.
pub(super) fn internal_error() -> Problem {
    Problem::new("an internal error occurred").with_fix("please report it with the log")
}

pub enum Action {
    Start(Subject, Job),
    /// Ends the job at its next wait on the network.
    Cancel(Subject),
    /// Sets or clears why a certificate's step failed, when not even that could be stored.
    SetUnsaved(CertificateName, Option<Problem>),
    /// Sets or clears why a certificate could not be checked or worked on.
    SetUnchecked(CertificateName, Option<Problem>),
    /// Sets or clears why a job for the whole host does not end.
    SetStuck(HostJob, Option<Problem>),
    /// A one-shot now works on these certificates.
    Attend {
        certificates: Vec<CertificateName>,
        /// Only a command that renews counts as looking after them.
        renews: bool,
    },
    Log(Level, Option<CertificateName>, String),
    Progress(CommandId, Progress),
    Answer(CommandId, Box<Answer>),
    /// The inspections that a reader asked for are over.
    Refreshed(CommandId),
    Exit,
}

/// What a command has come to.
pub struct Answer {
    pub asked: Box<Submission>,
    pub outcome: CommandOutcome,
    /// The certificates whose health decides its exit code, each with its revision counter from
    /// before. `None` if health has no say.
    pub judged: Option<Vec<(CertificateName, Revision)>>,
}
