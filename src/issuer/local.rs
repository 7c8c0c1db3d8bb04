//! The built-in private CA: a signer whose root is its own, or one that the operator gave.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Signer;
use crate::config::{LocalIssuer, LocalRoot};
use crate::model::{Problem, Request, Timestamp, text};
use crate::os;
use crate::os::sync::{KeyedMutex, blocking};
use crate::pki::{Chain, Root, constraints};
use crate::plan::Next;
use crate::plan::roots::given::{GivenRoot, RootHistory};
use crate::plan::roots::{self, Generation, RootFacts, RootStep};
use crate::store::files::roots::{RootFiles, load_external_with_others};

#[derive(Clone)]
pub struct LocalCa {
    name: String,
    settings: LocalIssuer,
    files: RootFiles,
    root_locks: Arc<KeyedMutex<String>>,
}

/// The roots, after all that was due has been done to them.
pub struct RootStatus {
    signer: Root,
    /// When there is something to do again.
    pub next: Option<Timestamp>,
    pub warning: Option<String>,
}

#[async_trait]
impl Signer for LocalCa {
    async fn sign(&self, csr: &[u8], request: &Request) -> Result<Chain, Problem> {
        let issuer = &self.name;
        let root = self.rotate_roots(false).await?.signer;
        let now = os::now();

        if root.not_after() <= now {
            let ended = text::relative(root.not_after(), now);
            let problem = Problem::new(format!("the root of issuer {issuer} expired {ended}"));
            return Err(problem.with_fix("give it a new one"));
        }
        if !constraints::has_key_usage(root.leaf()) {
            tracing::warn!(
                "the root of issuer {issuer} has no keyUsage, so strict clients refuse it; \
                 give it keyCertSign"
            );
        }

        let pem = root.sign(csr, request, now, self.settings.validity)?;
        Ok(Chain::from_pem(pem.as_bytes())?)
    }
}

impl LocalCa {
    pub(super) fn new(
        name: &str,
        settings: LocalIssuer,
        files: RootFiles,
        root_locks: Arc<KeyedMutex<String>>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            settings,
            files,
            root_locks,
        }
    }

    /// Makes, rolls over and publishes the roots. `is_delivered` says that every certificate has
    /// had the bundle as it is.
    pub async fn rotate_roots(&self, is_delivered: bool) -> Result<RootStatus, Problem> {
        let turn = self.root_locks.lock(self.name.clone()).await;
        let local = self.clone();

        blocking(move || {
            let _turn = turn;
            match &local.settings.root {
                LocalRoot::Own { validity } => local.rotate_own(*validity, is_delivered),
                LocalRoot::External {
                    cert_file,
                    key_file,
                } => local.publish_given(cert_file, key_file),
            }
        })
        .await
    }

    /// What `status` is to say about a given root. It reads files, and changes nothing.
    pub fn warning(&self) -> Option<String> {
        let LocalRoot::External {
            cert_file,
            key_file,
        } = &self.settings.root
        else {
            return None;
        };

        let given = self.read_given(cert_file, key_file).ok()?;
        let (_, history) = self.files.published::<RootHistory>().ok()?;
        given.warning(&self.name, &history, os::now())
    }

    fn rotate_own(&self, validity: Duration, was_delivered: bool) -> Result<RootStatus, Problem> {
        self.files.repair()?;

        let mut taken = Vec::new();
        loop {
            let now = os::now();
            let roots = self.publish_own(now)?;
            let active = self.files.active()?;
            let generations: Vec<_> = roots
                .iter()
                .map(|(number, root)| generation(*number, root))
                .collect();
            let facts = RootFacts {
                roots: &generations,
                active,
                leaf_lifetime: self.settings.validity,
                is_delivered: was_delivered && !taken.contains(&RootStep::Introduce),
                now,
            };

            let next = match roots::next(&facts) {
                Next::Do(step) if roots::is_futile(step, &taken) => break,
                Next::Do(step) => {
                    self.take(step, &facts, validity)?;
                    taken.push(step);
                    continue;
                }
                Next::At(time) => Some(time),
                Next::Nothing => None,
            };
            match roots
                .into_iter()
                .find(|(number, _)| Some(*number) == active)
            {
                Some((_, signer)) => {
                    return Ok(RootStatus {
                        signer,
                        next,
                        warning: None,
                    });
                }
                None => break,
            }
        }

        let problem = Problem::new(format!(
            "issuer {} cannot make a root that lasts",
            self.name
        ));
        Err(problem.with_fix("raise its `root_validity`"))
    }

    /// Writes the bundle of the roots that have not expired, and returns them with their numbers.
    fn publish_own(&self, now: Timestamp) -> Result<Vec<(u64, Root)>, Problem> {
        let mut roots = self.files.load()?;
        // An expired root only leaves the bundle. Its files stay, since the clock may be wrong.
        roots.retain(|(_, root)| root.not_after() > now);

        if !roots.is_empty() {
            let bundle: String = roots.iter().map(|(_, root)| root.cert_pem()).collect();
            self.files.publish(&bundle)?;
        }
        Ok(roots)
    }

    fn take(
        &self,
        step: RootStep,
        facts: &RootFacts<'_>,
        validity: Duration,
    ) -> Result<(), Problem> {
        let issuer = &self.name;
        match step {
            RootStep::Introduce => {
                let root = Root::generate(issuer, facts.now, validity)?;
                self.files.add(&root)?;
                tracing::info!(
                    "issuer {issuer}: added a root that is valid until {} to {}",
                    root.not_after(),
                    self.files.bundle_file().display()
                );
            }
            RootStep::Activate(number) => {
                self.files.activate(number)?;
                if facts.active.is_some() {
                    tracing::info!("issuer {issuer}: root {number} signs from now on");
                }
            }
        }
        Ok(())
    }

    fn publish_given(&self, cert_file: &Path, key_file: &Path) -> Result<RootStatus, Problem> {
        let given = self.read_given(cert_file, key_file)?;
        let (published, earlier) = self.files.published::<RootHistory>()?;
        let now = os::now();

        let mut history = earlier.clone();
        let bundle = given.bundle(&published, &mut history);
        if history != earlier {
            self.files.save_history(&history)?;
        }
        self.files.publish(&bundle)?;

        Ok(RootStatus {
            next: given.next_change(now),
            warning: given.warning(&self.name, &history, now),
            signer: given.signer,
        })
    }

    fn read_given(&self, cert_file: &Path, key_file: &Path) -> Result<GivenRoot, Problem> {
        let (signer, others) = load_external_with_others(cert_file, key_file)?;
        Ok(GivenRoot {
            signer,
            others,
            leaf_lifetime: self.settings.validity,
        })
    }
}

fn generation(number: u64, root: &Root) -> Generation {
    Generation {
        number,
        not_before: root.leaf().not_before,
        not_after: root.not_after(),
    }
}
