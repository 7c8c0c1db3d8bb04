//! What must follow once the faults have ended: every server gets a good certificate and keeps
//! one, no certificate is held up by another, and then nothing more is done.

use std::time::Duration;

use tokio::time::sleep;

use super::host::Host;
use super::judge::health_of;
use super::operator::{Command, Section};
use super::programs::Port80;
use super::world::{SITES, Site, Stuck};
use super::{HOUR, WINDOW_STEP};
use crate::engine::Handle;
use crate::health::{HealthState, Report};
use crate::model::Timestamp;

/// A renewal may fall due while the engine is watched for idleness, so it gets several tries.
const IDLE_TRIES: usize = 4;

impl Host {
    /// The windows stay, and a host with a timer still has no daemon.
    pub fn recover(&mut self) {
        let now = self.world.now();
        self.world.facts().database.full_until = now;
        self.world.facts().ca.end_outages();
        self.operator.put_things_right();
        self.run_command(Command::resume_all());

        // Another type of key waits until somebody has announced it.
        let with_tlsa = self
            .operator
            .sections()
            .filter(|section| section.has_tlsa());
        for command in with_tlsa.map(Command::tlsa).collect::<Vec<_>>() {
            self.run_command(command);
        }

        match self.timer {
            Some(period) => self.recover_by_timer(period),
            None => self.with_daemon(async |host, handle| {
                host.pass_time_until(handle, |host, report| host.complaint(report, &SITES))
                    .await;
            }),
        }
    }

    /// The timer must then keep every server good, even if it never fires inside a window.
    fn recover_by_timer(&mut self, period: Duration) {
        let limit = self.recovery_limit();
        loop {
            self.operator.buy_what_is_due();
            let report = self.fire_timer(period).unwrap();
            let complaint = self.served_complaint(&SITES);
            let Some(complaint) = complaint.or_else(|| self.ends_within(2 * period)) else {
                break;
            };
            assert!(self.world.now() < limit, "{complaint}: {report:#?}");
        }

        let lifetime = self.world.facts().lifetime;
        let until = self.world.now() + lifetime + period;
        while self.world.now() < until {
            self.operator.buy_what_is_due();
            let report = self.fire_timer(period).unwrap();
            if let Some(complaint) = self.served_complaint(&SITES) {
                panic!("with a timer, {complaint}: {report:#?}");
            }
        }
    }

    /// With no other fault, something hangs for one certificate. The others must go on as if
    /// nothing did.
    pub fn run_with_one_certificate_stuck(&mut self) {
        // A rollback is `failing` near its end, whatever else goes on.
        self.run_command(Command::force_all());

        let what = self.world.pick(&Stuck::ALL);
        let victim = self.world.pick(&SITES);
        self.operator.prepare_for(what, victim);
        self.world.facts().stuck = Some((what, victim));

        self.with_daemon(async |host, handle| {
            host.assert_others_go_on(handle, what, victim).await;

            let report = handle.report();
            assert!(
                host.complaint(&report, &[victim]).is_some(),
                "{victim} is ok, but {what:?} hangs for it"
            );
        });
        self.world.facts().stuck = None;
    }

    /// Watches the other certificates for longer than one of them lives.
    async fn assert_others_go_on(&mut self, handle: &Handle, what: Stuck, victim: Site) {
        let mut others = SITES.to_vec();
        others.retain(|site| *site != victim);
        self.pass_time_until(handle, |host, report| host.complaint(report, &others))
            .await;

        let lifetime = self.world.facts().lifetime;
        let until = self.world.now() + lifetime + lifetime / 8;
        while self.world.now() < until {
            self.jump();
            self.operator.buy_what_is_due();

            // Deadlines go by the monotonic clock, so no days are skipped while one of the others
            // waits.
            let limit = self.world.now() + HOUR / 4;
            loop {
                let report = self.work(handle).await;
                let Some(complaint) = self.complaint(&report, &others) else {
                    break;
                };
                assert!(
                    self.world.now() < limit,
                    "{complaint}, while {what:?} hangs for {victim}: {report:#?}"
                );
            }
        }
    }

    /// With no fault left, all comes right and then stays at rest.
    pub fn run_until_idle(&mut self) {
        self.with_daemon(async |host, handle| {
            let complaint = |host: &Self, report: &Report| {
                let leftover = || host.leftover(report);
                host.complaint(report, &SITES).or_else(leftover)
            };
            host.pass_time_until(handle, complaint).await;
            host.assert_idle(handle).await;
        });
    }

    async fn pass_time_until(
        &mut self,
        handle: &Handle,
        complaint: impl Fn(&Self, &Report) -> Option<String>,
    ) {
        let limit = self.recovery_limit();
        loop {
            self.operator.buy_what_is_due();
            self.assert_status_is_true(handle).await;
            let report = self.work(handle).await;
            let Some(complaint) = complaint(self, &report) else {
                return;
            };

            assert!(
                self.world.now() < limit,
                "it has not recovered: {complaint}: {report:#?}"
            );
            if self.world.facts().stuck.is_some() {
                // The others may wait for what is stuck to reach its deadline, which no jump brings
                // nearer.
                sleep(HOUR / 6).await;
            }
            let mut states = report.certificates.iter().map(|health| health.state);
            if states.any(|state| state == HealthState::Renewing) {
                self.jump_within(WINDOW_STEP);
            } else {
                self.jump();
            }
        }
    }

    /// The longest back-off and the longest `Retry-After` end well before this. So does the
    /// renewal that a server gets which cannot be seen.
    fn recovery_limit(&self) -> Timestamp {
        let facts = self.world.facts();
        facts.now() + 72 * HOUR + 2 * facts.lifetime
    }

    /// Why one of these sites is not both `ok` and well served.
    fn complaint(&self, report: &Report, sites: &[Site]) -> Option<String> {
        for section in self.operator.sections() {
            let health = health_of(report, section);
            if sites.contains(&section.site) && health.state != HealthState::Ok {
                return Some(format!("{} is {}", health.name, health.state));
            }
        }
        self.served_complaint(sites)
    }

    fn served_complaint(&self, sites: &[Site]) -> Option<String> {
        let sections = self.operator.sections();
        sections
            .filter(|section| sites.contains(&section.site))
            .find_map(|section| self.judge.complaint(section))
    }

    /// Until a timer has missed a window, nothing tells certkeeper how seldom it fires.
    fn ends_within(&self, span: Duration) -> Option<String> {
        let limit = self.world.now() + span;
        let ends_soon = |section: &&Section| {
            let end = self.judge.first_end(section);
            end.is_some_and(|end| end < limit)
        };
        let section = self.operator.sections().find(ends_soon)?;
        Some(format!("{} is served near its end", section.name))
    }

    /// What an order has left behind, or else what is wrong with the host as a whole.
    fn leftover(&self, report: &Report) -> Option<String> {
        if let Some(value) = self.world.facts().internet.published.first() {
            return Some(format!("the response {value} is still published"));
        }

        let state = self.programs.state();
        if state.is_firewall_open || state.port_80 == Port80::Lent {
            return Some("a `before` command has not been undone".into());
        }
        (!report.healthy).then(|| "the host is not healthy".into())
    }

    /// Looking at everything again changes nothing.
    async fn assert_idle(&self, handle: &Handle) {
        let work_done = || {
            let store_writes = self.world.facts().database.writes;
            (store_writes, self.programs.state().reloads)
        };

        for _ in 0..IDLE_TRIES {
            let before = work_done();
            handle.reload();
            sleep(Duration::from_secs(30)).await;
            if work_done() == before {
                return;
            }
        }
        panic!("an idle pass writes to the store, or reloads");
    }
}
