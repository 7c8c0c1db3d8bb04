//! HTTP-01 responses as files under another web server's root.

mod challenge_file;
mod contents;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;

use self::challenge_file::{ChallengeFile, WebrootUsage};
use super::Change;
use crate::config::own_webroot;
use crate::model::{ChallengeResponse, Problem};
use crate::os::file::FileError;
use crate::os::safe_path::{Dir, is_dead_end};
use crate::os::sync::{KeyedMutex, blocking, locked};
use crate::store::files::StateDir;

/// A webroot may be on a network file system that has stopped answering.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Something to do with a challenge's file in its open webroot. It blocks.
type Operation<T> = fn(&ChallengeFile, &Dir, &mut WebrootUsage) -> Result<T, FileError>;

#[derive(Default)]
pub struct Webroots {
    locks: KeyedMutex<PathBuf>,
    usages: Arc<Usages>,
}

impl Webroots {
    pub async fn locate(
        &self,
        webroot: &Path,
        token: &str,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem> {
        let file = ChallengeFile::new(webroot, token, key_authorization);
        Ok(ChallengeResponse::Webroot {
            path: file.path(),
            key_authorization: key_authorization.into(),
            folders: self.run(file, ChallengeFile::folders_to_own).await?,
        })
    }

    pub async fn apply(
        &self,
        change: Change,
        path: &Path,
        key_authorization: &str,
        own_folders: &[PathBuf],
    ) -> Result<(), Problem> {
        let Some(file) = ChallengeFile::from_path(path, key_authorization, own_folders) else {
            return Err(Problem::new(format!(
                "{} is not a valid path for an HTTP-01 answer",
                path.display()
            )));
        };

        match change {
            Change::Add => Ok(self.run(file, ChallengeFile::publish).await?),
            Change::Remove => match self.run(file, ChallengeFile::withdraw).await {
                // There is nothing to withdraw from a place that we would not have written to.
                Err(WebrootError::Missing(_)) => Ok(()),
                Err(WebrootError::File(error)) if is_dead_end(&error) => Ok(()),
                withdrawn => Ok(withdrawn?),
            },
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        file: ChallengeFile,
        operation: Operation<T>,
    ) -> Result<T, WebrootError> {
        let webroot = file.webroot().to_owned();
        let usages = self.usages.clone();

        // The thread keeps the lock, so that a withdrawal cannot overtake a publication whose
        // caller has gone.
        let in_turn = async {
            let lock = self.locks.lock(webroot.clone()).await;
            blocking(move || {
                let _lock = lock;
                Ok(usages.run(&file, operation))
            })
            .await
        };

        match timeout(TIMEOUT, in_turn).await {
            Ok(result) => result.map_err(WebrootError::Internal)?,
            Err(_) => Err(WebrootError::TimedOut(webroot)),
        }
    }
}

/// A device and an inode. Two paths may lead to one webroot.
type FolderIdentity = (u64, u64);

/// The webroots that hold responses of ours.
#[derive(Default)]
struct Usages {
    by_identity: Mutex<HashMap<FolderIdentity, Arc<Mutex<WebrootUsage>>>>,
}

impl Usages {
    fn run<T>(&self, file: &ChallengeFile, operation: Operation<T>) -> Result<T, WebrootError> {
        let root = open_webroot(file.webroot())?;
        let identity = root.identity();

        let usage = locked(&self.by_identity)
            .entry(identity)
            .or_default()
            .clone();
        let result = operation(file, &root, &mut locked(&usage));

        // Our reference goes while the map is locked, so that the next thread counts right.
        let mut by_identity = locked(&self.by_identity);
        let only_here_and_in_the_map = Arc::strong_count(&usage) == 2;
        if only_here_and_in_the_map && locked(&usage).is_idle() {
            by_identity.remove(&identity);
        }
        drop(usage);

        Ok(result?)
    }
}

fn open_webroot(webroot: &Path) -> Result<Dir, WebrootError> {
    match Dir::open(webroot) {
        Ok(root) => Ok(root),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        // A restored state lacks its webroot.
        Err(_) if is_in_a_running_state(webroot) => Ok(Dir::make(webroot)?),
        Err(_) => Err(WebrootError::Missing(webroot.into())),
    }
}

/// Whether this is certkeeper's own webroot, in a state directory that is in use.
fn is_in_a_running_state(webroot: &Path) -> bool {
    let Some(parent) = webroot.parent() else {
        return false;
    };

    let state = StateDir::new(parent);
    own_webroot(parent) == webroot && state.exists() && state.lock_holder().is_some()
}

enum WebrootError {
    Missing(PathBuf),
    TimedOut(PathBuf),
    File(FileError),
    Internal(Problem),
}

impl From<FileError> for WebrootError {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<WebrootError> for Problem {
    fn from(error: WebrootError) -> Self {
        match error {
            WebrootError::Missing(webroot) => {
                Self::new(format!("the webroot {} does not exist", webroot.display())).with_fix(
                    "set `webroot` to the folder that the web server serves for this name",
                )
            }
            WebrootError::TimedOut(webroot) => Self::new(format!(
                "the file system of {} did not answer within {} seconds",
                webroot.display(),
                TIMEOUT.as_secs()
            )),
            WebrootError::File(error) => error.into(),
            WebrootError::Internal(problem) => problem,
        }
    }
}
