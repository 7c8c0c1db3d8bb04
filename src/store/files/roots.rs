//! A local issuer's roots, and any issuer's trust bundle.

use std::fs;
use std::path::{Path, PathBuf};

use super::{FILE_LIMIT, StateDir, invalid, read_if_present};
use crate::config::{Issuer, IssuerKind};
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::pki;
use crate::pki::Root;

#[derive(Clone, Debug)]
pub struct RootFiles(PathBuf);

impl StateDir {
    pub fn roots(&self, issuer: &str) -> RootFiles {
        RootFiles(self.path().join("ca").join(issuer))
    }

    /// The roots of what the issuer signs, as PEM. `None` if they are not known.
    pub fn trust_bundle(&self, issuer: &Issuer) -> Result<Option<String>, FileError> {
        let (path, bytes) = match &issuer.kind {
            IssuerKind::Local(_) => {
                let path = self.roots(&issuer.name).bundle_file();
                (path.clone(), read_if_present(&path)?)
            }
            IssuerKind::Files => return Ok(None),
            IssuerKind::Acme(acme) => match &acme.root_file {
                Some(path) => (path.clone(), Some(file::read(path, FILE_LIMIT)?)),
                None => return Ok(None),
            },
        };
        let roots = bytes
            .map(|bytes| pki::bundle(&bytes))
            .transpose()
            .map_err(|reason| invalid("use", &path, reason))?;
        Ok(roots.map(|roots| roots.iter().map(pki::Leaf::to_pem).collect()))
    }
}

impl RootFiles {
    /// Writes a root's certificate again from `ca.pem`, if its own file is damaged or gone.
    pub fn repair(&self) -> Result<(), FileError> {
        for number in self.numbers()? {
            let (cert_file, key_file) = self.files(number);
            let Some(key) = read_if_present(&key_file)? else {
                continue;
            };
            let fits = |cert: &[u8]| Root::from_pem(cert, &key).is_ok();
            if read_if_present(&cert_file)?.is_some_and(|cert| fits(&cert)) {
                continue;
            }
            let bundle =
                read_if_present(&self.bundle_file())?.and_then(|pem| pki::bundle(&pem).ok());
            if let Some(cert) = bundle
                .iter()
                .flatten()
                .map(pki::Leaf::to_pem)
                .find(|cert| fits(cert.as_bytes()))
            {
                file::replace(&cert_file, cert.as_bytes(), Access::PUBLIC)?;
                tracing::warn!(
                    "{} was damaged; wrote it again from ca.pem",
                    cert_file.display()
                );
            }
        }
        Ok(())
    }

    /// Oldest first. One whose files are damaged is skipped, and a new one takes its place.
    pub fn load(&self) -> Result<Vec<(u64, Root)>, FileError> {
        let mut roots = Vec::new();
        for number in self.numbers()? {
            let (cert, key) = self.files(number);
            let pair = read_if_present(&cert)?.zip(read_if_present(&key)?);
            roots.extend(
                pair.and_then(|(cert, key)| Root::from_pem(&cert, &key).ok())
                    .map(|root| (number, root)),
            );
        }
        Ok(roots)
    }

    /// The key goes first, so that a certificate on disk always has one.
    pub fn add(&self, root: &Root) -> Result<(), FileError> {
        let (cert, key) = self.files(self.numbers()?.last().map_or(1, |last| last + 1));
        file::create_folder(&self.0, 0o755)?;
        file::replace(&key, root.key_pem().as_bytes(), Access::PRIVATE)?;
        file::replace(&cert, root.cert_pem().as_bytes(), Access::PUBLIC)
    }

    pub fn delete(&self, number: u64) -> Result<(), FileError> {
        let (cert, key) = self.files(number);
        file::remove(&key)?;
        file::remove(&cert).map(drop)
    }

    /// The number of the root that signs.
    pub fn active(&self) -> Result<Option<u64>, FileError> {
        Ok(read_if_present(&self.0.join("active"))?
            .and_then(|text| String::from_utf8_lossy(&text).trim().parse().ok()))
    }

    pub fn activate(&self, number: u64) -> Result<(), FileError> {
        file::replace(
            &self.0.join("active"),
            format!("{number}\n").as_bytes(),
            Access::PUBLIC,
        )
    }

    /// Writes `ca.pem`, unless it is as it should be.
    pub fn publish(&self, bundle: &str) -> Result<(), FileError> {
        if read_if_present(&self.bundle_file())?.as_deref() == Some(bundle.as_bytes()) {
            return Ok(());
        }
        file::create_folder(&self.0, 0o755)?;
        file::replace(&self.bundle_file(), bundle.as_bytes(), Access::PUBLIC)
    }

    /// The bundle as it is, and what is known of a given root's change.
    pub fn published<T: serde::de::DeserializeOwned + Default>(
        &self,
    ) -> Result<(Vec<pki::Leaf>, T), FileError> {
        let roots = read_if_present(&self.bundle_file())?.and_then(|pem| pki::bundle(&pem).ok());
        Ok((
            roots.unwrap_or_default(),
            super::read_json(&self.0.join("given.json"))?.unwrap_or_default(),
        ))
    }

    pub fn remember(&self, memory: &impl serde::Serialize) -> Result<(), FileError> {
        file::create_folder(&self.0, 0o755)?;
        super::write_json(&self.0.join("given.json"), memory, Access::PUBLIC)
    }

    pub fn bundle_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    fn files(&self, number: u64) -> (PathBuf, PathBuf) {
        (
            self.0.join(format!("root-{number}.pem")),
            self.0.join(format!("root-{number}.key")),
        )
    }

    fn numbers(&self) -> Result<Vec<u64>, FileError> {
        let entries = file::if_present(fs::read_dir(&self.0).at("list", &self.0))?
            .into_iter()
            .flatten()
            .flatten();
        let number = |name: &str| {
            let rest = name.strip_prefix("root-")?;
            rest.strip_suffix(".pem")
                .or(rest.strip_suffix(".key"))?
                .parse()
                .ok()
        };
        let mut numbers: Vec<u64> = entries
            .filter_map(|entry| number(entry.file_name().to_str()?))
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }
}

/// The given root, and the other certificates in its file.
pub fn given_with_others(
    cert_file: &Path,
    key_file: &Path,
) -> Result<(Root, Vec<pki::Leaf>), FileError> {
    let (signer, mut others) = (
        given(cert_file, key_file)?,
        pki::bundle(&file::read(cert_file, FILE_LIMIT)?).unwrap_or_default(),
    );
    others.retain(|other| signer.certificates().all(|own| own != other));
    Ok((signer, others))
}

/// A root that the operator gave.
pub fn given(cert_file: &Path, key_file: &Path) -> Result<Root, FileError> {
    let (cert, key) = (
        file::read(cert_file, FILE_LIMIT)?,
        file::read(key_file, FILE_LIMIT)?,
    );
    Root::from_pem(&cert, &key).map_err(|reason| invalid("use the root", cert_file, reason))
}
