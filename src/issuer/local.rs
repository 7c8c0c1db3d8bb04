//! The built-in private CA. Its orders are ready at once, and leave no trace until they are stored.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::given_root::{Given, Memory};
use super::{Issuer, Order};
use crate::config::{LocalIssuer, LocalRoot};
use crate::model::order::{
    AriResponse, Authorization, IssuerError, OrderState, OrderStatus, RevocationReason,
};
use crate::model::{ChallengeKind, OrderRef, Problem, Request, Timestamp, text};
use crate::os::sync::{Turns, blocking};
use crate::pki::{Chain, Key, Root};
use crate::plan::roots::{Generation, Step};
use crate::plan::{Next, roots};
use crate::store::files::roots::RootFiles;

#[derive(Clone)]
pub struct Local {
    name: String,
    settings: LocalIssuer,
    files: RootFiles,
    turns: Arc<Turns>,
}

/// The roots, after all that was due has been done to them.
pub struct Tended {
    signer: Root,
    /// When there is something to do again.
    pub next: Option<Timestamp>,
    pub warning: Option<String>,
}

impl Local {
    pub(super) fn new(
        name: &str,
        settings: LocalIssuer,
        files: RootFiles,
        turns: Arc<Turns>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            settings,
            files,
            turns,
        }
    }

    /// Makes, rolls over and publishes the roots. `is_delivered` says that every certificate has had the bundle as it is.
    pub async fn rotate_roots(&self, is_delivered: bool) -> Result<Tended, Problem> {
        let _turn = self.turns.take(&self.name).await;
        let local = self.clone();
        blocking(move || match &local.settings.root {
            LocalRoot::Own { validity } => local.tend_own(*validity, is_delivered),
            LocalRoot::Given {
                cert_file,
                key_file,
            } => local.tend_given(given(cert_file, key_file)?),
        })
        .await
    }

    fn tend_own(&self, validity: Duration, mut is_delivered: bool) -> Result<Tended, Problem> {
        let issuer = &self.name;
        self.files.repair()?;
        // Each step is taken at most once for each root, of which there are two or three.
        for _ in 0..16 {
            let (now, mut all, active) =
                (crate::os::now(), self.files.load()?, self.files.active()?);
            // An expired root only leaves the bundle. Its files stay, since the clock may be wrong.
            all.retain(|(_, root)| root.not_after() > now);
            if !all.is_empty() {
                self.files.publish(
                    &all.iter()
                        .map(|(_, root)| root.cert_pem())
                        .collect::<String>(),
                )?;
            }
            let generation = |(number, root): &(u64, Root)| Generation {
                number: *number,
                not_before: root.leaf().not_before,
                not_after: root.not_after(),
            };
            let generations: Vec<_> = all.iter().map(generation).collect();
            let next = match roots::next(&generations, active, self.settings.validity, now, || {
                is_delivered
            }) {
                Next::Do(Step::Introduce) => {
                    let root = Root::generate(issuer, now, validity)?;
                    self.files.add(&root)?;
                    is_delivered = false;
                    tracing::info!(
                        "issuer {issuer}: added a root that is valid until {} to {}",
                        root.not_after(),
                        self.files.bundle_file().display()
                    );
                    continue;
                }
                Next::Do(Step::Activate(number)) => {
                    self.files.activate(number)?;
                    if active.is_some() {
                        tracing::info!("issuer {issuer}: root {number} signs from now on");
                    }
                    continue;
                }
                Next::At(time) => Some(time),
                Next::Do(Step::Drop(_)) | Next::Nothing => None,
            };
            if let Some((_, signer)) = all.into_iter().find(|(number, _)| Some(*number) == active) {
                return Ok(Tended {
                    signer,
                    next,
                    warning: None,
                });
            }
        }
        Err(Problem::from(format!(
            "issuer {issuer} cannot make a root that lasts; raise its `root_validity`"
        )))
    }

    /// What `status` is to say about a given root. It reads two files, and changes nothing.
    pub fn warning(&self) -> Option<String> {
        let LocalRoot::Given {
            cert_file,
            key_file,
        } = &self.settings.root
        else {
            return None;
        };
        self.judge_given(
            given(cert_file, key_file).ok()?,
            &self.files.published().ok()?.1,
        )
        .warning
    }

    fn tend_given(&self, given: Given) -> Result<Tended, Problem> {
        let (published, earlier) = self.files.published::<Memory>()?;
        let mut memory = earlier.clone();
        let bundle = given.bundle(
            &published,
            &mut memory,
            self.settings.validity,
            crate::os::now(),
        );
        if memory != earlier {
            self.files.remember(&memory)?;
        }
        self.files.publish(&bundle)?;
        Ok(self.judge_given(given, &memory))
    }

    /// Replacing a given root takes a person, on every node, so the warning comes early.
    fn judge_given(&self, given: Given, memory: &Memory) -> Tended {
        let (step, signer) = (
            given.next_step(&self.name, memory, self.settings.validity),
            given.signer,
        );
        let (now, end, day) = (
            crate::os::now(),
            signer.not_after(),
            Duration::from_secs(86_400),
        );
        let notice = (end.since(signer.leaf().not_before) / 5).clamp(30 * day, 180 * day);
        let warn_at = end - notice.max(self.settings.validity * 2);
        let warning = (warn_at <= now).then(|| {
            let verb = if end <= now { "expired" } else { "expires" };
            format!(
                "the given root of issuer {} {verb} at {end}, and does not roll over; first append a new root to \
                 `root_cert_file` on every node, and `status` then names each next step",
                self.name
            )
        });
        let warning = [warning, step]
            .into_iter()
            .flatten()
            .reduce(|all, more| format!("{all}. Also: {more}"));
        Tended {
            signer,
            next: [warn_at, end]
                .into_iter()
                .chain(memory.next_end())
                .filter(|at| *at > now)
                .min(),
            warning,
        }
    }

    fn order(&self, request: &Request) -> Box<dyn Order> {
        Box::new(LocalOrder {
            issuer: self.clone(),
            request: request.clone(),
            signed: None,
        })
    }
}

#[async_trait]
impl Issuer for Local {
    async fn prepare(&self) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn place(
        &self,
        request: &Request,
        _: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        Ok(self.order(request))
    }

    async fn resume(&self, _: &OrderRef, request: &Request) -> Result<Box<dyn Order>, IssuerError> {
        Ok(self.order(request))
    }

    async fn suggestion(&self, _: &str) -> Result<Option<AriResponse>, IssuerError> {
        Ok(None)
    }

    /// It publishes no revocation list, so there is nobody to tell.
    async fn revoke(
        &self,
        _: &Chain,
        _: Option<&Key>,
        _: RevocationReason,
    ) -> Result<(), IssuerError> {
        Ok(())
    }
}

fn given(cert_file: &std::path::Path, key_file: &std::path::Path) -> Result<Given, Problem> {
    let (signer, others) = crate::store::files::roots::given_with_others(cert_file, key_file)?;
    Ok(Given { signer, others })
}

struct LocalOrder {
    issuer: Local,
    request: Request,
    signed: Option<Chain>,
}

#[async_trait]
impl Order for LocalOrder {
    fn url(&self) -> String {
        format!("local:{}", self.issuer.name)
    }

    fn account(&self) -> String {
        String::new()
    }

    fn state(&self) -> OrderState {
        let status = if self.signed.is_some() {
            OrderStatus::Valid
        } else {
            OrderStatus::Ready
        };
        OrderState {
            status,
            error: None,
            retry_after: None,
        }
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        Ok(Vec::new())
    }

    async fn validate(&mut self, _: usize, _: ChallengeKind) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn deactivate(&mut self, _: usize) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let Tended { signer, .. } = self
            .issuer
            .rotate_roots(false)
            .await
            .map_err(IssuerError::local)?;
        let now = crate::os::now();
        if signer.not_after() <= now {
            let ended = text::relative(signer.not_after(), now);
            return Err(IssuerError::local(format!(
                "the root of issuer {} expired {ended}; give it a new one",
                self.issuer.name
            )));
        }
        if !crate::pki::constraints::has_key_usage(signer.leaf()) {
            tracing::warn!(
                "the root of issuer {} has no keyUsage, so strict clients refuse it; give it keyCertSign",
                self.issuer.name
            );
        }
        let pem = signer
            .sign(csr, &self.request, now, self.issuer.settings.validity)
            .map_err(IssuerError::local)?;
        self.signed = Some(Chain::from_pem(pem.as_bytes()).map_err(IssuerError::local)?);
        Ok(())
    }

    async fn download(&mut self, _: Option<&str>) -> Result<Chain, IssuerError> {
        self.signed
            .clone()
            .ok_or_else(|| IssuerError::local("nothing was signed"))
    }
}
