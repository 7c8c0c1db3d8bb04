//! Remembers that a service exited when it was reloaded, so that a retry does not take it for one
//! that was stopped.

use std::path::{Path, PathBuf};

use crate::delivery::target::Batch;
use crate::model::{Fingerprint, Problem};
use crate::os::file::{self, Access};
use crate::os::sync::blocking;

/// Far more than the digest that a marker holds.
const SIZE_LIMIT: u64 = 4096;

/// A file that is there from the fatal reload until the service is seen running again. It holds a
/// digest of the revisions that the reload was for.
#[derive(Clone)]
pub struct ExitMarker {
    path: PathBuf,
    current_links: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EarlierExit {
    None,
    /// If it runs now, it was started with these revisions in place, and needs no reload.
    ForTheseRevisions,
    ForEarlierRevisions,
}

impl ExitMarker {
    pub fn of(batch: Batch<'_>) -> Self {
        let names = batch.certificates.iter();
        let links = names.map(|name| batch.certs_dir.join(name.as_str()).join("current"));
        Self {
            path: batch.list_file.with_added_extension("ended"),
            current_links: links.collect(),
        }
    }

    pub async fn read(&self) -> Result<EarlierExit, Problem> {
        let marker = self.clone();
        blocking(move || {
            let Some(stored) = file::if_present(file::read(&marker.path, SIZE_LIMIT))? else {
                return Ok(EarlierExit::None);
            };
            if stored == marker.digest().as_bytes() {
                Ok(EarlierExit::ForTheseRevisions)
            } else {
                Ok(EarlierExit::ForEarlierRevisions)
            }
        })
        .await
    }

    pub async fn set(&self) -> Result<(), Problem> {
        let marker = self.clone();
        blocking(move || {
            if let Some(folder) = marker.path.parent() {
                file::create_folder(folder, 0o755)?;
            }
            Ok(file::replace(
                &marker.path,
                marker.digest().as_bytes(),
                Access::PUBLIC,
            )?)
        })
        .await
    }

    pub async fn clear(&self) -> Result<(), Problem> {
        let path = self.path.clone();
        blocking(move || Ok(file::remove(&path)?)).await?;
        Ok(())
    }

    /// It blocks.
    fn digest(&self) -> String {
        let mut revisions: Vec<_> = self
            .current_links
            .iter()
            .map(|link| revision(link))
            .collect();
        revisions.sort();
        Fingerprint::of_parts(revisions).to_string()
    }
}

/// Where a `current` link leads. The spelling goes into a stored digest, and must stay.
fn revision(link: &Path) -> String {
    match link.canonicalize() {
        Ok(folder) => format!("Some({folder:?})"),
        Err(_) => "None".to_owned(),
    }
}
