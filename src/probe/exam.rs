//! What the checks of one run share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::addresses::Lookups;
use super::answers::Answers;
use super::fetch::Dialer;
use super::issuers::Authority;
use super::key_access::Reader;
use super::memo::Memo;
use super::permissions::{Keeper, Refusal};
use super::{Finding, Level, Report, Subject, Verdict};
use crate::config::{Certificate, Config, VerifyTarget, well_known};
use crate::host::sync::{blocking, locked};
use crate::issuer::Registry;
use crate::model::{CertificateName, Command, Owned, Secret};
use crate::state::StateDir;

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
    findings: Mutex<Vec<Finding>>,
}

/// The results that certificates share.
#[derive(Default)]
pub struct Once {
    pub authorities: Memo<String, Authority>,
    pub commands: Memo<Command, Result<(), String>>,
    pub secrets: Memo<Secret, Result<(), String>>,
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
        let is_chosen = |certificate: &&Arc<Certificate>| names.is_empty() || names.contains(&certificate.name);
        Self {
            names: names.to_vec(),
            certificates: config.certificates.values().filter(is_chosen).cloned().collect(),
            resolvers: resolvers.to_vec(),
            keeper: Arc::new(Keeper::of(&state)),
            registry: Registry::new(state.clone()),
            answers: Answers::new(&config),
            lookups: Lookups::default(),
            dialer: Dialer::default(),
            once: Once::default(),
            findings: Mutex::default(),
            state,
            config,
        }
    }

    pub fn record(&self, subject: &Subject, verdicts: impl IntoIterator<Item = Verdict>) {
        locked(&self.findings)
            .extend(verdicts.into_iter().map(|verdict| Finding { subject: subject.clone(), verdict }));
    }

    /// A failure at a path that is closed only to the caller says nothing about the renewal.
    pub async fn unless_denied(&self, verdict: Verdict, path: &Path, wanted: AccessFlags) -> Verdict {
        if verdict.level == Level::Ok || !self.keeper.is_out_of_reach {
            return verdict;
        }
        let path = path.to_owned();
        let is_denied = on_disk(move || {
            let nearest = path.ancestors().map(|path| access(path, wanted)).find(|it| *it != Err(Errno::ENOENT));
            Ok(nearest == Some(Err(Errno::EACCES)))
        });
        if is_denied.await != Ok(true) {
            return verdict;
        }
        let fix = format!("certkeeper runs as {}; run this command as that user, or with sudo", self.keeper.user);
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
        Report::new(std::mem::take(&mut locked(&self.findings)))
    }
}

/// Whether its first issuer is known to look at it from the Internet.
pub fn has_public_ca(certificate: &Certificate) -> bool {
    certificate.issuers.first().is_some_and(|issuer| well_known::by_directory(&issuer.directory()).is_some())
}

/// Runs work that blocks, with a deadline.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::time::timeout(DISK_TIMEOUT, blocking(work)).await.unwrap_or_else(|_| {
        Err(format!("the file system gave no answer in {} seconds; see that it is mounted", DISK_TIMEOUT.as_secs()))
    })
}
