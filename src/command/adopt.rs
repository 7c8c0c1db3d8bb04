//! The owner's part of `import`: taking another client's certificates and accounts, with no order.

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{AdoptedAccount, CommandOutcome};
use crate::jobs::Context;
use crate::jobs::reconcile::inspector;
use crate::model::{CertificateName, Issued, Problem, Request, Revision};
use crate::pki::{Chain, Key, Path};
use crate::plan::ConfigStatus;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::issuance::attempt;
use crate::store::db::{Durability, StoreError};
use crate::store::files::Folder;
use crate::store::files::accounts::{Registration, account_key};

/// So many certificates are stored at once, and so share their syncs.
const ADOPTIONS_AT_ONCE: usize = 32;

/// Another client's certificate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adoption {
    pub name: CertificateName,
    /// `None` for one that was made from a CSR.
    pub key_pem: Option<String>,
    pub chain_pem: String,
    pub issuer: String,
    pub directory: String,
    pub profile: Option<String>,
}

/// An adoption that has been checked.
struct FirstRevision {
    issued: Issued,
    key: Option<Key>,
    chain: Chain,
}

/// One failure does not stop the others.
pub(super) async fn adopt(
    cx: &Context,
    certificates: Vec<Adoption>,
    accounts: Vec<AdoptedAccount>,
) -> CommandOutcome {
    let mut outcome = CommandOutcome::default();
    for account in accounts {
        outcome.append(adopt_account(cx, account).await);
    }

    let adopt = |adoption: Adoption| async move {
        let name = adoption.name.clone();
        let result = adopt_certificate(cx, adoption).await;
        result.unwrap_or_else(|problem| CommandOutcome::failure(problem.context(name)))
    };
    let mut results = stream::iter(certificates)
        .map(adopt)
        .buffered(ADOPTIONS_AT_ONCE);
    while let Some(result) = results.next().await {
        outcome.append(result);
    }
    outcome
}

async fn adopt_account(cx: &Context, account: AdoptedAccount) -> CommandOutcome {
    let place = format!("the account at {}", account.directory);
    let files = cx.state.account(&account.directory, None);
    let registration = Registration {
        directory: account.directory,
        url: account.url,
        contact: None,
    };

    let adopt = move || {
        let key = account_key(account.key_pem.as_bytes())?;
        Ok(files.adopt(&key, &registration)?)
    };
    match cx.write_blocking(adopt).await {
        Ok(true) => CommandOutcome::line(format!("adopted {place}")),
        Ok(false) => CommandOutcome::default(),
        Err(problem) => CommandOutcome::failure(problem.context(place)),
    }
}

/// Makes it the first revision, unless the certificate has one or is about to.
async fn adopt_certificate(cx: &Context, adoption: Adoption) -> Result<CommandOutcome, Problem> {
    let name = adoption.name.clone();
    // It is in no config yet, but its folder may hold revisions that the store has lost.
    let undeclared = ManagedCertificate {
        name: name.clone(),
        config_status: ConfigStatus::Retired,
        certificate: None,
    };
    inspector::reconcile_one(cx, &undeclared).await?;

    let record = cx.store.record(&name);
    if record.counter != Revision::PLACEHOLDER || record.attempt.is_some() {
        return Ok(CommandOutcome::default());
    }

    let planned = record.counter.next();
    let first = FirstRevision::check(adoption, planned)?;
    let folder = cx.state.folder(&name);
    let issued = cx.write_blocking(move || first.install(&folder)).await?;

    let committed = cx
        .store
        .try_update(&name, Durability::Soon, |draft| {
            attempt::commit(draft, planned, &issued, None)
        })
        .await;
    match committed {
        // An inspection may have found the files first.
        Ok(()) | Err(StoreError::Outdated) => Ok(CommandOutcome::line(format!("{name}: adopted"))),
        Err(error) => Err(error.into()),
    }
}

impl FirstRevision {
    fn check(adoption: Adoption, revision: Revision) -> Result<Self, Problem> {
        let key = match &adoption.key_pem {
            Some(pem) => Some(Key::from_pem(pem.as_bytes())?),
            None => None,
        };
        // A chain that has expired is taken too, and then renewed.
        let found = Chain::from_pem(adoption.chain_pem.as_bytes())?;
        let path = Path::longest_lasting(found.leaf(), found.issuers());
        path.check()?;
        let chain = path.into_chain();
        let leaf = chain.leaf();

        let external_key = match &key {
            Some(key) if leaf.matches(key) => None,
            Some(_) => return Err(Problem::new("its key does not match its certificate")),
            None => Some(leaf.key_fingerprint()),
        };
        let request = Request {
            names: leaf.names.clone(),
            key_type: leaf.key_type.unwrap_or_default(),
            profile: adoption.profile,
            external_key,
            ..Request::default()
        };

        let Adoption {
            issuer, directory, ..
        } = adoption;
        let mut issued = leaf.issued(revision, request, issuer, directory, leaf.not_before);
        issued.adopted = true;
        Ok(Self { issued, key, chain })
    }

    /// The revision gets a higher number if its own is taken.
    fn install(mut self, folder: &Folder) -> Result<Issued, Problem> {
        self.issued.revision = folder.free_revision(self.issued.revision)?;
        match &self.key {
            Some(key) => folder.begin(key)?,
            None => folder.begin_without_key()?,
        }
        folder.seal(&self.issued, &self.chain)?;
        folder.install(Some(&self.issued), None)?;
        Ok(self.issued)
    }
}
