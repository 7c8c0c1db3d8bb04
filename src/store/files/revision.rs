//! Reading revisions: which numbered folders are ours, and which copy of a certificate is intact.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Folder, KEPT_REVISIONS, KEY, META};
use super::{read_if_present, read_json, to_json};
use crate::model::{Fingerprint, Issued, Revision};
use crate::os::file;
use crate::os::file::{At, FileError};
use crate::pki;
use crate::pki::{Chain, Key};

/// A revision as it lies on disk.
#[derive(Clone, Debug)]
pub struct Stored {
    /// `None` if `meta.json` is lost.
    pub issued: Option<Issued>,
    pub chain: Chain,
    /// `None` if the key is lost, or is not this certificate's.
    pub key: Option<Key>,
}

impl Stored {
    /// Whether it has its key, or was made from a `csr_file` and needs none.
    pub fn is_whole(&self) -> bool {
        self.key.is_some() || self.is_keyless()
    }

    pub(super) fn is_keyless(&self) -> bool {
        self.issued
            .as_ref()
            .is_some_and(|issued| issued.request.external_key.is_some())
    }
}

/// `meta.json`. It holds the chain too, so that the certificate files can be repaired.
#[derive(Serialize, Deserialize)]
struct Meta {
    #[serde(flatten)]
    issued: Issued,
    chain: String,
    /// Without the root, no signature shows damage to the top certificate. Release 0.1.0 wrote no digest.
    #[serde(default)]
    chain_digest: Option<Fingerprint>,
}

/// The part of `meta.json` that tells a revision from a copy of one.
#[derive(Deserialize)]
struct Label {
    revision: Revision,
}

impl Folder {
    /// The certificate comes from whichever of its copies is intact. `None` if none is.
    pub fn load(&self, revision: Revision) -> Result<Option<Stored>, FileError> {
        self.load_with(revision, read_key(&self.revision(revision))?)
    }

    /// For a user who may not read the key.
    pub fn load_public(&self, revision: Revision) -> Result<Option<Stored>, FileError> {
        self.load_with(revision, None)
    }

    /// The revisions that have a folder, lowest first. A numbered folder that someone else made is not one.
    pub fn revisions(&self) -> Result<Vec<Revision>, FileError> {
        let mut revisions = self.labelled_revisions()?;
        let unlabelled = self.linked_without_label(&revisions)?;
        revisions.extend(unlabelled.filter(|revision| self.revision(*revision).is_dir()));
        revisions.sort();
        Ok(revisions)
    }

    /// The highest revision that the folder shows was ever made.
    pub fn highest_revision(&self) -> Result<Revision, FileError> {
        let labelled = self.labelled_revisions()?;
        Ok(self
            .linked_without_label(&labelled)?
            .into_iter()
            .chain(labelled)
            .max()
            .unwrap_or_default())
    }

    /// The first number from `wanted` on that nobody else has used as a name here.
    pub fn free_revision(&self, wanted: Revision) -> Result<Revision, FileError> {
        let mut revision = wanted;
        while self.revision(revision).symlink_metadata().is_ok()
            && self.label(revision)? != Some(revision)
        {
            revision = revision.next();
        }
        Ok(revision)
    }

    /// The revision that `current` points at.
    pub(super) fn linked(&self) -> Option<Revision> {
        number(&fs::read_link(self.path().join("current")).ok()?)
    }

    pub(super) fn has_intact_meta(
        &self,
        issued: &Issued,
        chain: &Chain,
    ) -> Result<bool, FileError> {
        Ok(self.meta(issued.revision)?.is_some_and(|meta| {
            let has_right_digest = meta
                .chain_digest
                .is_none_or(|digest| digest == Fingerprint::of(&meta.chain));
            meta.issued == *issued && meta.chain == chain.fullchain_pem() && has_right_digest
        }))
    }

    /// The placeholder, and the folders whose `meta.json` names their own number.
    fn labelled_revisions(&self) -> Result<Vec<Revision>, FileError> {
        let entries = file::if_present(fs::read_dir(self.path()).at("list", self.path()))?;
        let mut revisions = Vec::new();
        for revision in entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| number(Path::new(&it.file_name())))
        {
            if revision == Revision::PLACEHOLDER || self.label(revision)? == Some(revision) {
                revisions.push(revision);
            }
        }
        Ok(revisions)
    }

    /// The current revision if it has lost its `meta.json`, unless its number is too high to be one of ours.
    fn linked_without_label(&self, labelled: &[Revision]) -> Result<Option<Revision>, FileError> {
        let Some(linked) = self.linked().filter(|linked| !labelled.contains(linked)) else {
            return Ok(None);
        };
        let highest = labelled
            .iter()
            .max()
            .filter(|highest| **highest != Revision::PLACEHOLDER);
        let is_plausible = highest
            .is_none_or(|highest| linked.0 <= highest.0.saturating_add(KEPT_REVISIONS as u64));
        let is_copy = self
            .label(linked)?
            .is_some_and(|label| labelled.contains(&label));
        Ok((is_plausible && !is_copy).then_some(linked))
    }

    fn label(&self, revision: Revision) -> Result<Option<Revision>, FileError> {
        match read_json::<Label>(&self.revision(revision).join(META)) {
            // Anyone may read a revision of ours.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
            label => Ok(label?.map(|label| label.revision)),
        }
    }

    fn meta(&self, revision: Revision) -> Result<Option<Meta>, FileError> {
        Ok(read_json::<Meta>(&self.revision(revision).join(META))?
            .filter(|meta| meta.issued.revision == revision))
    }

    fn load_with(&self, revision: Revision, key: Option<Key>) -> Result<Option<Stored>, FileError> {
        let (folder, meta) = (self.revision(revision), self.meta(revision)?);
        let chain = match meta
            .as_ref()
            .filter(|meta| meta.chain_digest == Some(Fingerprint::of(&meta.chain)))
        {
            Some(intact) => Chain::from_pem(intact.chain.as_bytes()).ok(),
            None => {
                let read =
                    |name: &str| read_if_present(&folder.join(name)).map(Option::unwrap_or_default);
                let in_meta = meta
                    .as_ref()
                    .map(|meta| meta.chain.clone().into_bytes())
                    .unwrap_or_default();
                let texts = [
                    in_meta,
                    read("fullchain.pem")?,
                    [read("cert.pem")?, read("chain.pem")?].concat(),
                ];
                let copies: Vec<_> = texts
                    .iter()
                    .filter_map(|text| Chain::from_pem(text).ok())
                    .collect();
                best_copy(&copies, meta.as_ref(), key.as_ref()).cloned()
            }
        };
        Ok(chain.map(|chain| Stored {
            issued: meta.and_then(|meta| meta.describe(&chain)),
            key: key.filter(|key| chain.leaf().matches(key)),
            chain,
        }))
    }
}

impl Meta {
    fn has_digest_of(&self, chain: &Chain) -> bool {
        self.chain_digest == Some(Fingerprint::of(chain.fullchain_pem()))
    }

    /// `None` if it is about another certificate. What the certificate itself says is taken from there.
    fn describe(self, chain: &Chain) -> Option<Issued> {
        let leaf = chain.leaf();
        let fits = (self.issued.fingerprint == leaf.fingerprint || self.has_digest_of(chain))
            && self
                .issued
                .request
                .names
                .iter()
                .all(|name| pki::covers(&leaf.names, name));
        let Issued {
            revision,
            request,
            issuer,
            directory,
            obtained_at,
            early,
            adopted,
            ranks_at,
            ..
        } = self.issued;
        fits.then(|| Issued {
            early,
            adopted,
            ranks_at,
            ..leaf.issued(revision, request, issuer, directory, obtained_at)
        })
    }
}

/// The copy with the strongest evidence, the first among equals. `None` if all of them may be damaged.
fn best_copy<'a>(copies: &'a [Chain], meta: Option<&Meta>, key: Option<&Key>) -> Option<&'a Chain> {
    let votes = |chain: &Chain| copies.iter().filter(|other| *other == chain).count();
    let has_digest = |chain: &Chain| meta.is_some_and(|meta| meta.has_digest_of(chain));
    let evidence = |chain: &&Chain| {
        let length = chain.certificates().count();
        (
            has_digest(chain),
            meta.is_some_and(|meta| meta.issued.fingerprint == chain.leaf().fingerprint),
            key.is_some_and(|key| chain.leaf().matches(key)),
            chain.broken_link().is_none(),
            // A chain that was cut short still verifies.
            meta.is_some_and(|meta| meta.chain.matches("-----BEGIN").count() == length),
            votes(chain),
            length,
        )
    };
    let knows_no_digest = meta.is_none_or(|meta| meta.chain_digest.is_none());
    let is_sound = |chain: &&Chain| {
        has_digest(chain) || votes(chain) > 1 || (knows_no_digest && chain.broken_link().is_none())
    };
    copies.iter().rev().filter(is_sound).max_by_key(evidence)
}

/// The revision that a folder's name, or the target of `current`, stands for.
pub(super) fn number(name: &Path) -> Option<Revision> {
    let name = name.to_str()?;
    name.parse()
        .ok()
        .map(Revision)
        .filter(|revision| revision.to_string() == name)
}

/// The public files of a revision, as they should be.
pub(super) fn contents(
    folder: &Path,
    issued: Option<&Issued>,
    chain: &Chain,
) -> Result<Vec<(PathBuf, Vec<u8>)>, FileError> {
    let texts = [
        ("cert.pem", chain.cert_pem()),
        ("chain.pem", chain.chain_pem()),
        ("fullchain.pem", chain.fullchain_pem()),
    ];
    let mut files: Vec<_> = texts
        .into_iter()
        .map(|(name, text)| (folder.join(name), text.into_bytes()))
        .collect();
    if let Some(issued) = issued {
        let (path, chain) = (folder.join(META), chain.fullchain_pem());
        let meta = Meta {
            issued: issued.clone(),
            chain_digest: Some(Fingerprint::of(&chain)),
            chain,
        };
        files.push((path.clone(), to_json(&path, &meta)?));
    }
    Ok(files)
}

/// A key that cannot be read is an error, not a lost key: only a lost one is worth a new order.
pub(super) fn read_key(folder: &Path) -> Result<Option<Key>, FileError> {
    Ok(read_if_present(&folder.join(KEY))?.and_then(|pem| Key::from_pem(&pem).ok()))
}
