//! Makes a service load its certificates again.

mod pid_file;
mod sandbox;
#[cfg(test)]
mod tests;
mod unit;

use std::ffi::OsString;
use std::path::Path;

use self::unit::Systemctl;
use crate::config::{Reload, Service};
use crate::host::file::{self, Access};
use crate::host::process::{self, Job};
use crate::model::{CertificateName, Command};

/// Linux refuses to start a program with a variable of 128 KiB.
const NAMES_LIMIT: usize = 120 * 1024;

/// The certificates that one reload is for.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub certificates: &'a [CertificateName],
    pub certs_dir: &'a Path,
    /// Holds their names, one a line, while a command runs. Two reloads at once need two paths.
    pub list_file: &'a Path,
    /// The last reload of this service failed, so a unit that has failed may have done so by our hand.
    pub retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reloaded {
    Done,
    /// It is not running, and will read the new files when it starts.
    Stopped,
}

/// Runs the service's `test`, then reloads it; each gets its `timeout`. A stopped service is left alone.
pub async fn reload(service: &Service, batch: Batch<'_>) -> Result<Reloaded, String> {
    reload_with(Systemctl::new("systemctl", service.timeout), service, batch).await
}

/// Whether it is down on purpose. False for a unit that has failed, which a restart of ours may have caused, for a
/// command, and when it cannot be told.
pub async fn is_stopped(service: &Service) -> bool {
    match &service.reload {
        Reload::Unit { names, .. } => {
            let unit = Systemctl::new("systemctl", service.timeout).find(names).await;
            unit.is_ok_and(|unit| unit.is_stopped() && !unit.has_failed())
        }
        Reload::Command(_) => false,
        Reload::Signal { pid_file, .. } => pid_file::find(pid_file) == Ok(None),
    }
}

/// Finds what would make a reload fail, without changing anything.
pub async fn check(service: &Service) -> Result<(), String> {
    let checked = match &service.reload {
        Reload::Unit { names, restart } => {
            Systemctl::new("systemctl", service.timeout).find(names).await.and_then(|unit| unit.allows(*restart))
        }
        Reload::Command(command) => process::find(command).map(drop),
        Reload::Signal { pid_file, .. } => pid_file::signal(pid_file, None).map(drop),
    };
    checked
        .and_then(|()| service.test.iter().try_for_each(|test| process::find(test).map(drop)))
        .map_err(|error| format!("{} cannot be reloaded: {error}", service.name))
}

async fn reload_with(systemctl: Systemctl, service: &Service, batch: Batch<'_>) -> Result<Reloaded, String> {
    let failed = |error| format!("cannot reload {}: {error}", service.name);
    match &service.reload {
        Reload::Unit { names, restart } => {
            let unit = systemctl.find_settled(names).await.map_err(failed)?;
            if batch.retry && unit.has_failed() {
                if !restart {
                    return Err(failed(unit.failure()));
                }
                test(service, batch).await?;
                return systemctl.revive(&unit).await.map_err(failed);
            }
            if unit.is_stopped() {
                return Ok(Reloaded::Stopped);
            }
            unit.allows(*restart).map_err(failed)?;
            test(service, batch).await?;
            systemctl.reload(&unit, *restart).await.map_err(failed)
        }
        Reload::Command(command) => {
            test(service, batch).await?;
            let advised = |error: String| failed(format!("{error}{}", sandbox::advice(&error, false)));
            run(command, service, batch).await.map(|()| Reloaded::Done).map_err(advised)
        }
        Reload::Signal { pid_file, signal } => {
            if pid_file::find(pid_file).map_err(failed)?.is_none() {
                return Ok(Reloaded::Stopped);
            }
            test(service, batch).await?;
            pid_file::signal(pid_file, Some(*signal)).map_err(failed)
        }
    }
}

async fn test(service: &Service, batch: Batch<'_>) -> Result<(), String> {
    let Some(test) = &service.test else { return Ok(()) };
    run(test, service, batch).await.map_err(|error| {
        format!("{} was not reloaded, as its test failed: {error}{}", service.name, sandbox::advice(&error, true))
    })
}

async fn run(command: &Command, service: &Service, batch: Batch<'_>) -> Result<(), String> {
    let _list = ListFile::write(batch).map_err(|error| error.to_string())?;
    let mut env: Vec<(String, OsString)> = vec![
        ("CERTKEEPER_SERVICE".into(), service.name.as_str().into()),
        ("CERTKEEPER_CERTS_DIR".into(), batch.certs_dir.into()),
        ("CERTKEEPER_CERTIFICATES_FILE".into(), batch.list_file.into()),
    ];
    let names = batch.certificates.iter().map(CertificateName::as_str).collect::<Vec<_>>().join(" ");
    if names.len() <= NAMES_LIMIT {
        env.push(("CERTKEEPER_CERTIFICATES".into(), names.into()));
    }
    process::run(command, Job { env: &env, timeout: service.timeout, ..Job::default() }).await.map(drop)
}

/// Removes the file when the command is over, or is cancelled.
struct ListFile<'a>(&'a Path);

impl<'a> ListFile<'a> {
    fn write(batch: Batch<'a>) -> Result<Self, file::FileError> {
        if let Some(folder) = batch.list_file.parent() {
            file::create_folder(folder, 0o755)?;
        }
        let list = Self(batch.list_file);
        let lines: String = batch.certificates.iter().flat_map(|name| [name.as_str(), "\n"]).collect();
        file::create(list.0, lines.as_bytes(), Access::PUBLIC)?;
        Ok(list)
    }
}

impl Drop for ListFile<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.0);
    }
}
