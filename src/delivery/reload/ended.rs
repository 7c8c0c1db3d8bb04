//! Remembers that a service ended when it was reloaded, so that a retry does not take it for one that was stopped.

use std::path::PathBuf;

use super::Batch;
use crate::model::{Fingerprint, Problem};
use crate::os::file;
use crate::os::file::Access;
use crate::os::sync::blocking;

/// A file that is there from the fatal reload until the service is seen running again.
/// It holds a digest of the revisions that the reload was for.
#[derive(Clone)]
pub struct Marker {
    path: PathBuf,
    current_links: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    No,
    /// If it runs now, it was started with these revisions in place, and needs no reload.
    ForTheseRevisions,
    ForEarlierRevisions,
}

impl Marker {
    pub fn of(batch: Batch<'_>) -> Self {
        let link = |name: &crate::model::CertificateName| {
            batch.certs_dir.join(name.as_str()).join("current")
        };
        Self {
            path: batch.list_file.with_added_extension("ended"),
            current_links: batch.certificates.iter().map(link).collect(),
        }
    }

    pub async fn read(&self) -> Result<Ended, Problem> {
        let marker = self.clone();
        blocking(move || {
            Ok(match file::if_present(file::read(&marker.path, 4096))? {
                None => Ended::No,
                Some(found) if found == marker.revisions().as_bytes() => Ended::ForTheseRevisions,
                Some(_) => Ended::ForEarlierRevisions,
            })
        })
        .await
    }

    pub async fn set(&self) -> Result<(), Problem> {
        let marker = self.clone();
        blocking(move || {
            marker
                .path
                .parent()
                .map(|folder| file::create_folder(folder, 0o755))
                .transpose()?;
            Ok(file::replace(
                &marker.path,
                marker.revisions().as_bytes(),
                Access::PUBLIC,
            )?)
        })
        .await
    }

    pub async fn clear(&self) -> Result<(), Problem> {
        let path = self.path.clone();
        blocking(move || Ok(file::remove(&path).map(drop)?)).await
    }

    fn revisions(&self) -> String {
        let revision = |link: &PathBuf| format!("{:?}", link.canonicalize().ok());
        let mut revisions: Vec<_> = self.current_links.iter().map(revision).collect();
        revisions.sort();
        Fingerprint::of_parts(revisions).to_string()
    }
}
