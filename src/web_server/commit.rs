//! Writes a draft, and puts everything back unless the server takes it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::draft::Change;
use super::journal::{Attached, Journal, Unfinished};
use super::self_test::Expected;
use super::tree;
use crate::config::{Config, Service};
use crate::delivery::reload;
use crate::delivery::reload::Batch;
use crate::model::{CertificateName, Problem, text};
use crate::os::file::At;
use crate::os::process::Job;
use crate::os::{crash, file, process};
use crate::store::files::StateDir;

const LOCK_TIMEOUT: Duration = Duration::from_secs(300);

/// The right to edit one server's config.
pub(super) struct Transaction<'a> {
    config: &'a Config,
    service: &'a Service,
    names: &'a [CertificateName],
    journal: &'a Journal,
    _lock: File,
}

impl<'a> Transaction<'a> {
    /// With whether an interrupted edit was taken back.
    pub async fn begin(
        config: &'a Config,
        service: &'a Service,
        names: &'a [CertificateName],
        journal: &'a Journal,
        main: &Path,
    ) -> Result<(Self, bool), Problem> {
        let folder = main.parent().unwrap_or(main);
        let lock = File::open(folder).at("open", folder)?;
        let wait = async {
            while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let busy = |_| {
            format!(
                "another command is editing {}; try again when it has ended",
                text::path(folder)
            )
        };
        tokio::time::timeout(LOCK_TIMEOUT, wait)
            .await
            .map_err(busy)?;
        let (transaction, unfinished) = (
            Self {
                config,
                service,
                names,
                journal,
                _lock: lock,
            },
            journal.unfinished()?,
        );
        if let Some(unfinished) = &unfinished {
            transaction.roll_back(unfinished, true).await?;
        }
        Ok((transaction, unfinished.is_some()))
    }

    /// `is_adding` wants a config that works before. Taking our lines out may be what repairs one.
    pub async fn commit(
        &self,
        changes: Vec<Change>,
        attached: &Attached,
        expected: &Expected,
        is_adding: bool,
    ) -> Result<(), Problem> {
        let server = &self.service.name;
        if is_adding {
            let before = |error| {
                format!("the config of {server} is already broken, so nothing was changed: {error}")
            };
            self.test().await.map_err(before)?;
            expected
                .check_ports(server)
                .map_err(|error| format!("{error}; nothing was changed"))?;
        }
        let unfinished = Unfinished {
            changes,
            attached: self.journal.attached(),
        };
        self.journal.set_unfinished(Some(&unfinished))?;
        let mut was_reloaded = false;
        let edit = async {
            self.journal.set_attached(attached)?;
            for Change {
                path,
                before,
                after,
            } in &unfinished.changes
            {
                if tree::read(path)? != *before {
                    return Err(format!(
                        "{} was changed by someone else just now",
                        text::path(path)
                    ));
                }
                rewrite(path, after)?;
            }
            self.test()
                .await
                .map_err(|error| format!("{server} refuses the edited config: {error}"))?;
            was_reloaded = true;
            if self.reload().await? {
                (expected.await_served(server).await).map_err(String::from)
            } else {
                Ok(())
            }
        };
        match edit.await {
            Ok(()) => self.journal.set_unfinished(None),
            Err(error) => Err(match self.roll_back(&unfinished, was_reloaded).await {
                Ok(()) => Problem::from(format!(
                    "{error}\nThe config of {server} was put back as it was."
                )),
                Err(other) => Problem::from(format!(
                    "{error}\nPutting the config back failed too: {other}\nAfter you fix that, run the same command again."
                )),
            }),
        }
    }

    /// A file that someone has edited since is left alone. One that a crash has cut short is not.
    async fn roll_back(&self, unfinished: &Unfinished, needs_reload: bool) -> Result<(), Problem> {
        for Change {
            path,
            before,
            after,
        } in unfinished.changes.iter().rev()
        {
            let Some(now) = file::if_present(tree::read(path))? else {
                continue;
            };
            let is_torn =
                after.starts_with(&now) || now.starts_with(after) && now.len() == before.len();
            if now != *before && is_torn {
                rewrite(path, before)?;
            }
        }
        self.journal.set_attached(&unfinished.attached)?;
        self.journal.set_unfinished(None)?;
        if needs_reload && self.test().await.is_ok() {
            // The files are as they were, whether or not the server ever read the new ones.
            let _ = self.reload().await;
        }
        Ok(())
    }

    async fn test(&self) -> Result<(), Problem> {
        let Some(test) = &self.service.test else {
            return Ok(());
        };
        process::run(
            test,
            Job {
                timeout: self.service.timeout,
                ..Job::default()
            },
        )
        .await
        .map(drop)
    }

    /// Whether it is running.
    async fn reload(&self) -> Result<bool, Problem> {
        let list = self
            .config
            .path
            .with_file_name(format!(".{}-reload", self.service.name));
        let certs_dir = StateDir::new(&self.config.state_dir).certs();
        let batch = Batch {
            certificates: self.names,
            certs_dir: &certs_dir,
            list_file: &list,
            retry: false,
        };
        let reloaded = reload::reload(
            &Service {
                test: None,
                ..self.service.clone()
            },
            batch,
        )
        .await;
        [list.with_added_extension("ended"), list]
            .iter()
            .for_each(|path| drop(file::remove(path)));
        Ok(reloaded? == reload::Reloaded::Done)
    }
}

/// By a rename, so that the server never reads half a file. Hard links, mounts and extended attributes would not
/// survive that, so such a file is written in place.
fn rewrite(path: &Path, text: &str) -> Result<(), file::FileError> {
    let (bytes, found) = (tree::to_bytes(text), fs::metadata(path).at("read", path)?);
    let has_attributes = rustix::fs::listxattr(path, &mut [0_u8; 0][..]).is_ok_and(|size| size > 0);
    let temporary = file::temporary_beside(path);
    let by_rename = || -> io::Result<()> {
        let _ = fs::remove_file(&temporary);
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&temporary)?;
        file.write_all(&bytes)?;
        fchown(&file, Some(found.uid()), Some(found.gid()))?;
        file.set_permissions(found.permissions())?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    let in_place = || -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(path)?;
        file.write_all(&bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    };
    let is_mounted = path
        .parent()
        .and_then(|folder| folder.metadata().ok())
        .is_some_and(|it| it.dev() != found.dev());
    let written = match found.nlink() > 1 || has_attributes || is_mounted {
        true => in_place(),
        false => by_rename().or_else(|error| {
            let _ = fs::remove_file(&temporary);
            if error.kind() == io::ErrorKind::ResourceBusy {
                in_place()
            } else {
                Err(error)
            }
        }),
    };
    written.at("write", path)?;
    crash::point();
    file::sync_parent(path)
}
