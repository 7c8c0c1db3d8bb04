//! Writes a draft, and puts everything back unless the server takes it.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use tokio::time::{sleep, timeout};

use super::draft::Direction;
use super::journal::{Attached, Change, Journal, Unfinished};
use super::self_test::SelfTest;
use super::tree;
use crate::config::Config;
use crate::delivery::reload;
use crate::delivery::target::{Batch, Reloaded};
use crate::model::{CertificateName, Problem, Service, text};
use crate::os::file::{At, FileError};
use crate::os::process::RunOptions;
use crate::os::{crash, file, process};
use crate::store::files::StateDir;

/// Long enough for another command to test and reload a large config, and to put it back.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The right to edit one server's config.
pub(super) struct Transaction<'a> {
    config: &'a Config,
    service: &'a Service,
    names: &'a [CertificateName],
    journal: &'a Journal,
    _lock: File,
}

impl<'a> Transaction<'a> {
    /// Locks the folder of the server's main file. Call [`Self::recover`] next.
    pub async fn begin(
        config: &'a Config,
        service: &'a Service,
        names: &'a [CertificateName],
        journal: &'a Journal,
        main: &Path,
    ) -> Result<Self, Problem> {
        let folder = main.parent().unwrap_or(main);
        let lock = File::open(folder).at("open", folder)?;
        let locked = async {
            while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                sleep(LOCK_POLL_INTERVAL).await;
            }
        };
        if timeout(LOCK_TIMEOUT, locked).await.is_err() {
            let what = format!("another command is editing {}", text::path(folder));
            return Err(Problem::new(what).with_fix("try again when it has ended"));
        }

        Ok(Self {
            config,
            service,
            names,
            journal,
            _lock: lock,
        })
    }

    /// Undoes an edit that was interrupted. Returns whether there was one.
    pub async fn recover(&self) -> Result<bool, Problem> {
        let Some(unfinished) = self.journal.unfinished()? else {
            return Ok(false);
        };
        self.restore_files(&unfinished)?;
        self.reload_restored().await;
        Ok(true)
    }

    pub async fn commit(
        &self,
        changes: Vec<Change>,
        attached: &Attached,
        self_test: &SelfTest,
        direction: Direction,
    ) -> Result<(), Problem> {
        // `detach` accepts a broken config: to take our lines out may be what repairs it.
        if direction == Direction::Attach {
            self.check_before_attach(self_test).await?;
        }

        let unfinished = Unfinished {
            changes,
            attached: self.journal.attached(),
        };
        self.journal.set_unfinished(&unfinished)?;

        if let Err(error) = self.write_and_test(&unfinished.changes, attached).await {
            let restored = self.restore_files(&unfinished);
            return Err(self.failure(&error, restored));
        }

        if let Err(error) = self.reload_and_verify(self_test).await {
            let restored = self.restore_files(&unfinished);
            if restored.is_ok() {
                self.reload_restored().await;
            }
            return Err(self.failure(&error, restored));
        }

        self.journal.clear_unfinished()
    }

    async fn check_before_attach(&self, self_test: &SelfTest) -> Result<(), Problem> {
        let server = &self.service.name;
        self.test().await.map_err(|error| {
            error.context(format!(
                "the config of {server} is already broken, so nothing was changed"
            ))
        })?;
        self_test
            .check_ports(server)
            .map_err(|error| Problem::new(format!("{error}; nothing was changed")))
    }

    async fn write_and_test(&self, changes: &[Change], attached: &Attached) -> Result<(), Problem> {
        self.journal.set_attached(attached)?;
        for change in changes {
            if tree::read(&change.path)? != change.before {
                let path = text::path(&change.path);
                return Err(Problem::new(format!(
                    "{path} was changed by someone else just now"
                )));
            }
            rewrite(&change.path, &change.after)?;
        }

        let server = &self.service.name;
        self.test()
            .await
            .map_err(|error| error.context(format!("{server} refuses the edited config")))
    }

    async fn reload_and_verify(&self, self_test: &SelfTest) -> Result<(), Problem> {
        if self.reload().await? == Reloaded::Done {
            self_test.wait_until_served(&self.service.name).await?;
        }
        Ok(())
    }

    /// A file that someone has edited since is left alone. One that a crash has cut short is not.
    fn restore_files(&self, unfinished: &Unfinished) -> Result<(), Problem> {
        for change in unfinished.changes.iter().rev() {
            if let Some(found) = file::if_present(tree::read(&change.path))?
                && found != change.before
                && is_our_write(&found, change)
            {
                rewrite(&change.path, &change.before)?;
            }
        }
        self.journal.set_attached(&unfinished.attached)?;
        self.journal.clear_unfinished()
    }

    async fn reload_restored(&self) {
        if self.test().await.is_ok() {
            // The files are as they were, whether or not the server ever read the new ones.
            let _ = self.reload().await;
        }
    }

    /// Why the edit failed, and then how the config was left.
    fn failure(&self, error: &Problem, restored: Result<(), Problem>) -> Problem {
        let server = &self.service.name;
        Problem::new(match restored {
            Ok(()) => format!("{error}\nThe config of {server} was put back as it was."),
            Err(other) => format!(
                "{error}\nPutting the config back failed too: {other}\n\
                 After you fix that, run the same command again."
            ),
        })
    }

    async fn test(&self) -> Result<(), Problem> {
        if let Some(test) = &self.service.test {
            let options = RunOptions {
                timeout: self.service.timeout,
                ..RunOptions::default()
            };
            process::run(test, options).await?;
        }
        Ok(())
    }

    /// The config has just been tested, and is not tested again.
    async fn reload(&self) -> Result<Reloaded, Problem> {
        let service = Service {
            test: None,
            ..self.service.clone()
        };
        let list_file = self
            .config
            .path
            .with_file_name(format!(".{}-reload", service.name));
        let certs_dir = StateDir::new(&self.config.state_dir).certs();
        let batch = Batch {
            certificates: self.names,
            certs_dir: &certs_dir,
            list_file: &list_file,
            retry: false,
        };
        let reloaded = reload::reload(&service, batch).await;

        // A file that stays is replaced by the next reload.
        let _ = file::remove(&list_file.with_added_extension("ended"));
        let _ = file::remove(&list_file);
        reloaded
    }
}

/// Whether a file holds what we wrote: all of it, its start, or all of it with the old file's end.
fn is_our_write(found: &str, change: &Change) -> bool {
    // Each char stands for one byte of the file.
    let has_old_size = found.chars().count() == change.before.chars().count();
    change.after.starts_with(found) || (found.starts_with(&change.after) && has_old_size)
}

/// Writes by a rename where it can, so that the server never reads half a file.
fn rewrite(path: &Path, text: &str) -> Result<(), FileError> {
    let bytes = tree::to_bytes(text);
    let metadata = fs::metadata(path).at("read", path)?;

    let written = if survives_rename(path, &metadata) {
        match write_by_rename(path, &bytes, &metadata) {
            // The file is a mount point.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                write_in_place(path, &bytes)
            }
            written => written,
        }
    } else {
        write_in_place(path, &bytes)
    };
    written.at("write", path)?;

    crash::point();
    file::sync_parent(path)
}

/// Hard links, extended attributes and mounts do not.
fn survives_rename(path: &Path, metadata: &Metadata) -> bool {
    let has_attributes = rustix::fs::listxattr(path, &mut [0_u8; 0][..]).is_ok_and(|size| size > 0);
    let is_mounted = path
        .parent()
        .and_then(|folder| folder.metadata().ok())
        .is_some_and(|folder| folder.dev() != metadata.dev());
    metadata.nlink() <= 1 && !has_attributes && !is_mounted
}

fn write_by_rename(path: &Path, bytes: &[u8], old: &Metadata) -> io::Result<()> {
    let temporary = file::temporary_beside(path);
    let _ = fs::remove_file(&temporary);

    let result = create_like(&temporary, bytes, old).and_then(|()| fs::rename(&temporary, path));
    if result.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    result
}

/// Creates a file that has the owner and the mode of another.
fn create_like(path: &Path, bytes: &[u8], other: &Metadata) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(bytes)?;
    fchown(&file, Some(other.uid()), Some(other.gid()))?;
    file.set_permissions(other.permissions())?;
    file.sync_all()
}

fn write_in_place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_write_is_told_from_another_edit() {
        let change = Change {
            path: "site.conf".into(),
            before: tree::stored("# é\nkeep;\n"),
            after: "keep;\n".into(),
        };

        for (found, is_ours) in [
            ("keep;\n", true),
            ("kee", true),
            // Written in place over a letter beyond ASCII, and not yet truncated.
            ("keep;\neep;\n", true),
            ("keep;\nadded by hand;\n", false),
            ("other;\n", false),
        ] {
            assert_eq!(is_our_write(found, &change), is_ours, "{found:?}");
        }
    }
}
