//! Makes a service load its certificates again.

mod container;
mod ended;
mod pid_file;
mod sandbox;
#[cfg(test)]
mod tests;
mod unit;
mod without_systemd;

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::ended::{Ended, Marker};
use self::unit::Systemctl;
use crate::config::{Reload, Service};
use crate::model::{CertificateName, Command, Problem};
use crate::os::file::Access;
use crate::os::process::Job;
use crate::os::sync::blocking;
use crate::os::{file, process};

/// Linux refuses to start a program with a variable of 128 KiB.
const NAMES_LIMIT: usize = 120 * 1024;

/// How long a service is watched after its reload. One that cannot take the signal ends well within this.
const SURVIVAL: Duration = Duration::from_millis(150);

/// The certificates that one reload is for.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub certificates: &'a [CertificateName],
    pub certs_dir: &'a Path,
    /// Holds their names, one a line, while a command runs. Two reloads at once need two paths.
    pub list_file: &'a Path,
    /// The last reload of this service failed, so a unit that has failed may have failed because of us.
    pub retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reloaded {
    Done,
    /// It is not running, and will read the new files when it starts.
    Stopped,
}

/// Runs the service's `test`, then reloads it; each gets its `timeout`. A stopped service is left alone.
/// One that ends when it is reloaded is a failure, and stays one until it runs again.
pub async fn reload(service: &Service, batch: Batch<'_>) -> Result<Reloaded, Problem> {
    reload_with(
        Systemctl::new("systemctl", service.timeout),
        &*on_this_host(service).await,
        batch,
    )
    .await
}

/// It blocks.
pub fn names_a_process(pid_file: &Path) -> bool {
    matches!(pid_file::find(pid_file), Ok(Some(_)))
}

/// Whether it is down on purpose. False for a unit that has failed, which a restart of ours may have caused, for a
/// command, and when it cannot be told.
pub async fn is_stopped(service: &Service) -> bool {
    match &on_this_host(service).await.reload {
        Reload::Unit { names, .. } => {
            let unit = Systemctl::new("systemctl", service.timeout)
                .find(names)
                .await;
            unit.is_ok_and(|unit| unit.is_stopped() && !unit.has_failed())
        }
        Reload::Command(_) => false,
        Reload::Container { name, socket, .. } => {
            container(service, name, socket).is_running().await == Ok(false)
        }
        Reload::Signal { pid_file, .. } => pid_file::look_up(pid_file).await == Ok(None),
    }
}

/// Finds what would make a reload fail, without changing anything.
pub async fn check(service: &Service) -> Result<(), Problem> {
    let checked = match &on_this_host(service).await.reload {
        Reload::Unit { names, restart } => Systemctl::new("systemctl", service.timeout)
            .find(names)
            .await
            .and_then(|unit| unit.allows(*restart)),
        Reload::Command(command) => find_program(command).await,
        Reload::Container { name, socket, .. } => container(service, name, socket)
            .is_running()
            .await
            .map(drop),
        Reload::Signal { pid_file, .. } => pid_file::check(pid_file).await,
    };
    let checked = match (checked, &service.test) {
        (Ok(()), Some(test)) => find_program(test).await,
        (checked, _) => checked,
    };
    checked
        .map_err(|error| format!("{} cannot be reloaded: {error}", service.name))
        .map_err(Problem::from)
}

/// Without systemd, nginx and Apache get a signal. Containers have stand-ins for `systemctl`, so it is asked first.
async fn on_this_host(service: &Service) -> Cow<'_, Service> {
    if let Reload::Unit {
        names,
        restart: false,
    } = &service.reload
        && let Some(reload) = without_systemd::by_signal(names).await
        && !Systemctl::new("systemctl", service.timeout)
            .answers(names)
            .await
    {
        return Cow::Owned(Service {
            reload,
            ..service.clone()
        });
    }
    Cow::Borrowed(service)
}

fn container<'a>(
    service: &Service,
    name: &'a str,
    socket: &'a Option<PathBuf>,
) -> container::Container<'a> {
    container::Container {
        name,
        socket: socket.as_deref(),
        timeout: service.timeout,
    }
}

async fn find_program(command: &Command) -> Result<(), Problem> {
    let command = command.clone();
    blocking(move || process::find(&command).map(drop)).await
}

/// What became of a service that was to be reloaded.
enum Outcome {
    Running,
    WasStopped,
    /// It ran until we reloaded it.
    Ended,
}

async fn reload_with(
    systemctl: Systemctl,
    service: &Service,
    batch: Batch<'_>,
) -> Result<Reloaded, Problem> {
    let failed = |error| format!("cannot reload {}: {error}", service.name);
    let marker = Marker::of(batch);
    let ended = marker.read().await.map_err(failed)?;
    let outcome = match &service.reload {
        Reload::Unit { names, restart } => {
            let unit = systemctl.find_settled(names).await.map_err(failed)?;
            if batch.retry && unit.has_failed() {
                if !restart {
                    return Err(Problem::from(failed(Problem::from(unit.failure()))));
                }
                test(service, batch).await?;
                systemctl.revive(&unit).await.map_err(failed)?
            } else if unit.is_stopped() {
                Outcome::WasStopped
            } else if ended == Ended::ForTheseRevisions {
                Outcome::Running
            } else {
                unit.allows(*restart).map_err(failed)?;
                test(service, batch).await?;
                systemctl.reload(&unit, *restart).await.map_err(failed)?
            }
        }
        Reload::Command(command) => {
            test(service, batch).await?;
            let advised = |error: String| {
                failed(Problem::from(format!(
                    "{error}{}",
                    sandbox::advice(&error, false)
                )))
            };
            run(command, service, batch)
                .await
                .map_err(String::from)
                .map_err(advised)?;
            Outcome::Running
        }
        Reload::Container {
            name,
            signal,
            socket,
        } => {
            match container(service, name, socket)
                .is_running()
                .await
                .map_err(failed)?
            {
                false => Outcome::WasStopped,
                true if ended == Ended::ForTheseRevisions => Outcome::Running,
                true => {
                    test(service, batch).await?;
                    container(service, name, socket)
                        .reload(signal.as_deref())
                        .await
                        .map_err(failed)?
                }
            }
        }
        Reload::Signal { pid_file, signal } => {
            match pid_file::look_up(pid_file).await.map_err(failed)? {
                None => Outcome::WasStopped,
                Some(_) if ended == Ended::ForTheseRevisions => Outcome::Running,
                Some(_) => {
                    test(service, batch).await?;
                    pid_file::signal(pid_file, *signal).await.map_err(failed)?
                }
            }
        }
    };
    match (outcome, ended) {
        (Outcome::Running, Ended::No) => Ok(Reloaded::Done),
        (Outcome::Running, _) => marker
            .clear()
            .await
            .map(|()| Reloaded::Done)
            .map_err(failed)
            .map_err(Problem::from),
        (Outcome::WasStopped, Ended::No) => Ok(Reloaded::Stopped),
        (Outcome::WasStopped | Outcome::Ended, _) => {
            marker
                .set()
                .await
                .map_err(|error| format!("{}; {error}", has_ended(service)))?;
            Err(Problem::from(has_ended(service)))
        }
    }
}

fn has_ended(service: &Service) -> String {
    let (how, fix) = match &service.reload {
        Reload::Signal { signal, .. } => (
            format!("certkeeper sent it {signal}"),
            "if it cannot handle that signal, set another `signal` or a `command`",
        ),
        Reload::Unit { restart: true, .. } | Reload::Container { signal: None, .. } => (
            "certkeeper restarted it".into(),
            "see its log for the cause",
        ),
        _ => (
            "certkeeper reloaded it".into(),
            "if it cannot reload, set `action = \"restart\"`",
        ),
    };
    format!(
        "{} exited when {how}, and is not running; start it again, and {fix}",
        service.name
    )
}

async fn test(service: &Service, batch: Batch<'_>) -> Result<(), Problem> {
    let Some(test) = &service.test else {
        return Ok(());
    };
    run(test, service, batch)
        .await
        .map_err(|error| {
            format!(
                "{} was not reloaded, as its test failed: {error}{}",
                service.name,
                sandbox::advice(&error.to_string(), true)
            )
        })
        .map_err(Problem::from)
}

async fn run(command: &Command, service: &Service, batch: Batch<'_>) -> Result<(), Problem> {
    let list = ListFile::write(batch).await?;
    let mut env: Vec<(String, OsString)> = vec![
        ("CERTKEEPER_SERVICE".into(), service.name.as_str().into()),
        ("CERTKEEPER_CERTS_DIR".into(), batch.certs_dir.into()),
        (
            "CERTKEEPER_CERTIFICATES_FILE".into(),
            batch.list_file.into(),
        ),
    ];
    let names = batch
        .certificates
        .iter()
        .map(CertificateName::as_str)
        .collect::<Vec<_>>()
        .join(" ");
    if names.len() <= NAMES_LIMIT {
        env.push(("CERTKEEPER_CERTIFICATES".into(), names.into()));
    }
    let ran = process::run(
        command,
        Job {
            env: &env,
            timeout: service.timeout,
            ..Job::default()
        },
    )
    .await;
    list.remove().await;
    ran.map(drop)
}

/// Holds its path until it is removed.
struct ListFile(Option<PathBuf>);

impl ListFile {
    async fn write(batch: Batch<'_>) -> Result<Self, Problem> {
        let lines: String = batch
            .certificates
            .iter()
            .flat_map(|name| [name.as_str(), "\n"])
            .collect();
        let path = batch.list_file.to_owned();
        blocking(move || {
            path.parent()
                .map(|folder| file::create_folder(folder, 0o755))
                .transpose()?;
            file::create(&path, lines.as_bytes(), Access::PUBLIC)?;
            Ok(Self(Some(path)))
        })
        .await
    }

    async fn remove(mut self) {
        if let Some(path) = self.0.take() {
            let _ = blocking(move || Ok(file::remove(&path)?)).await;
        }
    }
}

/// For a reload that is cancelled, which happens only when the process stops.
impl Drop for ListFile {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = std::fs::remove_file(path);
        }
    }
}
