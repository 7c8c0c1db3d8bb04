//! Finds the nginx and Apache servers that run on this host, and whose files their configs name.
//!
//! `process` finds their master processes, and `instance` how each was started. `index` lists the
//! files that a config names, `owners` says whose those are, and `addresses` where they are served.
//! `generation` tells whether a server has taken a reload.

mod addresses;
mod command_line;
mod generation;
mod index;
mod instance;
mod owners;
mod process;
mod sections;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub(super) use self::generation::Generation;
pub(super) use self::instance::{apache_startup, nginx_program};
use self::owners::Owners;
use self::process::Master;
use super::locate;
use crate::config::{Config, Survey, SurveyedServer};
use crate::delivery::ports::{Bind, Program};
use crate::model::{CertificateName, Record, ServerInstance};
use crate::os::sync::{KeyedMutex, blocking, locked, stall};

/// How long those who change something wait for a server's config. The largest is read in seconds.
pub const SURVEY_LIMIT: Duration = Duration::from_secs(10);
/// The same for those who only look, which keeps `status` under three seconds.
pub const QUICK_SURVEY_LIMIT: Duration = Duration::from_millis(1200);

/// A read that hangs holds its subject's turn, so that it costs one thread.
static TURNS: LazyLock<KeyedMutex<Subject>> = LazyLock::new(KeyedMutex::default);
/// When each read that is under way began.
static READS: LazyLock<Mutex<HashMap<Subject, Instant>>> = LazyLock::new(Mutex::default);

pub struct SurveyRequest {
    pub config: Arc<Config>,
    /// The certificates that the state knows, and the config does not declare.
    pub undeclared: Vec<(CertificateName, Arc<Record>)>,
    /// A server in here keeps its place while it is down, or its config cannot be read.
    pub earlier: Arc<Survey>,
    pub limit: Duration,
}

/// What one thread reads.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Processes,
    Master(u32),
    Config(PathBuf),
}

/// Never fails, and ends within the request's limit. It changes nothing, and connects to nothing.
pub async fn survey(request: SurveyRequest) -> Survey {
    let deadline = Instant::now() + request.limit;
    let earlier = request.earlier.clone();
    // Whoever asks for a survey wants to know of every edit so far, also in a `web_server`'s sites.
    locate::end_pause();

    let owners = Arc::new(Owners::new(request.config, request.undeclared));
    let masters = read_by(deadline, Subject::Processes, process::masters).await;
    let running = masters.into_iter().flatten().map(|master| {
        let owners = owners.clone();
        let earlier = earlier.clone();
        let subject = Subject::Master(master.pid);
        read_by(deadline, subject, move || {
            read_running(&master, &owners, &earlier)
        })
    });

    let mut servers = BTreeMap::new();
    for server in join_all(running).await.into_iter().flatten().flatten() {
        servers
            .entry(server.instance.config.clone())
            .or_insert(server);
    }

    let absent = earlier
        .servers
        .iter()
        .filter(|server| !servers.contains_key(&server.instance.config));
    let absent = absent.map(|server| read_absent(server, &owners, deadline));
    for server in join_all(absent).await {
        servers.insert(server.instance.config.clone(), server);
    }

    index::forget_all_but(|config| servers.contains_key(config));
    let servers = servers.into_values();
    Survey {
        servers: servers.filter(|server| !server.uses.is_empty()).collect(),
    }
}

/// Where a running server ends TLS. `None` if its config cannot be read in full, as in a container.
/// It blocks.
pub fn binds(program: &Program) -> Option<Vec<Bind>> {
    let index = instance::index_of(&process::master(program.pid)?)?;
    index.is_complete.then(|| index.binds.clone())
}

/// `None` if the process is no server of this host's, or its config cannot be read. It blocks.
fn read_running(master: &Master, owners: &Owners, earlier: &Survey) -> Option<SurveyedServer> {
    let (instance, index) = instance::identify(master, owners)?;
    let mut servers = earlier.servers.iter();
    let before = servers.find(|server| server.instance.config == instance.config);

    // Another user sees less of it than the state's owner did, and a pid file is missing for a
    // moment while a server starts or hands over to a new binary.
    let is_blurred = !owners.is_state_owner() || instance.pid_file.is_none();
    let instance = match before {
        Some(before) if is_blurred || *before.instance == instance => before.instance.clone(),
        _ => Arc::new(instance),
    };

    Some(SurveyedServer {
        is_running: true,
        ..describe(instance, &index, owners, before)
    })
}

/// A server that was not seen running stays for as long as its config may name our files.
async fn read_absent(
    before: &SurveyedServer,
    owners: &Arc<Owners>,
    deadline: Instant,
) -> SurveyedServer {
    let subject = Subject::Config(before.instance.config.clone());
    let owners = owners.clone();
    let known = before.clone();

    let read = read_by(deadline, subject, move || {
        let instance = known.instance.clone();
        if matches!(instance.config.try_exists(), Ok(false)) {
            return SurveyedServer::new(instance);
        }
        match index::of(&index::Source::of(&instance)) {
            Some(index) => describe(instance, &index, &owners, Some(&known)),
            None => SurveyedServer {
                services: sections::standing_for(&instance, &owners.config),
                ..known
            },
        }
    });
    read.await.unwrap_or_else(|| before.clone())
}

/// It blocks.
fn describe(
    instance: Arc<ServerInstance>,
    index: &index::Index,
    owners: &Owners,
    before: Option<&SurveyedServer>,
) -> SurveyedServer {
    let mut uses = owners.uses_in(index);
    if !index.is_complete
        && let Some(before) = before
    {
        for (name, file_use) in &before.uses {
            uses.entry(name.clone()).or_insert_with(|| file_use.clone());
        }
    }

    SurveyedServer {
        services: sections::standing_for(&instance, &owners.config),
        uses,
        ..SurveyedServer::new(instance)
    }
}

/// Runs a blocking read, and leaves it behind at the deadline. Nobody waits again for a subject
/// whose last read has hung.
async fn read_by<T: Send + 'static>(
    deadline: Instant,
    subject: Subject,
    read: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let began = locked(&READS).get(&subject).copied();
    let deadline = began.map_or(deadline, |began| deadline.min(began + SURVEY_LIMIT));

    let work = async move {
        let turn = TURNS.lock(subject.clone()).await;
        locked(&READS).insert(subject.clone(), Instant::now());
        blocking(move || {
            let result = read();
            locked(&READS).remove(&subject);
            drop(turn);
            Ok(result)
        })
        .await
    };

    // Another program's config that hangs is no stall of the job that asks.
    let work = stall::counting(watch::Sender::new(0), work);
    timeout_at(deadline, work).await.ok()?.ok()
}
