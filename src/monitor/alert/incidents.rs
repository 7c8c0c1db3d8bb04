//! What is wrong, since when, and what each channel has been told of it. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;

use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::message::Notice;
use super::patience::{self, Watcher};
use crate::health::{Health, HealthState, Report, Severity};
use crate::model::{CertificateName, Timestamp};
use crate::monitor::scale::declared;

/// Its JSON is `alerts.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incidents {
    host: Option<Incident>,
    certificates: BTreeMap<CertificateName, Incident>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Incident {
    /// `None` once it is over, while a channel has yet to hear of the recovery.
    noticed: Option<Timestamp>,
    /// The worst that each channel has heard.
    told: BTreeMap<Channel, Severity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<DroppedName>,
}

/// When an optional name was dropped, and the channels that have heard of it. No recovery follows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct DroppedName(Timestamp, BTreeSet<Channel>);

/// What becomes of the incident of a certificate that leaves the config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnRetirement {
    Forget,
    /// The webhook's receiver would keep it open, and so hears that it is over.
    Resolve,
}

/// What a channel has not been told yet.
#[derive(Default)]
pub struct News {
    /// Those that are due, the most urgent first.
    pub notices: Vec<Notice>,
    /// When the next one falls due, if nothing changes.
    pub next_due: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Good,
    /// Work is under way, or has not begun. It neither opens an incident nor ends one.
    Unsettled,
    Bad(Severity),
}

impl Incidents {
    pub fn concerns_the_host(&self) -> bool {
        self.host.is_some()
    }

    /// Opens and ends incidents.
    pub fn observe(&mut self, report: &Report, on_retirement: OnRetirement, now: Timestamp) {
        let host = self.host.take().unwrap_or_default();
        self.host = host.after(Condition::of_host(report), now);

        let mut earlier = mem::take(&mut self.certificates);
        for health in declared(report) {
            let mut incident = earlier.remove(&health.name).unwrap_or_default();
            incident.follow_dropped_name(health.details.dropped_at);
            if let Some(incident) = incident.after(Condition::of(health, now), now) {
                self.certificates.insert(health.name.clone(), incident);
            }
        }

        if on_retirement == OnRetirement::Forget {
            return;
        }
        for (name, mut retired) in earlier {
            retired
                .told
                .retain(|channel, _| *channel == Channel::Webhook);
            retired.dropped = None;
            if let Some(retired) = retired.after(Condition::Good, now) {
                self.certificates.insert(name, retired);
            }
        }
    }

    pub fn news(
        &self,
        channel: Channel,
        report: &Report,
        watcher: Watcher,
        on_retirement: OnRetirement,
        now: Timestamp,
    ) -> News {
        let mut news = News::default();

        let host_due = |noticed| patience::for_host(report, noticed, watcher);
        if let Some(incident) = &self.host
            && let Some((severity, due)) =
                incident.untold(channel, Condition::of_host(report), host_due)
        {
            news.add(
                Notice {
                    certificate: None,
                    severity,
                },
                due,
                now,
            );
        }

        for health in declared(report) {
            if let Some(incident) = self.certificates.get(&health.name)
                && let Some((severity, due)) = incident.untold_of(health, channel, watcher, now)
            {
                let certificate = Some(health.name.clone());
                news.add(
                    Notice {
                        certificate,
                        severity,
                    },
                    due,
                    now,
                );
            }
        }

        if on_retirement == OnRetirement::Resolve && !self.certificates.is_empty() {
            news.notices.extend(self.ends_of_retired(channel, report));
        }
        news.notices.sort_by_key(|notice| Reverse(notice.severity));
        news
    }

    fn ends_of_retired(&self, channel: Channel, report: &Report) -> Vec<Notice> {
        let declared: HashSet<_> = declared(report).map(|health| &health.name).collect();
        self.told_to(channel)
            .filter_map(|notice| notice.certificate)
            .filter(|name| !declared.contains(name))
            .map(|name| Notice {
                certificate: Some(name),
                severity: Severity::Ok,
            })
            .collect()
    }

    /// What `channel` has been told, and has not yet heard the end of.
    pub fn told_to(&self, channel: Channel) -> impl Iterator<Item = Notice> {
        let host = self.host.iter().map(|incident| (None, incident));
        let certificates = self
            .certificates
            .iter()
            .map(|(name, incident)| (Some(name), incident));

        host.chain(certificates)
            .filter_map(move |(name, incident)| {
                let severity = *incident.told.get(&channel)?;
                Some(Notice {
                    certificate: name.cloned(),
                    severity,
                })
            })
    }

    pub fn mark_told(&mut self, channel: Channel, notices: &[Notice]) {
        for notice in notices {
            // It may have healed during the sending, and its recovery is then still to be told.
            let incident = match &notice.certificate {
                Some(name) => self.certificates.entry(name.clone()).or_default(),
                None => self.host.get_or_insert_default(),
            };
            incident.mark_told(channel, notice.severity);
        }
    }

    /// A channel that has left the config is told nothing more.
    pub fn keep_only(&mut self, is_wanted: impl Fn(Channel) -> bool) {
        for incident in self.host.iter_mut().chain(self.certificates.values_mut()) {
            incident.told.retain(|channel, _| is_wanted(*channel));
        }
    }
}

impl Incident {
    /// `None` once there is nothing left to remember.
    fn after(mut self, condition: Condition, now: Timestamp) -> Option<Self> {
        match condition {
            Condition::Good => self.noticed = None,
            Condition::Unsettled => {}
            // A clock that was set back must not put the alert off.
            Condition::Bad(_) => self.noticed = Some(self.noticed.unwrap_or(now).min(now)),
        }

        if self == Self::default() {
            None
        } else {
            Some(self)
        }
    }

    fn follow_dropped_name(&mut self, dropped_at: Option<Timestamp>) {
        let known_at = self.dropped.as_ref().map(|DroppedName(at, _)| *at);
        if known_at != dropped_at {
            self.dropped = dropped_at.map(|at| DroppedName(at, BTreeSet::new()));
        }
    }

    /// What `channel` is to hear of this certificate, and from when on.
    fn untold_of(
        &self,
        health: &Health,
        channel: Channel,
        watcher: Watcher,
        now: Timestamp,
    ) -> Option<(Severity, Timestamp)> {
        let due = |noticed| patience::for_certificate(health, noticed, watcher);
        if let Some(untold) = self.untold(channel, Condition::of(health, now), due) {
            return Some(untold);
        }

        let DroppedName(_, heard_by) = self.dropped.as_ref()?;
        if health.state == HealthState::Partial && !heard_by.contains(&channel) {
            return Some((Severity::Warning, now));
        }
        None
    }

    /// What `channel` is to hear, and from when on. `due` gives that for a new incident.
    fn untold(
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

    fn mark_told(&mut self, channel: Channel, severity: Severity) {
        // A warning with no open incident was about the dropped name.
        if severity == Severity::Warning
            && self.noticed.is_none()
            && let Some(DroppedName(_, heard_by)) = &mut self.dropped
        {
            heard_by.insert(channel);
        } else if severity == Severity::Ok {
            self.told.remove(&channel);
        } else {
            self.told.insert(channel, severity);
        }
    }
}

impl News {
    fn add(&mut self, notice: Notice, due: Timestamp, now: Timestamp) {
        if due <= now {
            self.notices.push(notice);
        } else if self.next_due.is_none_or(|next_due| due < next_due) {
            self.next_due = Some(due);
        }
    }
}

impl Condition {
    fn of(health: &Health, now: Timestamp) -> Self {
        let is_renewal_due = health.renew_at.is_some_and(|at| at <= now);
        match health.state {
            // While a renewal is still due, nothing has shown that it works again.
            HealthState::Ok | HealthState::Partial | HealthState::Waiting if is_renewal_due => {
                Self::Unsettled
            }
            HealthState::Ok | HealthState::Partial | HealthState::Waiting => Self::Good,
            HealthState::Paused | HealthState::Renewing | HealthState::Retired => Self::Unsettled,
            HealthState::Pending if health.error.is_none() => Self::Unsettled,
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
