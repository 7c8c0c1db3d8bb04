//! Finds the addresses at which a service serves the certificate.

mod ask;
mod shared;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use self::ask::Asker;
pub use self::shared::KnownPorts;
use self::shared::ServicePorts;
use super::watch::Watcher;
use crate::jobs::JobError;
use crate::jobs::deliver::sites;
use crate::model::search::Search;
use crate::model::{Problem, Record, Service};
use crate::plan::delivery::Check;
use crate::plan::delivery::search::{self, Occasion, OwnPorts, Presence};
use crate::plan::delivery::verification::{self, Probe};
use crate::store::db::Durability;
use crate::web_server;

/// How often a service that is starting is looked at for its ports.
const START_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) enum Found {
    /// With none, what the service holds stays assumed.
    Probes(Vec<Probe>),
    /// Another program holds one of its addresses. These are the others: at least one.
    Taken {
        problem: Problem,
        others: Vec<Probe>,
    },
    /// It has addresses, and is stopped on purpose.
    Stopped,
    /// Why it cannot be serving the certificate.
    Failure(Problem),
}

pub(super) async fn probes(
    watcher: &Watcher<'_>,
    service: &Service,
    check: &Check,
) -> Result<Found, JobError> {
    let server = watcher.certificate.server_of(&service.name);
    let sites = server.iter().flat_map(|server| server.addresses.iter());
    let mut configured: Vec<Probe> = sites.map(search::site_probe).collect();

    let web_server = watcher.certificate.web_server;
    if web_server.is_some_and(|server| server.name() == service.name) {
        match attached_sites(watcher).await? {
            Found::Probes(probes) if !probes.is_empty() => configured = probes,
            found => return Ok(found),
        }
    }

    let finder = Finder {
        watcher,
        service: &search::as_located(service, server),
        check,
        record: watcher.cx.store.record(&watcher.certificate.name),
        known: watcher.cx.ports.of(&service.name),
    };
    if configured.is_empty() {
        return finder.among_own_ports().await;
    }
    Ok(finder.among_configured(configured).await)
}

struct Finder<'a> {
    watcher: &'a Watcher<'a>,
    service: &'a Service,
    check: &'a Check,
    record: Arc<Record>,
    known: Arc<ServicePorts>,
}

impl Finder<'_> {
    /// These count without a first sighting, but another program's port gets no connection.
    async fn among_configured(&self, mut probes: Vec<Probe>) -> Found {
        let own = self.own_ports().await;
        if own.presence == Presence::Stopped {
            return self.stopped();
        }
        if let Presence::Failed(problem) = &own.presence {
            return Found::Failure(problem.clone());
        }

        probes.retain(|probe| !search::is_on_another_host(&own, probe));
        let taken = probes
            .iter()
            .find_map(|probe| search::taken_address(&own, probe));
        let Some(address) = taken else {
            return Found::Probes(probes);
        };

        let name = &self.service.name;
        let problem = Problem::new(format!(
            "{name} cannot listen on {address}, as its config says: another program does"
        ))
        .with_fix(format!(
            "see which with `ss -ltnp sport = :{}`; free the port or change the config, and \
             reload {name}",
            address.port()
        ));
        probes.retain(|probe| search::taken_address(&own, probe).is_none());
        if probes.is_empty() {
            return Found::Failure(problem);
        }
        Found::Taken {
            problem,
            others: probes,
        }
    }

    async fn among_own_ports(&self) -> Result<Found, JobError> {
        let delivery = self.record.deliveries.get(&self.check.delivery.target);
        let earlier = delivery.and_then(|delivery| delivery.search.as_deref());
        let earlier = earlier.cloned().unwrap_or_default();
        let occasion = Occasion::of(&self.record, self.check);

        let own = self.own_ports_once_started(&earlier, occasion).await;
        match &own.presence {
            Presence::Running => {}
            Presence::Stopped | Presence::NoProcess if search::has_found(&earlier) => {
                return Ok(self.stopped());
            }
            Presence::Failed(problem) => return Ok(Found::Failure(problem.clone())),
            Presence::Unanswered(problem) if search::has_found(&earlier) => {
                return Ok(Found::Failure(problem.clone()));
            }
            _ => return Ok(Found::Probes(Vec::new())),
        }

        let asker = Asker {
            watcher: self.watcher,
            known: &self.known,
            occasion,
        };
        let mut search = earlier.clone();
        asker.update(&mut search, &own.ports).await;

        let probes = search::probes(&search, &own.ports, &self.watcher.current.request.names);
        let lost = search::keep_lost(&mut search, &earlier, &own.ports, occasion);
        if search != earlier {
            self.remember(search).await?;
        }
        Ok(match lost {
            Some(address) => Found::Failure(self.lost_port(address)),
            None => Found::Probes(probes),
        })
    }

    fn lost_port(&self, address: SocketAddr) -> Problem {
        let name = &self.service.name;
        let certificate = &self.watcher.certificate.name;
        Problem::new(format!(
            "{name} runs, but no longer listens on {address} since its reload"
        ))
        .with_fix(format!(
            "see its log for the cause; if it needs the certificate no more, take it out of \
             `services` in [certificate.{certificate}]"
        ))
    }

    /// A server that was restarted may run for a while before it listens again.
    async fn own_ports_once_started(&self, earlier: &Search, occasion: Occasion) -> Arc<OwnPorts> {
        let mut time_left = self.watcher.certificate.verify_timeout;
        loop {
            let own = self.own_ports().await;
            let may_be_starting = occasion == Occasion::Reload
                && own.presence == Presence::Running
                && search::has_lost_all(earlier, &own.ports);
            if !may_be_starting || time_left.is_zero() {
                return own;
            }

            self.watcher.cx.effects.sleep(START_POLL_INTERVAL).await;
            time_left = time_left.saturating_sub(START_POLL_INTERVAL);
        }
    }

    async fn own_ports(&self) -> Arc<OwnPorts> {
        let name = &self.watcher.certificate.name;
        self.known.list(self.watcher.cx, self.service, name).await
    }

    fn stopped(&self) -> Found {
        let name = &self.service.name;
        let now = self.watcher.cx.now();
        if verification::may_be_stopped(&self.record, &self.check.delivery, name, now) {
            return Found::Stopped;
        }
        let problem = Problem::new(format!("{name} has not been running since its reload"));
        Found::Failure(problem.with_fix("see its log for the cause, and start it again"))
    }

    async fn remember(&self, search: Search) -> Result<(), JobError> {
        let store = &self.watcher.cx.store;
        let target = &self.check.delivery.target;
        let stored = store.update(&self.watcher.certificate.name, Durability::Soon, |draft| {
            search::remember(draft, target, &search);
        });
        Ok(stored.await?)
    }
}

/// The server's config says where to look.
async fn attached_sites(watcher: &Watcher<'_>) -> Result<Found, JobError> {
    let cx = watcher.cx;
    let state = cx.state.clone();
    let certificate = watcher.certificate.clone();
    let read = move || {
        let attachment = web_server::attachment(&certificate, state.path()).unwrap_or_default();
        if attachment.missing_tls.is_some() && sites::is_being_attached(&certificate) {
            // The lines are about to be written, so there is nothing to look at yet.
            return Ok(Default::default());
        }
        Ok(attachment)
    };
    let attachment = cx.read_blocking(read).await?;

    if let Some(problem) = attachment.missing_tls {
        return Ok(Found::Failure(problem));
    }
    let probes = attachment.targets.into_iter().map(Probe::for_known_name);
    Ok(Found::Probes(probes.collect()))
}
