//! Alerts. There is no queue: each channel is owed the difference between what it was last told and
//! what is true now, so nothing stale is ever sent, and an outage of the channel piles nothing up.

mod allowance;
mod channel;
mod format;
pub(super) mod heartbeat;
mod incidents;
mod message;
mod patience;
#[cfg(test)]
mod tests;
mod webhook;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::allowance::Allowance;
pub use self::channel::Channel;
use self::incidents::Incidents;
use self::message::{Message, Notice};
use self::patience::Watcher;
use super::{look_interval, share_of_life, warn};
use crate::command::Outcome;
use crate::config::{Alert, AlertFormat, Config};
use crate::engine::Handle;
use crate::health::Report;
use crate::model::{Problem, text};
use crate::os::sync::blocking;

const SECOND: Duration = Duration::from_secs(1);
/// A one-shot tries this often; what is left is sent by the next run.
const ONE_SHOT_TRIES: u32 = 3;
/// PagerDuty takes one event in a request, and 120 in a minute.
const PAGERDUTY_EVENTS: usize = 20;

/// Sends a test alert through each channel, once.
pub async fn send_test(alert: &Alert) -> Vec<(Channel, Result<(), Problem>)> {
    let message = &Message::test(crate::os::now());
    let send = |channel: Channel| async move {
        (
            channel,
            channel
                .send(alert, message, alert.timeout)
                .await
                .map_err(|refusal| Problem::new(refusal.error)),
        )
    };
    join_all(
        Channel::ALL
            .into_iter()
            .filter(|channel| channel.is_in(alert))
            .map(send),
    )
    .await
}

/// `alert test`, from the process that sends the real alerts: with its user, sandbox and secrets.
pub async fn test_from_daemon(handle: &Handle) -> Outcome {
    // The operator has probably just edited it.
    let path = handle.config().path.clone();
    match blocking(move || {
        crate::config::load(&path)
            .map_err(|rejected| rejected.to_string())
            .map_err(Problem::from)
    })
    .await
    {
        Ok(config) => test(&config, "the daemon").await,
        Err(error) => Outcome::problem(error),
    }
}

/// `sender` names this process for the operator.
pub async fn test(config: &Config, sender: &str) -> Outcome {
    let Some(alert) = &config.alert else {
        let path = config.path.display();
        return Outcome::problem(format!(
            "no alert is set up; add [alert] with a `command` or a `webhook` to {path}"
        ));
    };
    let mut outcome = Outcome::default();
    for (channel, result) in send_test(alert).await {
        match result {
            Ok(()) => outcome
                .lines
                .push(format!("sent a test alert to the {channel}, from {sender}")),
            Err(error) => outcome.problems.push(error.to_string()),
        }
    }
    if let Some(url) = &alert.heartbeat {
        match webhook::beat(alert, url).await {
            Ok(()) => outcome
                .lines
                .push(format!("sent a test heartbeat, from {sender}")),
            Err(error) => outcome.problems.push(error.to_string()),
        }
    }
    outcome
}

/// The daemon's part. A channel that hangs does not hold up the other.
pub(super) async fn keep_watch(handle: Handle) {
    let (incidents, watcher) = (
        Mutex::default(),
        Watcher::Daemon {
            started: crate::os::now(),
        },
    );
    join_all(
        Channel::ALL
            .map(|channel| Sender::new(channel, handle.clone(), &incidents, watcher).keep_watch()),
    )
    .await;
}

/// A one-shot's part, over within the alerts' `timeout`. Says whether all that was due went out.
pub(super) async fn send_due(handle: &Handle) -> bool {
    let Some(alert) = &handle.config().alert else {
        return true;
    };
    let incidents = Mutex::new(Incidents::default());
    // A run that stored nothing has not yet found out whether the disk has recovered.
    if incidents
        .lock()
        .await
        .load(handle)
        .await
        .concerns_the_host()
    {
        let _ = handle.shared().cx.store.probe().await;
    }
    let channels = Channel::ALL
        .into_iter()
        .filter(|channel| channel.is_in(alert));
    let senders =
        channels.map(|channel| Sender::new(channel, handle.clone(), &incidents, Watcher::OneShot));
    join_all(senders.map(|sender| sender.send_due(alert)))
        .await
        .into_iter()
        .all(|is_sent| is_sent)
}

struct Sender<'a> {
    channel: Channel,
    handle: Handle,
    incidents: &'a Mutex<Incidents>,
    watcher: Watcher,
    /// Failures in a row.
    failures: u32,
    allowance: Allowance,
    /// Alertmanager forgets its alerts when it restarts, so they are repeated.
    reminded: Option<Instant>,
    warning: Option<String>,
}

/// What to do after one look at the report.
enum Next {
    /// Nothing is owed; look again after this long, or when something changes.
    Idle(Duration),
    /// Do not send before this is over.
    Pause(Duration),
}

impl<'a> Sender<'a> {
    fn new(
        channel: Channel,
        handle: Handle,
        incidents: &'a Mutex<Incidents>,
        watcher: Watcher,
    ) -> Self {
        Self {
            channel,
            handle,
            incidents,
            watcher,
            failures: 0,
            allowance: Allowance::full(Instant::now()),
            reminded: None,
            warning: None,
        }
    }

    async fn keep_watch(mut self) {
        loop {
            let Some(alert) = self
                .handle
                .config()
                .alert
                .clone()
                .filter(|alert| self.channel.is_in(alert))
            else {
                self.clear_failure();
                self.handle.changed().await;
                continue;
            };
            match self.send_next(&alert, alert.timeout).await {
                Next::Idle(pause) => drop(tokio::time::timeout(pause, self.handle.changed()).await),
                Next::Pause(pause) => {
                    let is_edited = async {
                        while self.handle.config().alert.as_ref() == Some(&alert) {
                            self.handle.changed().await;
                        }
                    };
                    let _ = tokio::time::timeout(pause, is_edited).await;
                }
            }
        }
    }

    async fn send_due(mut self, alert: &Alert) -> bool {
        let began = Instant::now();
        let left = || alert.timeout.saturating_sub(began.elapsed());
        loop {
            match self.send_next(alert, left()).await {
                Next::Idle(_) => return true,
                Next::Pause(pause) if self.failures >= ONE_SHOT_TRIES || pause >= left() => {
                    return false;
                }
                Next::Pause(pause) => tokio::time::sleep(pause).await,
            }
        }
    }

    /// Sends at most one message, so that each is made from the facts of its own moment.
    async fn send_next(&mut self, alert: &Alert, timeout: Duration) -> Next {
        let mut incidents = self.incidents.lock().await;
        incidents.load(&self.handle).await;
        let (report, now) = (self.handle.report(), crate::os::now());
        self.watcher.follow_clock(now);
        incidents.keep_only(|channel| channel.is_in(alert));
        incidents.resolves_retired = format::keeps_incidents(alert.format);
        incidents.observe(&report, now);
        let (mut notices, next_due) = incidents.owed(self.channel, &report, self.watcher, now);
        let format = if self.channel == Channel::Webhook {
            alert.format
        } else {
            AlertFormat::Json
        };
        let is_reminder = notices.is_empty()
            && format == AlertFormat::Alertmanager
            && self.is_reminder_due(&report);
        if is_reminder {
            notices.extend(incidents.config_status(self.channel));
        }
        incidents.save(&self.handle).await;
        drop(incidents);

        let spacing = share_of_life(&report, 10, SECOND, 60 * SECOND);
        let longest_retry = share_of_life(&report, 30, SECOND, 900 * SECOND);
        if notices.is_empty() {
            self.clear_failure();
            return Next::Idle(
                next_due
                    .map_or(Duration::MAX, |at| at.since(now))
                    .min(look_interval(&report)),
            );
        }
        let room = match self.allowance.room(spacing, Instant::now()) {
            _ if is_reminder => 0,
            Ok(room) => room,
            // It has at most one message of each kind left to send, and no time to wait.
            Err(_) if self.watcher == Watcher::OneShot => 0,
            Err(pause) => return Next::Pause(pause),
        };
        if !is_reminder {
            keep_most_urgent(&mut notices, room);
        }
        if format == AlertFormat::PagerDuty {
            notices.truncate(PAGERDUTY_EVENTS);
        }
        let mut message = Message::about(&notices, &report, now);
        if format::keeps_incidents(format) {
            message = message.with_parts(&notices, &report, now);
        }
        drop(report);

        match self.channel.send(alert, &message, timeout).await {
            Ok(()) if is_reminder => {
                self.reminded = Some(Instant::now());
                Next::Pause(Duration::ZERO)
            }
            Ok(()) => {
                self.allowance.spend(notices.len());
                let mut incidents = self.incidents.lock().await;
                incidents.told(self.channel, &notices);
                incidents.save(&self.handle).await;
                tracing::info!(
                    "sent an alert to the {}: {}",
                    self.channel,
                    text::one_line(&message.headline, 300)
                );
                self.clear_failure();
                Next::Pause(Duration::ZERO)
            }
            Err(refusal) => {
                let warning = format!(
                    "an alert could not be sent, and is tried again: {}",
                    refusal.error
                );
                // Its output may differ each time, and is still the same failure.
                if self.failures == 0 {
                    warn(
                        &self.handle,
                        &self.subject(),
                        &mut self.warning,
                        Some(warning),
                    );
                } else {
                    self.handle
                        .shared()
                        .set_warning(&self.subject(), Some(warning));
                }
                let pause = SECOND
                    .saturating_mul(2u32.saturating_pow(self.failures))
                    .min(longest_retry);
                self.failures = self.failures.saturating_add(1);
                Next::Pause(pause.max(refusal.retry_after))
            }
        }
    }

    fn is_reminder_due(&self, report: &Report) -> bool {
        let interval = share_of_life(report, 10, 2 * SECOND, 120 * SECOND);
        self.reminded
            .is_none_or(|at| self.watcher != Watcher::OneShot && at.elapsed() >= interval)
    }

    fn clear_failure(&mut self) {
        self.failures = 0;
        warn(&self.handle, &self.subject(), &mut self.warning, None);
    }

    fn subject(&self) -> String {
        format!("alert {}", self.channel)
    }
}

/// The most urgent notice. If there is no room for a message each, all that are like it come along.
fn keep_most_urgent(notices: &mut Vec<Notice>, room: usize) {
    let kind = |notice: &Notice| (notice.certificate.is_some(), notice.severity);
    let first = notices.first().map(kind);
    if notices.len() > room {
        notices.retain(|notice| Some(kind(notice)) == first);
    } else {
        notices.truncate(1);
    }
}
