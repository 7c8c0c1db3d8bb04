//! Sending one channel what it has not been told yet.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::allowance::Allowance;
use super::channel::Channel;
use super::format;
use super::incident_file::IncidentFile;
use super::incidents::{News, OnRetirement};
use super::message::{Message, Notice};
use super::patience::Watcher;
use super::webhook::SendError;
use crate::config::{Alert, AlertFormat};
use crate::engine::Handle;
use crate::health::Report;
use crate::model::{Timestamp, text};
use crate::monitor::scale::{poll_interval, share_of_lifetime};
use crate::monitor::warning::Warning;
use crate::os;

const SECOND: Duration = Duration::from_secs(1);
/// A one-shot tries this often; what is left is sent by the next run.
const ONE_SHOT_TRIES: u32 = 3;
/// PagerDuty takes one event in a request, and 120 in a minute.
const PAGERDUTY_EVENTS: usize = 20;

pub struct Sender<'a> {
    channel: Channel,
    /// Its own, since a handle reports each change to one waiter only.
    handle: Handle,
    file: &'a Mutex<IncidentFile>,
    watcher: Watcher,
    /// Failures in a row.
    failures: u32,
    allowance: Allowance,
    /// Alertmanager forgets its alerts when it restarts, so they are repeated.
    reminded_at: Option<Instant>,
    warning: Warning,
}

/// What to do after one look at the report.
enum NextLook {
    /// Nothing is pending. Look again after this long, or when something changes.
    Idle(Duration),
    /// Do not send before this is over.
    Pause(Duration),
}

/// What a message is to say.
enum Content {
    News(Vec<Notice>),
    /// What the receiver was told before, and may have forgotten.
    Reminder(Vec<Notice>),
    /// Nothing, until this time at the earliest.
    Nothing {
        next_due: Option<Timestamp>,
    },
}

impl<'a> Sender<'a> {
    pub fn new(
        channel: Channel,
        handle: &Handle,
        file: &'a Mutex<IncidentFile>,
        watcher: Watcher,
    ) -> Self {
        Self {
            channel,
            handle: handle.clone(),
            file,
            watcher,
            failures: 0,
            allowance: Allowance::full(Instant::now()),
            reminded_at: None,
            warning: Warning::about(format!("alert {channel}")),
        }
    }

    pub async fn keep_watch(mut self) {
        loop {
            let alert = self.handle.config().alert.clone();
            let Some(alert) = alert.filter(|alert| self.channel.is_in(alert)) else {
                self.clear_failure();
                self.handle.changed().await;
                continue;
            };

            let _ = match self.send_next(&alert, alert.timeout).await {
                NextLook::Idle(pause) => timeout(pause, self.handle.changed()).await,
                NextLook::Pause(pause) => {
                    timeout(pause, until_edited(&self.handle, Some(&alert))).await
                }
            };
        }
    }

    /// Says whether all that was due went out within the alerts' `timeout`.
    pub async fn send_due(mut self, alert: &Alert) -> bool {
        let began = Instant::now();
        let time_left = || alert.timeout.saturating_sub(began.elapsed());
        loop {
            let NextLook::Pause(pause) = self.send_next(alert, time_left()).await else {
                return true;
            };
            if self.failures >= ONE_SHOT_TRIES || pause >= time_left() {
                return false;
            }
            sleep(pause).await;
        }
    }

    /// Sends at most one message, so that each is made from the facts of its own moment.
    async fn send_next(&mut self, alert: &Alert, timeout: Duration) -> NextLook {
        let (report, now, content) = self.observe(alert).await;
        let format = self.format(alert);

        let is_reminder = matches!(content, Content::Reminder(_));
        let notices = match content {
            Content::Nothing { next_due } => {
                self.clear_failure();
                let until_due = next_due.map_or(Duration::MAX, |at| at.since(now));
                return NextLook::Idle(until_due.min(poll_interval(&report)));
            }
            Content::Reminder(notices) => notices,
            Content::News(notices) => match self.room(&report) {
                Ok(room) => next_message(notices, room, format),
                Err(pause) => return NextLook::Pause(pause),
            },
        };

        let mut message = Message::about(&notices, &report, now);
        if format::keeps_incidents(format) {
            message = message.with_parts(&notices, &report, now);
        }
        let longest_retry = share_of_lifetime(&report, 30, SECOND..=900 * SECOND);
        // A large host's report is large, and the sending may be slow.
        drop(report);

        if let Err(error) = self.channel.send(alert, &message, timeout).await {
            return NextLook::Pause(self.back_off(error, longest_retry));
        }
        if is_reminder {
            self.reminded_at = Some(Instant::now());
        } else {
            self.sent(&notices, &message).await;
        }
        NextLook::Pause(Duration::ZERO)
    }

    /// Brings the incidents up to date with the report of this moment.
    async fn observe(&mut self, alert: &Alert) -> (Report, Timestamp, Content) {
        let mut file = self.file.lock().await;
        let incidents = file.incidents(&self.handle).await;
        let report = self.handle.report();
        let now = os::now();
        self.watcher.follow_clock(now);

        let on_retirement = if format::keeps_incidents(alert.format) {
            OnRetirement::Resolve
        } else {
            OnRetirement::Forget
        };
        incidents.keep_only(|channel| channel.is_in(alert));
        incidents.observe(&report, on_retirement, now);

        let News { notices, next_due } =
            incidents.news(self.channel, &report, self.watcher, on_retirement, now);
        let mut content = Content::Nothing { next_due };
        if !notices.is_empty() {
            content = Content::News(notices);
        } else if self.is_reminder_due(alert, &report) {
            let told: Vec<_> = incidents.told_to(self.channel).collect();
            if !told.is_empty() {
                content = Content::Reminder(told);
            }
        }

        file.save(&self.handle).await;
        (report, now, content)
    }

    fn format(&self, alert: &Alert) -> AlertFormat {
        match self.channel {
            Channel::Webhook => alert.format,
            Channel::Command => AlertFormat::Json,
        }
    }

    fn is_reminder_due(&self, alert: &Alert, report: &Report) -> bool {
        if self.format(alert) != AlertFormat::Alertmanager {
            return false;
        }
        let Some(reminded_at) = self.reminded_at else {
            return true;
        };

        let interval = share_of_lifetime(report, 10, 2 * SECOND..=120 * SECOND);
        self.watcher != Watcher::OneShot && reminded_at.elapsed() >= interval
    }

    /// How many messages may go out now, or else how long until one may.
    fn room(&mut self, report: &Report) -> Result<usize, Duration> {
        let spacing = share_of_lifetime(report, 10, SECOND..=60 * SECOND);
        match self.allowance.room(spacing, Instant::now()) {
            // A one-shot has no time to wait. With no room, it sends one message of each kind.
            Err(_) if self.watcher == Watcher::OneShot => Ok(0),
            room => room,
        }
    }

    async fn sent(&mut self, notices: &[Notice], message: &Message) {
        self.allowance.spend(notices.len());

        let mut file = self.file.lock().await;
        file.incidents(&self.handle)
            .await
            .mark_told(self.channel, notices);
        file.save(&self.handle).await;

        let headline = text::one_line(&message.headline, 300);
        tracing::info!("sent an alert to the {}: {headline}", self.channel);
        self.clear_failure();
    }

    /// Reports the failure, and gives the pause before the next try.
    fn back_off(&mut self, error: SendError, longest: Duration) -> Duration {
        let problem = error
            .problem
            .context("an alert could not be sent, and is tried again");
        if self.failures == 0 {
            self.warning.set(&self.handle, Some(problem));
        } else {
            // A command's output may differ each time, and is still the same failure.
            self.warning.reword(&self.handle, problem);
        }

        let pause = SECOND.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        pause.min(longest).max(error.retry_after)
    }

    fn clear_failure(&mut self) {
        self.failures = 0;
        self.warning.set(&self.handle, None);
    }
}

/// The first notice, which is the most urgent. If there is no room for a message each, all that are
/// like it come along.
pub fn next_message(mut notices: Vec<Notice>, room: usize, format: AlertFormat) -> Vec<Notice> {
    if notices.len() <= room {
        notices.truncate(1);
        return notices;
    }

    let kind = |notice: &Notice| (notice.certificate.is_some(), notice.severity);
    let first = notices.first().map(kind);
    notices.retain(|notice| Some(kind(notice)) == first);
    if format == AlertFormat::PagerDuty {
        notices.truncate(PAGERDUTY_EVENTS);
    }
    notices
}

/// Returns when `[alert]` is no longer this.
pub async fn until_edited(handle: &Handle, alert: Option<&Alert>) {
    while handle.config().alert.as_ref() == alert {
        handle.changed().await;
    }
}
