//! One run of the checks: what they are given, what they share, and what they have found.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use tokio::sync::OnceCell;

use super::fetch::Dialer;
use super::finding::{Finding, Report, Subject, Verdict};
use super::limits::on_disk;
use super::lookups::{Lookups, Resolved};
use super::memo::Memo;
use super::names::DeclaredName;
use super::permissions::User;
use super::renewer::{Caller, FolderError, Renewer};
use super::responses::{ResponseLedger, TestResponses};
use crate::challenge::{Solver, Solvers};
use crate::config::{Certificate, Config, VerifyTarget};
use crate::issuer::Registry;
use crate::model::preflight::{CheckResult, Symptom};
use crate::model::{CertificateName, Command, OwnedOutput, Problem, Secret};
use crate::os::sync::locked;
use crate::plan::preflight::Depth;
use crate::plan::preflight::pid_files::PidFileSighting;
use crate::store::files::StateDir;

pub struct CheckRun {
    pub(super) config: Arc<Config>,
    pub(super) certificates: Vec<Arc<Certificate>>,
    pub(super) purpose: Purpose,
    pub(super) state: StateDir,
    pub(super) renewer: Arc<Renewer>,
    pub(super) registry: Registry,
    pub(super) responses: TestResponses,
    pub(super) lookups: Lookups,
    pub(super) dialer: Dialer,
    pub(super) cache: Cache,
    results: Mutex<BTreeMap<Subject, Vec<CheckResult>>>,
}

pub(super) enum Purpose {
    Doctor {
        /// The certificates that were named. None means all.
        names: Vec<CertificateName>,
        /// Those of `--resolver`.
        resolvers: Vec<SocketAddr>,
    },
    Background(BackgroundOptions),
}

/// What the engine knows, and `doctor` does not.
#[derive(Default)]
pub struct BackgroundOptions {
    pub depths: BTreeMap<CertificateName, Depth>,
    /// By service, the pid file that it was last found running by.
    pub pid_files: BTreeMap<String, PathBuf>,
    /// `before` has stopped the web server for a renewal.
    pub is_server_stopped: bool,
}

/// The results that certificates share.
#[derive(Default)]
pub(super) struct Cache {
    /// By issuer.
    pub cas: Memo<String, CaFacts>,
    pub commands: Memo<Command, Result<(), Problem>>,
    pub secrets: Memo<Secret, Result<(), Problem>>,
    pub folders: Memo<PathBuf, Result<(), FolderError>>,
    pub services: Memo<String, Verdict>,
    /// By service, if it is reloaded by a pid file.
    pub pid_files: Memo<String, Option<PidFileSighting>>,
    /// By service, the user that reads its key, or why that is not known.
    pub service_users: Memo<String, Result<User, Problem>>,
    pub verify_targets: Memo<VerifyTarget, Verdict>,
    /// The outputs in the ledgers of all certificates.
    pub owned_outputs: OnceCell<BTreeMap<PathBuf, OwnedOutput>>,
    pub stateless_thumbprint: OnceCell<Option<String>>,
}

/// What the records of CAA and dns-persist-01 are compared with.
#[derive(Clone)]
pub(super) struct CaFacts {
    /// The domains by which such records name the CA.
    pub identities: Vec<String>,
    pub account: Account,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Account {
    /// With its URL.
    Known(String),
    /// The first order makes one.
    Missing,
    /// Its files cannot be read, or there is a key that the CA may know.
    Unknown,
}

impl CheckRun {
    /// For a command. No `names` means all certificates. It blocks.
    pub fn new(config: Arc<Config>, names: &[CertificateName], resolvers: &[SocketAddr]) -> Self {
        let certificates = if names.is_empty() {
            config.certificates.values().cloned().collect()
        } else {
            let named = names
                .iter()
                .filter_map(|name| config.certificates.get(name));
            named.cloned().collect()
        };
        let solver = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
        let purpose = Purpose::Doctor {
            names: names.to_vec(),
            resolvers: resolvers.to_vec(),
        };

        Self::assemble(
            config,
            certificates,
            TestResponses::new(solver, None),
            purpose,
        )
    }

    /// For the engine, whose solver may have the ports already. It blocks.
    pub fn in_background(
        config: Arc<Config>,
        certificates: Vec<Arc<Certificate>>,
        solver: Arc<dyn Solver>,
        ledger: Arc<dyn ResponseLedger>,
        options: BackgroundOptions,
    ) -> Self {
        let responses = TestResponses::new(solver, Some(ledger));
        Self::assemble(
            config,
            certificates,
            responses,
            Purpose::Background(options),
        )
    }

    fn assemble(
        config: Arc<Config>,
        certificates: Vec<Arc<Certificate>>,
        responses: TestResponses,
        purpose: Purpose,
    ) -> Self {
        let state = StateDir::new(&config.state_dir);
        Self {
            config,
            certificates,
            purpose,
            renewer: Arc::new(Renewer::of(&state)),
            registry: Registry::new(state.clone()),
            state,
            responses,
            lookups: Lookups::default(),
            dialer: Dialer::default(),
            cache: Cache::default(),
            results: Mutex::default(),
        }
    }

    /// `None` outside the early warning, and for a certificate that is not issued yet.
    pub fn depth_of(&self, name: &CertificateName) -> Option<Depth> {
        self.background()?.depths.get(name).copied()
    }

    /// Has to follow when checks were dropped before their end.
    pub async fn withdraw_test_responses(&self) {
        self.responses.withdraw_all().await;
    }

    pub(super) fn background(&self) -> Option<&BackgroundOptions> {
        match &self.purpose {
            Purpose::Doctor { .. } => None,
            Purpose::Background(options) => Some(options),
        }
    }

    /// Whether it is about the whole config, and not about some of its certificates.
    pub(super) fn covers_all(&self) -> bool {
        matches!(&self.purpose, Purpose::Doctor { names, .. } if names.is_empty())
    }

    /// Whether the operator has asked for this certificate, which may be in a bad file.
    pub(super) fn was_asked_for(&self, name: &CertificateName) -> bool {
        self.covers_all()
            || matches!(&self.purpose, Purpose::Doctor { names, .. } if names.contains(name))
    }

    /// Those of `--resolver`, or else `declared`. None means the system's.
    pub(super) fn resolvers_or<'a>(&'a self, declared: &'a [SocketAddr]) -> &'a [SocketAddr] {
        match &self.purpose {
            Purpose::Doctor { resolvers, .. } if !resolvers.is_empty() => resolvers,
            _ => declared,
        }
    }

    pub(super) fn resolvers_for<'a>(&'a self, certificate: &'a Certificate) -> &'a [SocketAddr] {
        match &certificate.challenge.dns {
            Some(dns) => self.resolvers_or(&dns.resolvers),
            None => self.resolvers_or(&[]),
        }
    }

    pub(super) async fn resolve(&self, declared: DeclaredName<'_>) -> Resolved {
        let resolvers = self.resolvers_for(declared.certificate);
        self.lookups.resolve(resolvers, declared.name).await
    }

    /// Turns a failure into "unknown" if `path` is closed only to the caller, since that says
    /// nothing about the renewal.
    pub(super) async fn unless_denied(
        &self,
        verdict: Verdict,
        path: &Path,
        wanted: Access,
    ) -> Verdict {
        if verdict.is_ok() || self.renewer.caller != Caller::OtherUser {
            return verdict;
        }

        let path = path.to_owned();
        if on_disk(move || Ok(is_denied(&path, wanted))).await != Ok(true) {
            return verdict;
        }

        let user = &self.renewer.user;
        let fix = format!("certkeeper runs as {user}; run this command as that user, or with sudo");
        Verdict::unknown(verdict.check, verdict.message, fix)
    }

    pub(super) fn record(&self, subject: Subject, verdicts: impl IntoIterator<Item = Verdict>) {
        let results = verdicts.into_iter().map(|verdict| CheckResult {
            verdict,
            name: None,
            symptom: None,
        });
        locked(&self.results)
            .entry(subject)
            .or_default()
            .extend(results);
    }

    pub(super) fn record_for_name(
        &self,
        declared: DeclaredName<'_>,
        verdict: Verdict,
        symptom: Option<Symptom>,
    ) {
        let result = CheckResult {
            verdict,
            name: Some(declared.name.clone()),
            symptom,
        };
        let subject = Subject::of(declared.certificate);
        locked(&self.results)
            .entry(subject)
            .or_default()
            .push(result);
    }

    pub(super) fn results_of(&self, subject: &Subject) -> Vec<CheckResult> {
        locked(&self.results)
            .get(subject)
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn into_report(self) -> Report {
        let mut findings = Vec::new();
        for (subject, results) in mem::take(&mut *locked(&self.results)) {
            findings.extend(results.into_iter().map(|result| Finding {
                subject: subject.clone(),
                verdict: result.verdict,
            }));
        }
        Report::new(findings)
    }
}

impl CaFacts {
    pub fn is_named(&self, identity: &str) -> bool {
        self.identities
            .iter()
            .any(|own| own.eq_ignore_ascii_case(identity))
    }
}

/// Whether the caller is refused at the path or, if that does not exist, at its nearest folder.
fn is_denied(path: &Path, wanted: Access) -> bool {
    for path in path.ancestors() {
        match access(path, wanted) {
            Err(Errno::NOENT) => {}
            result => return result == Err(Errno::ACCESS),
        }
    }
    false
}
