//! Keeping the connection to etcd: joining, following its changes, and joining again after any fault.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use super::backend::{Change, Connector, LeaseId, Watch};
use super::etcd::EtcdConnector;
use super::layout::{FORMAT, FORMAT_VERSION, Live, SECRET};
use super::member::Fleet;
use super::session::{Op, Session, encode};
use super::watch_cache::{Entry, Unfit, WatchCache};
use super::{layout, maintenance, refill};
use crate::config;
use crate::model::{Problem, Wait};
use crate::plan::fleet::Link;
use crate::store::db::Clock;

/// Leaving is a courtesy: the lease would run out by itself.
const FAREWELL: Duration = Duration::from_secs(1);
/// A host that etcd refuses reads all its keys at every try.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);
const RELAPSE_PAUSE: Duration = Duration::from_millis(100);

/// What lasts from one try at joining to the next.
struct Joiner {
    fleet: Arc<Fleet>,
    connector: Arc<dyn Connector>,
    instance: String,
    clock: Clock,
    /// Failures since the link was last up.
    failures: usize,
    was_refused: bool,
    has_joined: bool,
}

enum JoinError {
    Etcd(String),
    /// No other member would do better.
    Secrets(String),
    Unfit(Unfit),
    /// The fleet has changed in a way that calls for reading all of it again.
    Again,
}

/// Runs for as long as the engine does. `instance` is the same for each process that owns this state directory.
pub async fn keep(fleet: Arc<Fleet>, instance: String, clock: Clock) {
    let connector = fleet
        .connector
        .get_or_init(|| Arc::new(EtcdConnector))
        .clone();
    let mut configured = fleet.configured.subscribe();
    let mut joiner = Joiner {
        fleet,
        connector,
        instance,
        clock,
        failures: 0,
        was_refused: false,
        has_joined: false,
    };
    loop {
        let Ok(Some(settings)) = configured
            .wait_for(Option::is_some)
            .await
            .map(|it| it.clone())
        else {
            return;
        };
        let fleet = joiner.fleet.clone();
        let connector = joiner.connector.clone();
        let is_edited = async {
            while configured.changed().await.is_ok() && fleet.settings().as_ref() == Some(&settings)
            {
                let (read, session) = (
                    connector.secrets(&settings).await,
                    fleet.state().session.clone(),
                );
                if let Some(session) =
                    session.filter(|session| read.is_ok_and(|secrets| secrets != session.secrets))
                {
                    session.end("the secret was changed");
                }
            }
        };
        tokio::select! {
            biased;
            () = is_edited => {}
            never = joiner.stay(&settings) => match never {},
        }
        let is_same_place =
            |new: Arc<config::Fleet>| (&new.name, &new.host) == (&settings.name, &settings.host);
        let stays = fleet.settings().is_some_and(is_same_place);
        let own = [layout::HOSTS, layout::DECLARED]
            .map(|kind| Op::Delete(format!("{kind}{}", settings.host)));
        fleet
            .leave(own.into_iter().filter(|_| !stays).collect())
            .await;
        fleet.change(|state| {
            state.trouble = None;
            state.set_link(Link::Connecting);
            // What one fleet has must not refill another.
            if !stays {
                (state.cache, state.lost) = Default::default();
            }
        });
        joiner.failures = 0;
    }
}

impl Fleet {
    /// Leaves a last word in the host's entry, and gives up every claim at once.
    pub async fn sign_off(&self, entry: Option<layout::Host>) {
        let key = self
            .settings()
            .map(|settings| format!("{}{}", layout::HOSTS, settings.host));
        self.leave(
            key.zip(entry)
                .map(|(key, entry)| Op::Put(key, encode(&entry)))
                .into_iter()
                .collect(),
        )
        .await;
    }

    async fn leave(&self, last: Vec<Op>) {
        let Some(session) = self.change(|state| {
            state
                .held
                .values()
                .for_each(|holding| holding.lost.cancel());
            state.lose_link();
            state.session.take()
        }) else {
            return;
        };
        let reload_after_delete = async {
            if !last.is_empty() && !session.ended.is_cancelled() {
                session.commit(&[], last).await?;
            }
            session.backend.revoke(session.lease).await
        };
        let _ = timeout(FAREWELL, reload_after_delete).await;
        session.end("this host has left");
    }
}

impl Joiner {
    async fn stay(&mut self, settings: &Arc<config::Fleet>) -> Infallible {
        // Hosts spread over the members.
        let first = crate::model::Fingerprint::of(&settings.host).short() as usize;
        let mut members = settings
            .etcd
            .iter()
            .cycle()
            .skip(first % settings.etcd.len().max(1));
        let (mut relapses, mut restarts, mut lost_at) = (0_u32, 0, None);
        loop {
            let member = members.next().map_or("", String::as_str);
            let began = Instant::now();
            let Err(failure) = self.take_part(settings, member).await;
            let was_up = self.fleet.change(|state| {
                state
                    .session
                    .iter()
                    .for_each(|session| session.end("the connection was given up"));
                state.lose_link();
                state.link == Link::Connecting && self.failures == 0 && state.session.is_some()
            });
            // A fault that comes back after each joining must not make the host read all keys without end.
            relapses = if was_up && began.elapsed() < settings.takeover_after {
                relapses + 1
            } else {
                0
            };
            sleep((RELAPSE_PAUSE * relapses.saturating_sub(1)).min(REFUSED_PAUSE)).await;
            self.failures += 1;
            self.was_refused |= matches!(failure, JoinError::Unfit(_));
            restarts = if matches!(failure, JoinError::Again) && !was_up {
                restarts + 1
            } else {
                0
            };
            lost_at = if was_up {
                Some(Instant::now())
            } else {
                lost_at
            };
            // An election or a restart of etcd takes seconds, and is no reason to warn or to give a command up.
            let may_pass = lost_at.is_some_and(|at| at.elapsed() < settings.takeover_after);
            let has_tried_all = self.failures >= settings.etcd.len() && !was_up;
            let (trouble, pause) = match failure {
                JoinError::Again if restarts < 8 => continue,
                JoinError::Etcd(error) if may_pass || !has_tried_all => {
                    tracing::debug!("etcd at {member}: {error}");
                    if has_tried_all {
                        sleep(settings.takeover_after / 15).await;
                    }
                    continue;
                }
                JoinError::Again => (
                    "its keys keep changing while this host joins".into(),
                    settings.takeover_after,
                ),
                JoinError::Etcd(error) => (
                    format!("etcd at {member}: {error}"),
                    settings.takeover_after / 15,
                ),
                JoinError::Secrets(error) => (error, settings.takeover_after / 15),
                JoinError::Unfit(unfit) => (
                    unfit.to_string(),
                    settings.takeover_after.min(REFUSED_PAUSE),
                ),
            };
            self.go_down(settings, trouble);
            sleep(pause).await;
        }
    }

    fn go_down(&self, settings: &config::Fleet, trouble: String) {
        let grace = Wait::new((self.clock)(), settings.takeover_after);
        self.fleet.change(|state| {
            if !matches!(state.link, Link::Down { .. }) {
                tracing::warn!("cut off from the fleet {}: {trouble}", settings.name);
                state.set_link(Link::Down { grace });
            }
            state.trouble = Some(trouble);
        });
    }

    async fn take_part(
        &mut self,
        settings: &Arc<config::Fleet>,
        member: &str,
    ) -> Result<Infallible, JoinError> {
        let (session, cache) = self.open(settings, member).await?;
        let (prefix, pulse) = (layout::prefix(&settings.name), settings.takeover_after / 3);
        let watch = session.backend.watch(&prefix, cache.version, pulse).await?;
        let fleet = self.fleet.clone();
        fleet.change(|state| {
            let known = std::mem::replace(&mut state.cache, cache);
            refill::remember(&mut state.lost, known, &state.cache);
            state.session = Some(session.clone());
            state
                .held
                .keys()
                .cloned()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|key| state.note(key));
        });
        let work = async {
            self.enter(&session).await?;
            maintenance::keep_up(&fleet, &session)
                .await
                .map_err(|_| JoinError::Again)
        };
        let failure = tokio::select! {
            biased;
            () = session.ended.cancelled() => JoinError::Again,
            Err(failure) = follow(&fleet, &session, watch) => failure,
            Err(failure) = keep_alive(&session, pulse) => failure,
            Err(failure) = work => failure,
        };
        Err(crate::os::sync::locked(&session.cause)
            .clone()
            .map_or(failure, JoinError::Etcd))
    }

    async fn open(
        &mut self,
        settings: &Arc<config::Fleet>,
        member: &str,
    ) -> Result<(Arc<Session>, WatchCache), JoinError> {
        let secrets = self
            .connector
            .secrets(settings)
            .await
            .map_err(String::from)
            .map_err(JoinError::Secrets)?;
        let (backend, prefix) = (
            self.connector.connect(settings, member).await?,
            layout::prefix(&settings.name),
        );
        let mut cache = WatchCache::new(&prefix, &secrets, backend.list(&prefix).await?);
        if cache.secret(&secrets).map_err(JoinError::Unfit)?.is_none()
            && std::mem::take(&mut self.was_refused)
        {
            // After a wipe, the hosts with the right secret must be first.
            sleep(2 * settings.takeover_after).await;
            cache = WatchCache::new(&prefix, &secrets, backend.list(&prefix).await?);
        }
        let secret = cache.secret(&secrets).map_err(JoinError::Unfit)?;
        let earlier = self
            .fleet
            .state()
            .session
            .as_ref()
            .map(|session| session.lease);
        let lease: LeaseId = match earlier {
            Some(lease) if backend.keep_alive(lease).await? => lease,
            _ => backend.grant(settings.takeover_after).await?,
        };
        let session = Session {
            settings: settings.clone(),
            backend,
            secret: secret.unwrap_or(secrets.preferred()),
            secrets,
            lease,
            process: format!("{}/{}", settings.host, self.instance),
            ended: Default::default(),
            cause: Default::default(),
        };
        // The process before this one has died, and nobody need wait for its claims to run out.
        if let Some(dead) = cache
            .entries
            .get(&session.live_key())
            .filter(|it| it.lease != 0 && !self.has_joined)
        {
            session.backend.revoke(dead.lease).await?;
            return Err(JoinError::Again);
        }
        if secret.is_none() || cache.get::<u32>(FORMAT).is_none() {
            let expected = [FORMAT, SECRET].map(|key| (key.to_owned(), cache.version_of(key)));
            let marks = [
                Op::Put(FORMAT.into(), encode(&FORMAT_VERSION)),
                Op::Put(SECRET.into(), encode(&())),
            ];
            let declared = maintenance::declare(&session, &self.fleet.state().declared.clone());
            session
                .commit(&expected, marks.into_iter().chain([declared]).collect())
                .await?;
            return Err(JoinError::Again);
        }
        Ok((Arc::new(session), cache))
    }

    async fn enter(&mut self, session: &Session) -> Result<(), JoinError> {
        self.has_joined = true;
        let live = Op::Lease(
            session.live_key(),
            encode(&Live {
                secret: session.secrets.preferred(),
            }),
        );
        let declared = maintenance::outdated_declaration(&self.fleet.state(), session);
        self.fleet
            .commit(Vec::new(), declared.into_iter().chain([live]).collect())
            .await
            .map_err(|_| JoinError::Again)?;
        refill::put_back(&self.fleet)
            .await
            .map_err(|_| JoinError::Again)?;
        let settling = Wait::new((self.clock)(), session.settings.takeover_after / 5);
        let (host, name) = (&session.settings.host, &session.settings.name);
        self.fleet.change(|state| {
            if state.trouble.take().is_some() {
                tracing::info!("connected to the fleet {name} again, as {host}");
            }
            state.set_link(Link::Up { settling });
            for key in state.cache.refused().take(10) {
                tracing::warn!(
                    "refused the value of {key:?} in etcd: it was altered, or has another secret"
                );
            }
        });
        (self.failures, self.was_refused) = (0, false);
        Ok(())
    }
}

async fn follow(
    fleet: &Fleet,
    session: &Session,
    mut watch: Watch,
) -> Result<Infallible, JoinError> {
    let (prefix, patience) = (
        layout::prefix(&session.settings.name),
        session.settings.takeover_after,
    );
    let open = |change: Change| {
        (
            change.version,
            Entry::open(&prefix, &session.secrets, change),
        )
    };
    loop {
        let changes = timeout(patience, watch.next()).await.ok().flatten();
        let changes: Vec<_> = changes
            .ok_or_else(|| "its watch has fallen silent".to_owned())??
            .into_iter()
            .map(open)
            .collect();
        // The mirror must not follow a wipe or an alteration: it is what etcd is filled again from.
        let is_upheaval = |key: &String, entry: &Option<Entry>| match entry {
            _ if [FORMAT, SECRET].contains(&key.as_str()) => true,
            Some(entry) => {
                entry.plain.is_none()
                    && fleet.look(|it| it.entries.get(key).is_some_and(|it| it.plain.is_some()))
            }
            None => *key == session.live_key(),
        };
        if changes
            .iter()
            .any(|(_, (key, entry))| is_upheaval(key, entry))
        {
            return Err(JoinError::Again);
        }
        if !changes.is_empty() {
            fleet.change(|state| {
                for (version, (key, entry)) in changes {
                    state.cache.version = state.cache.version.max(version);
                    match entry {
                        Some(entry) => state.cache.entries.insert(key.clone(), entry),
                        None => state.cache.entries.remove(&key),
                    };
                    state.note(&key);
                }
            });
        }
    }
}

async fn keep_alive(session: &Session, pulse: Duration) -> Result<Infallible, JoinError> {
    loop {
        sleep(pulse).await;
        if !session.backend.keep_alive(session.lease).await? {
            return Err(JoinError::Again);
        }
    }
}

impl From<Problem> for JoinError {
    fn from(problem: Problem) -> Self {
        problem.to_string().into()
    }
}

impl From<String> for JoinError {
    fn from(error: String) -> Self {
        Self::Etcd(error)
    }
}
