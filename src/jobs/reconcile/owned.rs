//! The paths that belong to a certificate, as they are on disk. All of this blocks.

use std::path::{Path, PathBuf};

use crate::delivery::output;
use crate::delivery::output::Found;
use crate::model::{CertificateName, ChallengeResponse, Problem, Record};
use crate::store::files::StateDir;

/// The paths that `remove` would delete or forget.
pub fn paths(
    state: &StateDir,
    name: &CertificateName,
    record: &Record,
) -> Result<Vec<PathBuf>, Problem> {
    let mut paths = state.folder(name).files()?;
    for (path, owned) in &record.owned.outputs {
        let is_there = match output::digest_of(path) {
            Ok(Found::Nothing) => false,
            Ok(Found::File { digest, .. }) if owned.is_our_content(digest) => true,
            _ => owned.written.is_some(),
        };
        paths.extend(is_there.then(|| path.clone()));
        paths.extend(Some(output::temporary_beside(path)).filter(|temporary| exists(temporary)));
    }
    for published in &record.owned.published {
        if let ChallengeResponse::Webroot { path, .. } = &published.response {
            paths.extend(exists(path).then(|| path.clone()));
        }
    }
    Ok(paths)
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
