//! What people do to a running host: edits, commands, and tampering with outputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::world::World;
use crate::command::{Asked, Outcome, Progress, Renew, Request};
use crate::engine::Handle;
use crate::model::CertificateName;
use crate::pki::Key;
use crate::plan::command::rollback::Destination;

pub(super) const NAMES: [&str; 3] = ["a", "b", "c"];

pub(super) struct Operator {
    world: World,
    folder: PathBuf,
    declared: [Declared; NAMES.len()],
    has_window: bool,
}

#[derive(Clone, Copy, Default)]
struct Declared {
    is_retired: bool,
    has_second_name: bool,
}

/// While it lives, an issued certificate may be left unused.
struct Excuse(World, &'static str);

impl Operator {
    pub fn new(world: World, folder: &Path) -> Self {
        let operator = Self {
            world,
            folder: folder.to_owned(),
            declared: Default::default(),
            has_window: false,
        };
        fs::create_dir(state_in(folder)).unwrap();
        operator.save();
        operator
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.join("config.toml")
    }

    pub fn declare_all(&mut self) {
        self.has_window = false;
        for (name, declared) in NAMES.into_iter().zip(&mut self.declared) {
            if std::mem::take(&mut declared.is_retired) {
                self.world.facts().ca.excuse(name);
            }
        }
        self.save();
    }

    /// Its commands run beside each other, and beside all else.
    pub fn act(&mut self, handle: &Handle, commands: &mut JoinSet<()>) {
        while let Some(ended) = commands.try_join_next() {
            ended.unwrap();
        }
        let world = self.world.clone();
        let index = world.facts().rng.usize(..NAMES.len());
        let (name, declared) = (NAMES[index], &mut self.declared[index]);
        let retires = !declared.is_retired && world.strikes("retirement", 80);
        if retires || world.strikes("edit", if declared.is_retired { 3 } else { 30 }) {
            declared.has_second_name ^= !declared.is_retired && !retires;
            declared.is_retired = retires;
            world.facts().ca.excuse(name);
            self.save();
        }
        if world.strikes("window", 25) {
            self.has_window ^= true;
            self.save();
            handle.reload();
        }
        if world.strikes("announced key", 6) {
            let pem =
                fs::read(state_in(&self.folder).join("certs/c/next-key.pem")).unwrap_or_default();
            world
                .facts()
                .services
                .announced
                .extend(Key::from_pem_v2(&pem).map(|key| key.tlsa_digest()));
        }
        // An edit that could not be read the first time is found by the next reading.
        let is_applied = |(name, declared): (&str, &Declared)| {
            let names = handle
                .config()
                .certificates
                .get(name)
                .map(|it| it.request.names.len());
            names == (!declared.is_retired).then_some(1 + usize::from(declared.has_second_name))
        };
        if !NAMES.into_iter().zip(&self.declared).all(is_applied) {
            handle.reload();
        }
        if world.strikes("deleted output", 20) {
            let _ = fs::remove_file(output(&self.folder, name));
        }

        let names = vec![name.parse::<CertificateName>().unwrap()];
        let requests = [
            ("renew", Request::Renew(Renew::default())),
            (
                "forced renewal",
                Request::Renew(Renew {
                    names: names.clone(),
                    force: true,
                    ..Renew::default()
                }),
            ),
            (
                "deploy",
                Request::Deploy {
                    names: names.clone(),
                },
            ),
            (
                "rollback",
                Request::RollbackV2 {
                    to: Destination::Previous,
                    name: names[0].clone(),
                },
            ),
        ];
        for (_, request) in requests
            .into_iter()
            .filter(|(what, _)| world.strikes(what, 30))
        {
            commands.spawn(run(world.clone(), handle.clone(), name, request));
        }
    }

    fn save(&self) {
        let mut text = format!(
            "preflight = false\nstate_dir = {:?}\n{SHARED}",
            state_in(&self.folder)
        );
        text.extend(self.has_window.then_some("window = '02:00-04:00'\n"));
        for (name, declared) in NAMES
            .into_iter()
            .zip(self.declared)
            .filter(|(_, declared)| !declared.is_retired)
        {
            text += &section(&self.folder, name, declared.has_second_name);
        }
        fs::write(self.config_file(), text).unwrap();
    }
}

impl Drop for Excuse {
    fn drop(&mut self) {
        let ca = &mut self.0.facts().ca;
        ca.excuse(self.1);
        ca.excused
            .iter()
            .position(|name| *name == self.1)
            .map(|index| ca.excused.remove(index));
    }
}

/// The sections that the certificates share.
pub(super) const SHARED: &str = "\
    [issuer.ca]\ndirectory = 'https://ca.test/dir'\naccept_terms = true\nconcurrency = 2\n\
    [dns.zone]\nprovider = 'command'\ncommand = ['dns']\n\
    [service.web]\ncommand = ['reload']\n";

fn section(folder: &Path, name: &str, has_second_name: bool) -> String {
    let second = if has_second_name {
        format!(", '{name}.example.net'")
    } else {
        String::new()
    };
    let more = match name {
        "b" if has_second_name => "optional = 'b.example.net'",
        "c" => "tlsa = '_25._tcp.c.example.org'",
        _ => "",
    };
    format!(
        "[certificate.{name}]\n{more}\nnames = ['{name}.example.org'{second}]\ndns = 'zone'\nplaceholder = true\n\
         services = 'web'\nverify = '127.0.0.1:443'\ndeploy_hook = 'hook'\n\
         before_order = 'open-firewall'\nafter_order = 'close-firewall'\n\
         [[certificate.{name}.output]]\npath = {:?}\nformat = 'cert'\n",
        output(folder, name)
    )
}

pub(super) fn output(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.pem"))
}

pub(super) async fn ask(handle: &Handle, request: Request) -> Option<Outcome> {
    let asked = Asked {
        request,
        at: handle.shared().cx.now(),
        again: false,
    };
    handle
        .ask(asked, watch::Sender::new(Progress::default()))
        .await
}

/// Every command ends, and one that reports success has done its work.
async fn run(world: World, handle: Handle, name: &'static str, request: Request) {
    let is_forced = matches!(&request, Request::Renew(renew) if renew.force);
    if is_forced {
        world.facts().ca.force(name);
    }
    let excuse = matches!(request, Request::RollbackV2 { .. }).then(|| Excuse(world.clone(), name));
    world
        .facts()
        .ca
        .excused
        .extend(excuse.as_ref().map(|_| name));
    let counter = || {
        handle
            .shared()
            .cx
            .store
            .record(&name.parse().unwrap())
            .counter
    };
    let before = counter();
    let outcome = timeout(Duration::from_secs(6 * 3600), ask(&handle, request))
        .await
        .expect("a command never ends");
    let is_declared = handle.config().certificates.contains_key(name);
    if outcome.is_some_and(|outcome| outcome.problems_v2.is_empty())
        && is_declared
        && excuse.is_none()
    {
        let is_met = counter() > before || world.facts().tally.contains_key("rollback");
        assert!(
            !is_forced || is_met,
            "`renew --force {name}` has succeeded with no new revision"
        );
    }
}

pub(super) fn state_in(folder: &Path) -> PathBuf {
    folder.join("state")
}
