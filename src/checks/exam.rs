//! What the checks of one run share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::answers::{Answers, SharedAnswerLog};
use super::fetch::Dialer;
use super::lookups::Lookups;
use super::memo::Memo;
use super::permissions::{Keeper, Reader, Refusal};
use super::{Finding, Level, Report, Subject, Verdict};
use crate::challenge::Solver;
use crate::config::{Certificate, Config, Reload, Service, VerifyTarget, well_known};
use crate::issuer::Registry;
use crate::model::preflight::Symptom;
use crate::model::{CertificateName, Command, Identifier, Owned, Problem, Secret};
use crate::os::sync::{blocking, locked};
use crate::plan::preflight::Depth;
use crate::store::files::StateDir;

/// A path may lie on a network file system that has stopped answering.
const DISK_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Exam {
    pub config: Arc<Config>,
    /// As given; none means all.
    pub names: Vec<CertificateName>,
    pub certificates: Vec<Arc<Certificate>>,
    /// Those of `--resolver`.
    pub resolvers: Vec<SocketAddr>,
    pub state: StateDir,
    pub keeper: Arc<Keeper>,
    pub registry: Registry,
    pub answers: Answers,
    pub lookups: Lookups,
    pub dialer: Dialer,
    pub once: Once,
    /// Only for the engine's checks.
    pub(super) background: Option<Background>,
    noted: Mutex<BTreeMap<Subject, Vec<Noted>>>,
}

/// The results that certificates share.
#[derive(Default)]
pub struct Once {
    pub authorities: Memo<String, Authority>,
    pub commands: Memo<Command, Result<(), Problem>>,
    pub secrets: Memo<Secret, Result<(), Problem>>,
    pub folders: Memo<PathBuf, Result<(), Refusal>>,
    pub owned_outputs: Memo<(), Arc<BTreeMap<PathBuf, Owned>>>,
    pub services: Memo<String, Verdict>,
    pub readers: Memo<String, Reader>,
    pub targets: Memo<VerifyTarget, Verdict>,
    pub thumbprint: Memo<(), Option<String>>,
}

impl Exam {
    pub fn new(config: Arc<Config>, names: &[CertificateName], resolvers: &[SocketAddr]) -> Self {
        let state = StateDir::new(&config.state_dir);
        let named = names
            .iter()
            .filter_map(|name| config.certificates.get(name));
        Self {
            names: names.to_vec(),
            certificates: if names.is_empty() {
                config.certificates.values().cloned().collect()
            } else {
                named.cloned().collect()
            },
            resolvers: resolvers.to_vec(),
            keeper: Arc::new(Keeper::of(&state)),
            registry: Registry::new(state.clone()),
            answers: Answers::new(&config),
            lookups: Lookups::default(),
            dialer: Dialer::default(),
            once: Once::default(),
            background: None,
            noted: Mutex::default(),
            state,
            config,
        }
    }

    /// It blocks.
    pub fn in_background(
        config: Arc<Config>,
        certificates: Vec<Arc<Certificate>>,
        solver: Arc<dyn Solver>,
        ledger: SharedAnswerLog,
        background: Background,
    ) -> Self {
        let names: Vec<_> = certificates
            .iter()
            .take(1)
            .map(|certificate| certificate.name.clone())
            .collect();
        let answers = Answers::through(solver, Some(ledger));
        Self {
            certificates,
            answers,
            background: Some(background),
            ..Self::new(config, &names, &[])
        }
    }

    pub fn depth_of(&self, name: &CertificateName) -> Option<Depth> {
        self.background.as_ref()?.depths.get(name).copied()
    }

    /// For each of its services, the pid file that it runs by, or last ran by.
    pub fn running_pid_files(
        &self,
        certificate: &Certificate,
        earlier: &BTreeMap<String, PathBuf>,
    ) -> BTreeMap<String, PathBuf> {
        let of = |service: &Arc<Service>| {
            let Reload::Signal { pid_file, .. } = &service.reload else {
                return None;
            };
            let is_running = self
                .once
                .services
                .known(&service.name)
                .is_some_and(|verdict| verdict.level == Level::Ok);
            let known = earlier.get(&service.name).filter(|_| !is_running);
            Some((service.name.clone(), known.unwrap_or(pid_file).clone()))
        };
        certificate.services.iter().filter_map(of).collect()
    }

    pub fn record(&self, subject: &Subject, verdicts: impl IntoIterator<Item = Verdict>) {
        let noted = verdicts.into_iter().map(|verdict| Noted {
            name: None,
            verdict,
            symptom: None,
        });
        locked(&self.noted)
            .entry(subject.clone())
            .or_default()
            .extend(noted);
    }

    /// Each with the way in which the CA would fail.
    pub(super) fn record_for(
        &self,
        certificate: &Certificate,
        name: &Identifier,
        verdicts: impl IntoIterator<Item = (Verdict, Option<Symptom>)>,
    ) {
        let noted = verdicts.into_iter().map(|(verdict, symptom)| Noted {
            name: Some(name.clone()),
            verdict,
            symptom,
        });
        locked(&self.noted)
            .entry(Subject::of(certificate))
            .or_default()
            .extend(noted);
    }

    pub(super) fn noted(&self, subject: &Subject) -> Vec<Noted> {
        locked(&self.noted)
            .get(subject)
            .cloned()
            .unwrap_or_default()
    }

    /// A failure at a path that is closed only to the caller says nothing about the renewal.
    pub async fn unless_denied(
        &self,
        verdict: Verdict,
        path: &Path,
        wanted: AccessFlags,
    ) -> Verdict {
        if verdict.level == Level::Ok || !self.keeper.is_out_of_reach {
            return verdict;
        }
        let path = path.to_owned();
        let is_denied = on_disk(move || {
            let nearest = path
                .ancestors()
                .map(|path| access(path, wanted))
                .find(|it| *it != Err(Errno::ENOENT));
            Ok(nearest == Some(Err(Errno::EACCES)))
        });
        if is_denied.await != Ok(true) {
            return verdict;
        }
        let fix = format!(
            "certkeeper runs as {}; run this command as that user, or with sudo",
            self.keeper.user
        );
        Verdict::unknown(verdict.check, verdict.message, fix)
    }

    /// None means the system's.
    pub fn resolvers_for<'a>(&'a self, certificate: &'a Certificate) -> &'a [SocketAddr] {
        match &certificate.challenge.dns {
            Some(dns) if self.resolvers.is_empty() => &dns.resolvers,
            _ => &self.resolvers,
        }
    }

    pub fn into_report(self) -> Report {
        let all = std::mem::take(&mut *locked(&self.noted)).into_iter();
        let findings = all.flat_map(|(subject, noted)| {
            noted.into_iter().map(move |it| Finding {
                subject: subject.clone(),
                verdict: it.verdict,
            })
        });
        Report::new(findings.collect())
    }
}

/// Whether its first issuer is known to look at it from the Internet.
pub fn has_public_ca(certificate: &Certificate) -> bool {
    certificate
        .issuers
        .first()
        .is_some_and(|issuer| well_known::by_directory(&issuer.directory()).is_some())
}

/// Runs work that blocks, with a deadline.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::time::timeout(DISK_TIMEOUT, blocking(work))
        .await
        .unwrap_or_else(|_| {
            Err(Problem::from(format!(
                "the file system gave no answer in {} seconds; see that it is mounted",
                DISK_TIMEOUT.as_secs()
            )))
        })
}

/// What CAA records are held against.
#[derive(Clone)]
pub struct Authority {
    pub identities: Vec<String>,
    pub account: Account,
}

#[derive(Clone)]
pub enum Account {
    At(String),
    /// The first order makes one.
    None,
    /// Its files cannot be read, or there is a key that the CA may know.
    Unknown,
}

/// What the engine's exam has besides `doctor`'s.
#[derive(Default)]
pub struct Background {
    pub depths: BTreeMap<CertificateName, Depth>,
    /// By service, the pid file that it was last found running by.
    pub pid_files: BTreeMap<String, PathBuf>,
    /// `before` has stopped the web server for a renewal.
    pub is_server_stopped: bool,
}

/// One result, with the name that it is about.
#[derive(Clone)]
pub(super) struct Noted {
    pub name: Option<Identifier>,
    pub verdict: Verdict,
    pub symptom: Option<Symptom>,
}
