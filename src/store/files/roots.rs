//! A local issuer's roots, and any issuer's trust bundle.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{CA, FILE_LIMIT};
use super::obstacles::read_if_present;
use super::{StateDir, invalid, names_in, read_json, write_json};
use crate::config::{Issuer, IssuerKind};
use crate::os::file;
use crate::os::file::{Access, FileError};
use crate::pki;
use crate::pki::{Leaf, Root};

const BUNDLE: &str = "ca.pem";
/// Holds the number of the root that signs.
const ACTIVE: &str = "active";
/// Holds what is known of the changes of an external root.
const HISTORY: &str = "given.json";

/// A local issuer's folder, `ca/ISSUER`. Its roots are numbered from 1.
#[derive(Clone, Debug)]
pub struct RootFiles(PathBuf);

impl StateDir {
    pub fn roots(&self, issuer: &str) -> RootFiles {
        RootFiles(self.path().join(CA).join(issuer))
    }

    /// The roots of what the issuer signs, as PEM. `None` if they are not known.
    pub fn trust_bundle(&self, issuer: &Issuer) -> Result<Option<String>, FileError> {
        match &issuer.kind {
            IssuerKind::Local(_) => {
                let path = self.roots(&issuer.name).bundle_file();
                let bytes = read_if_present(&path)?;
                bytes.map(|bytes| normal_pem(&path, &bytes)).transpose()
            }
            IssuerKind::Acme(acme) => {
                let read = |path: &Path| normal_pem(path, &file::read(path, FILE_LIMIT)?);
                acme.root_file.as_deref().map(read).transpose()
            }
            IssuerKind::Files => Ok(None),
        }
    }
}

impl RootFiles {
    /// Oldest first, each with its number. One whose files are damaged is skipped, and a new one
    /// takes its place.
    pub fn load(&self) -> Result<Vec<(u64, Root)>, FileError> {
        let mut roots = Vec::new();
        for number in self.numbers()? {
            let cert = read_if_present(&self.cert_file(number))?;
            let key = read_if_present(&self.key_file(number))?;
            if let (Some(cert), Some(key)) = (cert, key)
                && let Ok(root) = Root::from_pem(&cert, &key)
            {
                roots.push((number, root));
            }
        }
        Ok(roots)
    }

    /// The key goes first, so that a certificate on disk always has one.
    pub fn add(&self, root: &Root) -> Result<(), FileError> {
        let number = self.numbers()?.last().map_or(1, |last| last + 1);
        file::create_folder(&self.0, 0o755)?;
        file::replace(
            &self.key_file(number),
            root.key_pem().as_bytes(),
            Access::PRIVATE,
        )?;
        file::replace(
            &self.cert_file(number),
            root.cert_pem().as_bytes(),
            Access::PUBLIC,
        )
    }

    /// Writes a root's certificate again from `ca.pem`, if its own file is damaged or gone.
    pub fn repair(&self) -> Result<(), FileError> {
        for number in self.numbers()? {
            let Some(key) = read_if_present(&self.key_file(number))? else {
                continue;
            };
            let fits = |cert: &[u8]| Root::from_pem(cert, &key).is_ok();
            let path = self.cert_file(number);
            if read_if_present(&path)?.is_some_and(|cert| fits(&cert)) {
                continue;
            }

            let mut copies = self.bundle()?.into_iter().map(|root| root.to_pem());
            if let Some(cert) = copies.find(|cert| fits(cert.as_bytes())) {
                file::replace(&path, cert.as_bytes(), Access::PUBLIC)?;
                tracing::warn!("{} was damaged; wrote it again from ca.pem", path.display());
            }
        }
        Ok(())
    }

    /// The number of the root that signs.
    pub fn active(&self) -> Result<Option<u64>, FileError> {
        let bytes = read_if_present(&self.0.join(ACTIVE))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).trim().parse().ok())
    }

    pub fn activate(&self, number: u64) -> Result<(), FileError> {
        let text = format!("{number}\n");
        file::replace(&self.0.join(ACTIVE), text.as_bytes(), Access::PUBLIC)
    }

    pub fn bundle_file(&self) -> PathBuf {
        self.0.join(BUNDLE)
    }

    /// Writes `ca.pem`, unless it is as it should be.
    pub fn publish(&self, bundle: &str) -> Result<(), FileError> {
        let path = self.bundle_file();
        if read_if_present(&path)?.as_deref() == Some(bundle.as_bytes()) {
            return Ok(());
        }
        file::create_folder(&self.0, 0o755)?;
        file::replace(&path, bundle.as_bytes(), Access::PUBLIC)
    }

    /// The bundle as it is, and what is known of an external root's changes.
    pub fn published<T: DeserializeOwned + Default>(&self) -> Result<(Vec<Leaf>, T), FileError> {
        let bundle = self.bundle()?;
        let history = read_json(&self.0.join(HISTORY))?;
        Ok((bundle, history.unwrap_or_default()))
    }

    /// Keeps what is known of an external root's changes.
    pub fn save_history(&self, history: &impl Serialize) -> Result<(), FileError> {
        file::create_folder(&self.0, 0o755)?;
        write_json(&self.0.join(HISTORY), history, Access::PUBLIC)
    }

    /// A damaged bundle counts as empty.
    fn bundle(&self) -> Result<Vec<Leaf>, FileError> {
        let pem = read_if_present(&self.bundle_file())?;
        Ok(pem
            .and_then(|pem| pki::bundle(&pem).ok())
            .unwrap_or_default())
    }

    fn cert_file(&self, number: u64) -> PathBuf {
        self.0.join(format!("root-{number}.pem"))
    }

    fn key_file(&self, number: u64) -> PathBuf {
        self.0.join(format!("root-{number}.key"))
    }

    /// Of the roots that have either file, lowest first.
    fn numbers(&self) -> Result<Vec<u64>, FileError> {
        let names = names_in(&self.0)?;
        let mut numbers: Vec<u64> = names.filter_map(|name| number_in(name.to_str()?)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }
}

/// A root of the operator's own.
pub fn load_external(cert_file: &Path, key_file: &Path) -> Result<Root, FileError> {
    let cert = file::read(cert_file, FILE_LIMIT)?;
    let key = file::read(key_file, FILE_LIMIT)?;
    Root::from_pem(&cert, &key).map_err(|error| invalid("use the root", cert_file, error.into()))
}

/// That root, and the other certificates in its file.
pub fn load_external_with_others(
    cert_file: &Path,
    key_file: &Path,
) -> Result<(Root, Vec<Leaf>), FileError> {
    let root = load_external(cert_file, key_file)?;
    let mut others = pki::bundle(&file::read(cert_file, FILE_LIMIT)?).unwrap_or_default();
    others.retain(|other| root.certificates().all(|own| own != other));
    Ok((root, others))
}

/// Without comments and with our own line endings, so that only other roots make another bundle.
fn normal_pem(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    let roots = pki::bundle(bytes).map_err(|error| invalid("use", path, error.into()))?;
    Ok(roots.iter().map(Leaf::to_pem).collect())
}

fn number_in(file_name: &str) -> Option<u64> {
    match file_name.strip_prefix("root-")?.rsplit_once('.')? {
        (number, "pem" | "key") => number.parse().ok(),
        _ => None,
    }
}
