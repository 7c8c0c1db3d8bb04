//! What goes into the scheduler, and what comes out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::command::{Asked, Outcome, Progress};
use crate::jobs::{JobError, Messages};
use crate::model::{
    CertificateName, Command, Fingerprint, Limits, Record, Revision, Service, Timestamp,
};
use crate::plan::PlanOptions;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::plan::delivery::PendingDelivery;

/// Names a command for as long as its caller waits.
pub type CommandId = u64;

/// The stored facts, from memory.
pub trait Facts {
    fn record(&self, name: &CertificateName) -> Arc<Record>;

    fn limits(&self) -> Arc<Limits>;

    /// `None` for a certificate that is this host's own.
    fn fleet(&self, managed: &ManagedCertificate) -> Option<crate::plan::fleet::Seen>;
    /// The `after` commands whose `before` may have run.
    fn pending_commands(&self) -> Vec<Command>;

    /// Whether the last write failed, or the database has lost what it was given.
    fn store_needs_repair(&self) -> bool;
}

pub enum Event {
    /// Time has passed.
    Tick,
    /// A command that changes something.
    Command(CommandId, Box<Asked>),
    /// A reader wants these certificates' files inspected first. With `max_age`, a recent inspection will do.
    Refresh {
        id: CommandId,
        certificates: Vec<Arc<ManagedCertificate>>,
        max_age: Option<Duration>,
    },
    /// A signal, or a saved edit.
    ReloadConfig,
    /// The fleet's facts about these certificates have changed. `None` stands for all.
    Fleet(Option<Vec<CertificateName>>),
    /// This host has taken the fleet's account.
    AccountChanged,
    /// News of a job that is still running.
    Pace(Subject, Pace),
    Ended(Subject, JobOutcome),
    /// Finish the commands that were taken, and stop.
    Drain,
    Stop,
}

pub enum Action {
    Start(Subject, Job),
    /// Ends the job at its next wait on the network.
    Cancel(Subject),
    /// Why a certificate's step failed, when not even that could be stored.
    SetUnsaved(CertificateName, Option<String>),
    /// Why a certificate could not be checked or worked on.
    SetUnchecked(CertificateName, Option<String>),
    /// Why a job for the whole host does not end.
    SetStuck(HostJob, Option<String>),
    /// A one-shot now works on these certificates. Only one that `renews` counts as looking after them.
    Attend {
        certificates: Vec<CertificateName>,
        renews: bool,
    },
    Log(tracing::Level, Option<CertificateName>, String),
    Progress(CommandId, Progress),
    Answer(CommandId, Box<Answer>),
    Refreshed(CommandId),
    Exit,
}

/// What a command has come to.
pub struct Answer {
    pub asked: Box<Asked>,
    pub outcome: Outcome,
    /// The certificates whose health decides its exit code, each with its revision counter from before.
    pub judged: Option<Vec<(CertificateName, Revision)>>,
}

/// What a job works on. No subject has two jobs at once, so a hung one costs one thread.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Step(CertificateName, Lane),
    /// A batch of certificates whose files are inspected.
    Batch(u64),
    /// The inspection of one certificate that its batch had to leave behind.
    HungFiles(CertificateName),
    Service(String),
    /// A batch of the early warning.
    Checks(super::Urgency),
    Command(CommandId),
    HostJob(HostJob),
    Close,
}

/// A certificate has at most one step in each lane, and its lanes run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Issuance,
    RenewalInfo,
    Files,
    Hook,
    Verify,
    Sync,
    Answers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Bringing the record and the fleet's document into step.
    Sync,
    /// Answering the challenges of another host's order.
    Answer,
    Issue,
    DryRun,
    /// Winding up an attempt, withdrawing answers, removing.
    CleanUp,
    RenewalInfo,
    Files,
    Hook,
    Verify,
}

/// A job for the host as a whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostJob {
    Config,
    /// A local issuer's roots.
    Roots(String),
    Store,
    /// Repairing the modes of the state's files.
    Modes,
    /// The account that `stateless` answers for.
    Stateless,
    /// Holding the HTTP port, for `redirect` and `stateless`.
    Port,
    /// An owed `after` command.
    After(Fingerprint),
    /// Sending an issuer's new contact.
    Contact(String),
}

pub enum Job {
    Step(Work, Arc<ManagedCertificate>, PlanOptions),
    Inspect(Vec<Arc<ManagedCertificate>>),
    /// With whether a command waits for them.
    Checks(Vec<Arc<ManagedCertificate>>, bool),
    /// The service is `None` if it has left the config.
    Reload(
        Option<Arc<Service>>,
        Vec<(CertificateName, PendingDelivery)>,
    ),
    /// Stores a command's own change.
    Command(Box<Asked>, Vec<Arc<ManagedCertificate>>),
    HostJob(HostJob),
    /// The last job: drops all others where they stand, runs these owed commands, and stores everything.
    Close(Vec<Command>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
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
    Resumed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    FileSystem,
    Deadline(Duration),
}

pub enum JobOutcome {
    Step(Result<Messages, JobError>),
    Inspected(Vec<(CertificateName, Inspected)>),
    /// With the certificates whose outcome could not be stored.
    Reloaded(Vec<(CertificateName, String)>),
    /// With the certificates that the command's pass is to leave alone.
    Stored(Box<Outcome>, HashSet<CertificateName>),
    /// With the certificates whose result could not be stored.
    Checked(Vec<CertificateName>),
    Config(Result<Arc<CertificateSet>, Box<Outcome>>),
    HostJob {
        problem: Option<String>,
        again_at: Option<Timestamp>,
    },
    Panicked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inspected {
    /// The record agrees with the files, by now.
    Done,
    /// The record changed while the files were read.
    Outdated,
    Failed(String),
    /// Its thread is stuck, and goes on as `Subject::HungFiles`.
    Hung,
}

pub(super) const PANICKED: &str = "an internal error occurred; please report it with the log";

impl Lane {
    pub(super) const ALL: [Self; 7] = [
        Self::Issuance,
        Self::RenewalInfo,
        Self::Files,
        Self::Hook,
        Self::Verify,
        Self::Sync,
        Self::Answers,
    ];
}

impl Work {
    pub(super) fn lane(self) -> Lane {
        match self {
            Self::Issue | Self::DryRun | Self::CleanUp => Lane::Issuance,
            Self::RenewalInfo => Lane::RenewalInfo,
            Self::Sync => Lane::Sync,
            Self::Answer => Lane::Answers,
            Self::Files => Lane::Files,
            Self::Hook => Lane::Hook,
            Self::Verify => Lane::Verify,
        }
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Issue => "its order",
            Self::Sync => "its exchange with the fleet",
            Self::Answer => "answering for another host's order",
            Self::DryRun => "its dry run",
            Self::CleanUp => "its clean-up",
            Self::RenewalInfo => "the request for its renewal information",
            Self::Files => "writing its files",
            Self::Hook => "its deploy hook",
            Self::Verify => "its verification",
        }
    }
}

impl HostJob {
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Config => "reading the config".into(),
            Self::Roots(issuer) => format!("reading the roots of issuer {issuer}"),
            Self::Store => "repairing the store".into(),
            Self::Modes => "checking the modes of the state's files".into(),
            Self::Stateless => "reading the account key for `stateless`".into(),
            Self::Port => "binding the HTTP port".into(),
            Self::After(_) => "an `after` command".into(),
            Self::Contact(issuer) => format!("sending the contact of issuer {issuer}"),
        }
    }
}

impl Cause {
    /// `what` names the job.
    pub(super) fn explain(self, what: &str) -> String {
        match self {
            Self::FileSystem => {
                format!("{what} is stuck, because a file system does not answer; check the mounts")
            }
            Self::Deadline(limit) => format!(
                "{what} has not ended after {}",
                crate::model::text::span(limit)
            ),
        }
    }
}
