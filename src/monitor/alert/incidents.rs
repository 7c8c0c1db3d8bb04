//! `alerts.json`: what is wrong, since when, and what each channel has been told of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::message::Notice;
use super::patience;
use super::patience::Watcher;
use crate::engine::Handle;
use crate::health::{Health, Report, Severity, State};
use crate::model::{CertificateName, Timestamp};
use crate::monitor::{declared, warn, with_deadline};
use crate::os::file;
use crate::os::file::Access;

const FILE: &str = "alerts.json";
/// Room for 100,000 certificates with the longest names.
const LIMIT: u64 = 64 << 20;

#[derive(Default)]
pub struct Incidents {
    open: Open,
    /// What the file holds. `None` until it has been read.
    saved: Option<Open>,
    warning: Option<String>,
    /// Whether the webhook's receiver would keep the incident of a retired certificate open.
    pub resolves_retired: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Open {
    host: Option<Incident>,
    certificates: BTreeMap<CertificateName, Incident>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Incident {
    /// `None` once it is over, while a channel is still owed the recovery.
    noticed: Option<Timestamp>,
    /// The worst that each channel has heard.
    told: BTreeMap<Channel, Severity>,
    /// When an optional name was dropped, and the channels that have heard of it. No recovery follows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<(Timestamp, std::collections::BTreeSet<Channel>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Good,
    /// Work is under way, or has not begun. It neither opens an incident nor ends one.
    Unsettled,
    Bad(Severity),
}

impl Incidents {
    /// Reads the file, the first time. Without a good one, the worst that follows is a repeated alert.
    pub async fn load(&mut self, handle: &Handle) -> &Self {
        if self.saved.is_none() {
            let cx = &handle.shared().cx;
            let path = cx.state.path().join(FILE);
            let read = with_deadline(path.clone(), |turn| {
                cx.read_blocking(move || {
                    let _turn = turn;
                    Ok(file::read(&path, LIMIT)?)
                })
            });
            let bytes = read.await.unwrap_or_default();
            self.open = serde_json::from_slice(&bytes).unwrap_or_default();
            self.saved = Some(self.open.clone());
        }
        self
    }

    /// Writes the file if anything has changed. A disk that is full or hangs stops no alert.
    pub async fn save(&mut self, handle: &Handle) {
        let mut warning = None;
        if self.saved.as_ref() != Some(&self.open) {
            let cx = &handle.shared().cx;
            let (path, bytes) = (
                cx.state.path().join(FILE),
                serde_json::to_vec(&self.open).unwrap_or_default(),
            );
            let write = with_deadline(path.clone(), |turn| {
                cx.write_blocking(move || {
                    let _turn = turn;
                    Ok(file::replace(&path, &bytes, Access::PRIVATE)?)
                })
            });
            match write.await {
                Ok(()) => self.saved = Some(self.open.clone()),
                Err(error) => {
                    warning = Some(format!("alerts may be repeated after a restart: {error}"))
                }
            }
        }
        warn(handle, "alert file", &mut self.warning, warning);
    }

    pub fn concerns_the_host(&self) -> bool {
        self.open.host.is_some()
    }

    /// Opens and ends incidents. That of a retired certificate is dropped without a word, unless it needs resolving.
    pub fn observe(&mut self, report: &Report, now: Timestamp) {
        let Open { host, certificates } = &mut self.open;
        *host = Incident::after(host.take(), Condition::of_host(report), now);
        let mut earlier = std::mem::take(certificates);
        for health in declared(report) {
            let mut incident = earlier.remove(&health.name).unwrap_or_default();
            let known = incident.dropped.take();
            incident.dropped = health.details.dropped_at.map(|at| {
                known
                    .filter(|it| it.0 == at)
                    .unwrap_or((at, Default::default()))
            });
            let incident = Incident::after(Some(incident), Condition::of(health, now), now);
            certificates.extend(incident.map(|incident| (health.name.clone(), incident)));
        }
        for (name, mut incident) in earlier.into_iter().filter(|_| self.resolves_retired) {
            incident
                .told
                .retain(|channel, _| *channel == Channel::Webhook);
            incident.dropped = None;
            certificates.extend(
                Incident::after(Some(incident), Condition::Good, now)
                    .map(|incident| (name, incident)),
            );
        }
    }

    /// What `channel` is owed, most urgent first, and when the next notice falls due if nothing changes.
    pub fn owed(
        &self,
        channel: Channel,
        report: &Report,
        watcher: Watcher,
        now: Timestamp,
    ) -> (Vec<Notice>, Option<Timestamp>) {
        let host = self.open.host.as_ref().and_then(|incident| {
            let due = |noticed| patience::for_host(report, noticed, watcher);
            let (severity, at) = incident.news(channel, Condition::of_host(report), due)?;
            Some((
                Notice {
                    certificate: None,
                    severity,
                },
                at,
            ))
        });
        let certificates = declared(report).filter_map(|health| {
            let due = |noticed| patience::for_certificate(health, noticed, watcher);
            let incident = self.open.certificates.get(&health.name)?;
            let is_unheard = incident
                .dropped
                .as_ref()
                .is_some_and(|(_, heard)| !heard.contains(&channel));
            let drop =
                (is_unheard && health.state == State::Partial).then_some((Severity::Warning, now));
            let (severity, at) = incident
                .news(channel, Condition::of(health, now), due)
                .or(drop)?;
            Some((
                Notice {
                    certificate: Some(health.name.clone()),
                    severity,
                },
                at,
            ))
        });
        let (mut notices, mut later) = (Vec::new(), Vec::new());
        for (notice, at) in host.into_iter().chain(certificates) {
            if at <= now {
                notices.push(notice)
            } else {
                later.push(at)
            }
        }
        if self.resolves_retired && !self.open.certificates.is_empty() {
            let names: HashSet<_> = declared(report).map(|health| &health.name).collect();
            let is_retired = |notice: &Notice| {
                notice
                    .certificate
                    .as_ref()
                    .is_some_and(|name| !names.contains(name))
            };
            notices.extend(
                self.config_status(channel)
                    .filter(is_retired)
                    .map(|it| Notice {
                        severity: Severity::Ok,
                        ..it
                    }),
            );
        }
        notices.sort_by_key(|notice| Reverse(notice.severity));
        (notices, later.into_iter().min())
    }

    /// What `channel` has been told, and not yet heard the end of.
    pub fn config_status(&self, channel: Channel) -> impl Iterator<Item = Notice> {
        let certificates = self
            .open
            .certificates
            .iter()
            .map(|(name, incident)| (Some(name), incident));
        self.open
            .host
            .iter()
            .map(|incident| (None, incident))
            .chain(certificates)
            .filter_map(move |(name, incident)| {
                Some(Notice {
                    severity: *incident.told.get(&channel)?,
                    certificate: name.cloned(),
                })
            })
    }

    pub fn told(&mut self, channel: Channel, notices: &[Notice]) {
        let Open { host, certificates } = &mut self.open;
        for Notice {
            certificate,
            severity,
        } in notices
        {
            // It may have healed during the sending, and is then owed its recovery.
            let incident = match certificate {
                Some(name) => certificates.entry(name.clone()).or_default(),
                None => host.get_or_insert_default(),
            };
            if let (Some((_, heard)), None, Severity::Warning) =
                (&mut incident.dropped, incident.noticed, severity)
            {
                heard.insert(channel);
                continue;
            }
            match severity {
                Severity::Ok => incident.told.remove(&channel),
                _ => incident.told.insert(channel, *severity),
            };
        }
    }

    /// A channel that has left the config is owed nothing.
    pub fn keep_only(&mut self, is_wanted: impl Fn(Channel) -> bool) {
        for incident in self
            .open
            .host
            .iter_mut()
            .chain(self.open.certificates.values_mut())
        {
            incident.told.retain(|channel, _| is_wanted(*channel));
        }
    }
}

impl Incident {
    fn after(earlier: Option<Self>, condition: Condition, now: Timestamp) -> Option<Self> {
        let mut incident = earlier.unwrap_or_default();
        match condition {
            Condition::Good => incident.noticed = None,
            Condition::Unsettled => {}
            Condition::Bad(_) => {
                incident.noticed = Some(incident.noticed.map_or(now, |noticed| noticed.min(now)))
            }
        }
        Some(incident).filter(|incident| *incident != Self::default())
    }

    /// What `channel` is to hear, and from when on.
    fn news(
        &self,
        channel: Channel,
        condition: Condition,
        due: impl FnOnce(Timestamp) -> Timestamp,
    ) -> Option<(Severity, Timestamp)> {
        let at_once = Timestamp::default();
        match (condition, self.told.get(&channel)) {
            (Condition::Good, Some(_)) => Some((Severity::Ok, at_once)),
            (Condition::Bad(severity), Some(told)) if severity > *told => Some((severity, at_once)),
            (Condition::Bad(severity), None) => Some((severity, due(self.noticed?))),
            _ => None,
        }
    }
}

impl Condition {
    fn of(health: &Health, now: Timestamp) -> Self {
        match health.state {
            // While a renewal is still due, nothing has shown that it works again.
            State::Ok | State::Partial | State::Waiting
                if health.renew_at.is_none_or(|at| at > now) =>
            {
                Self::Good
            }
            State::Ok
            | State::Partial
            | State::Waiting
            | State::Paused
            | State::Renewing
            | State::Retired => Self::Unsettled,
            State::Pending if health.error.is_none() => Self::Unsettled,
            _ => Self::Bad(health.severity),
        }
    }

    fn of_host(report: &Report) -> Self {
        if report.errors.is_empty() {
            Self::Good
        } else {
            Self::Bad(Severity::Warning)
        }
    }
}
