//! The process under test, with a scheduler that takes any ready step, in any order, and is killed at will.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use certkeeper::config;
use certkeeper::model::{CertificateName, Timestamp};
use certkeeper::plan::issuance::{self, Step};
use certkeeper::plan::{Declaration, Next, Standing, Urges, delivery, renewal};
use certkeeper::state::StateDir;
use certkeeper::steps::{self, Context, Control, Effects, Halt, Managed};
use certkeeper::store::{KeyValue, Store};
use tempfile::TempDir;

use crate::checks::Seen;
use crate::world::World;

pub struct Host {
    pub world: World,
    pub cx: Context,
    pub certificates: Vec<Declared>,
    database: Arc<dyn KeyValue>,
    /// An attempt that was planned, and is opened only later, as behind a slow store.
    stale_plan: Option<(Arc<Managed>, Step)>,
    folder: TempDir,
}

pub struct Declared {
    pub managed: Arc<Managed>,
    pub seen: Seen,
    has_second_name: bool,
}

#[derive(Debug)]
enum Work {
    Issuance(Step),
    Advice,
    Files,
    Reload(delivery::Debt),
    Verify,
}

impl Host {
    pub async fn new(world: World, certificates: usize, database: impl FnOnce(&Path) -> Arc<dyn KeyValue>) -> Self {
        // Syncs cost nothing in memory, and a crash here loses no page cache.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let database = database(folder.path());
        let cx = boot(&world, &database, folder.path()).await;
        let declare = |index| Declared {
            managed: declare(&format!("c{index}"), false, true),
            seen: Seen::default(),
            has_second_name: false,
        };
        Self { world, cx, certificates: (0..certificates).map(declare).collect(), database, stale_plan: None, folder }
    }

    pub fn state(&self) -> &Path {
        self.folder.path()
    }

    pub async fn run_for(&mut self, span: Duration) {
        let end = self.world.now() + span;
        while self.world.now() < end {
            self.advance(end).await;
        }
    }

    pub async fn run_to_revision(&mut self, revision: u64) {
        while self.cx.store.record(&self.certificates[0].managed.name).counter.0 < revision {
            self.advance(Timestamp::MAX).await;
        }
        self.cx.store.flush().await.unwrap();
    }

    /// Once faults have stopped: puts every certificate back, and takes steps until none is ready.
    pub async fn settle(&mut self) {
        for declared in &mut self.certificates {
            declared.managed = declare(declared.managed.name.as_str(), declared.has_second_name, true);
        }
        for _ in 0..100 {
            self.advance(self.world.now()).await;
        }
    }

    /// Takes one step, or lets the time pass until there is one.
    async fn advance(&mut self, limit: Timestamp) {
        let (mut ready, mut wake) = (Vec::new(), limit);
        for Declared { managed, .. } in &self.certificates {
            for next in self.plan(managed) {
                match next {
                    Next::Do(work) => ready.push((managed.clone(), work)),
                    Next::At(at) => wake = wake.min(at),
                    Next::Nothing => {}
                }
            }
        }
        if ready.is_empty() {
            assert!(wake > self.world.now() || wake == limit, "the planner waits for a time that has passed");
            // Only an edit brings a retired certificate back, and edits come between steps.
            let is_any_retired = self.certificates.iter().any(|it| it.managed.standing.is_retired());
            let mut facts = self.world.facts();
            facts.now = if is_any_retired { wake.min(facts.now + facts.lifetime / 4) } else { wake };
        } else {
            let (managed, work) = ready.swap_remove(self.world.facts().rng.usize(..ready.len()));
            let result = self.world.until_crash(self.take(&managed, &work)).await;
            self.ended(result).await;
            if let Work::Issuance(step @ Step::Open { .. }) = work {
                self.stale_plan.get_or_insert((managed, step));
            }
        }
        self.disturb().await;
        self.check();
    }

    fn plan(&self, managed: &Managed) -> Vec<Next<Work>> {
        self.cx.plan(managed, Urges::default(), |facts| {
            let deliveries = delivery::next(facts);
            let mut all = vec![
                issuance::next(facts).map(Work::Issuance),
                renewal::advice_due(facts).map(|()| Work::Advice),
                deliveries.files.map(|_| Work::Files),
                deliveries.verify.map(|_| Work::Verify),
            ];
            all.extend(
                deliveries.reloads.into_iter().map(|(debt, wait)| wait.map_or(Next::Do(Work::Reload(debt)), Next::At)),
            );
            all
        })
    }

    async fn take(&self, managed: &Managed, work: &Work) -> Result<(), Halt> {
        let (cx, control) = (&self.cx, &Control::new(Urges::default()));
        match work {
            Work::Issuance(Step::Open { .. } | Step::Continue { .. }) => {
                steps::issuance::issue(cx, managed, control).await
            }
            Work::Issuance(_) => steps::issuance::tidy(cx, managed, control).await.map(drop),
            Work::Advice => steps::advice::ask(cx, managed, control).await,
            Work::Files => steps::install::files(cx, managed, control).await,
            Work::Verify => steps::verify::verify(cx, managed, control).await,
            Work::Reload(debt) => {
                let service = managed.certificate.as_ref().map(|certificate| certificate.services[0].clone());
                let unstored = steps::services::reload(cx, service, vec![(managed.name.clone(), debt.clone())]).await;
                unstored.into_iter().next().map_or(Ok(()), |(_, error)| Err(error.into()))
            }
        }
    }

    async fn ended(&mut self, result: Option<Result<(), Halt>>) {
        match result {
            Some(Ok(())) => {}
            // The engine backs off in memory.
            Some(Err(_)) => self.world.sleep(Duration::from_secs(2)).await,
            None => self.restart().await,
        }
    }

    async fn restart(&mut self) {
        loop {
            self.world.facts().database.crash();
            // A refusal that arrived just before the crash was never stored.
            self.world.facts().ca.lift_limits();
            self.world.sleep(Duration::from_secs(5)).await;
            self.cx = boot(&self.world, &self.database, self.folder.path()).await;
            let inspect = async {
                for Declared { managed, .. } in &self.certificates {
                    while steps::audit::reconcile_one(&self.cx, managed).await.is_err() {}
                }
            };
            if self.world.until_crash(inspect).await.is_some() {
                return;
            }
        }
    }

    /// What operators, hosts and disks do between steps.
    async fn disturb(&mut self) {
        let world = self.world.clone();
        let index = world.facts().rng.usize(..self.certificates.len());
        let declared = &mut self.certificates[index];
        let is_retired = declared.managed.standing.is_retired();
        let retires = !is_retired && world.strikes("retirement", 1500);
        if retires || world.strikes("edit", if is_retired { 10 } else { 400 }) {
            declared.has_second_name ^= !is_retired && !retires;
            declared.managed = declare(declared.managed.name.as_str(), declared.has_second_name, !retires);
            world.facts().ca.unclaimed.remove(declared.managed.name.as_str());
        }
        if world.strikes("suspend", 3000) {
            let lifetime = world.facts().lifetime;
            world.sleep(lifetime * 2).await;
            // What was issued before has expired.
            world.facts().ca.unclaimed.clear();
        }
        if world.strikes("lost store", 600) {
            world.facts().database = Arc::default();
            self.restart().await;
        }
        if let Some((managed, step)) = self.stale_plan.take_if(|_| world.strikes("stale plan", 20)) {
            let is_current = self.certificates.iter().any(|declared| Arc::ptr_eq(&declared.managed, &managed));
            let has_moved_on =
                matches!(step, Step::Open { revision, .. } if revision <= self.cx.store.record(&managed.name).counter);
            if is_current && has_moved_on {
                let result = world.until_crash(steps::issuance::open(&self.cx, &managed, &step)).await;
                self.ended(result).await;
            }
        }
    }
}

async fn boot(world: &World, database: &Arc<dyn KeyValue>, state: &Path) -> Context {
    let (clock, world) = (world.clone(), Arc::new(world.clone()));
    let store = Store::load(database.clone(), Arc::new(move || clock.now())).await.unwrap();
    Context::new(store, StateDir::new(state), world.clone(), world.clone(), world)
}

fn declare(name: &str, has_second_name: bool, is_declared: bool) -> Arc<Managed> {
    let second = if has_second_name { format!(", '{name}.example.net'") } else { String::new() };
    let text = format!(
        "[issuer.ca]\ndirectory = 'https://ca.test/dir'\naccept_terms = true\n\
         [dns.zone]\nprovider = 'command'\ncommand = ['dns']\n[service.web]\ncommand = ['reload']\n\
         [certificate.{name}]\nnames = ['{name}.example.org'{second}]\ndns = 'zone'\nservices = 'web'\nverify = '127.0.0.1:443'\n"
    );
    let (config, name) =
        (config::parse(&text, Path::new("/etc/certkeeper")).unwrap(), name.parse::<CertificateName>().unwrap());
    let certificate = Some(config.certificates[&name].clone()).filter(|_| is_declared);
    let standing =
        certificate.as_ref().map_or(Standing::Retired, |it| Standing::Declared(Arc::new(Declaration::of(it, &config))));
    Arc::new(Managed { name, standing, certificate })
}
