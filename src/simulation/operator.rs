//! What people do to a running host: edits, commands, and tampering with outputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::HOUR;
use super::world::World;
use crate::command::{CommandOutcome, Progress, Renew, Request, Submission};
use crate::config::Config;
use crate::engine::Handle;
use crate::model::CertificateName;
use crate::pki::Key;
use crate::plan::command::rollback::Destination;

/// The certificates in the config.
pub(super) const NAMES: [&str; 3] = ["a", "b", "c"];
/// The certificate whose second name is optional.
const WITH_OPTIONAL_NAME: &str = "b";
/// The certificate whose keys must be announced in the DNS before they are used.
pub(super) const WITH_TLSA: &str = "c";

/// Every command ends within this, whatever goes wrong.
pub(super) const COMMAND_LIMIT: Duration = HOUR.saturating_mul(6);

/// The sections of the config that the certificates share. It ends within the service's section.
pub(super) const SHARED: &str = "
    [issuer.ca]
    directory = 'https://ca.test/dir'
    accept_terms = true
    concurrency = 2

    [dns.zone]
    provider = 'command'
    command = ['dns']

    [service.web]
    command = ['reload']
";

pub(super) struct Operator {
    world: World,
    folder: PathBuf,
    sections: [Section; NAMES.len()],
    /// Whether the service is reloaded only at night.
    has_window: bool,
}

/// What the config says of one certificate.
struct Section {
    name: &'static str,
    is_retired: bool,
    has_second_name: bool,
}

impl Operator {
    pub fn new(world: World, folder: &Path) -> Self {
        let operator = Self {
            world,
            folder: folder.to_owned(),
            sections: NAMES.map(Section::new),
            has_window: false,
        };

        fs::create_dir(state_in(folder)).unwrap();
        operator.save_config();
        operator
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.join("config.toml")
    }

    /// Brings back the retired certificates, and takes the window away.
    pub fn declare_all(&mut self) {
        self.has_window = false;
        for section in &mut self.sections {
            if section.is_retired {
                section.is_retired = false;
                self.world.facts().ca.excuse(section.name);
            }
        }
        self.save_config();
    }

    /// One round of whatever chance decides. The commands run beside each other, and all else.
    pub fn act(&mut self, handle: &Handle, commands: &mut JoinSet<()>) {
        while let Some(ended) = commands.try_join_next() {
            ended.unwrap();
        }

        let index = self.world.facts().rng.usize(..NAMES.len());
        let name = NAMES[index];
        self.may_edit_section(index);

        if self.world.strikes("window", 25) {
            self.has_window = !self.has_window;
            self.save_config();
            handle.reload();
        }
        if self.world.strikes("announced key", 6) {
            self.announce_next_key();
        }

        // An edit that could not be read the first time is found by the next reading.
        if !self.are_edits_applied(&handle.config()) {
            handle.reload();
        }

        if self.world.strikes("deleted output", 20) {
            let _ = fs::remove_file(output_in(&self.folder, name));
        }
        for (event, request) in possible_commands(name) {
            if self.world.strikes(event, 30) {
                let world = self.world.clone();
                commands.spawn(run_command(world, handle.clone(), name, request));
            }
        }
    }

    /// Retires the certificate, brings it back, or changes its names.
    fn may_edit_section(&mut self, index: usize) {
        let section = &mut self.sections[index];
        if section.is_retired {
            if !self.world.strikes("edit", 3) {
                return;
            }
            section.is_retired = false;
        } else if self.world.strikes("retirement", 80) {
            section.is_retired = true;
        } else if self.world.strikes("edit", 30) {
            section.has_second_name = !section.has_second_name;
        } else {
            return;
        }

        self.world.facts().ca.excuse(section.name);
        self.save_config();
    }

    fn announce_next_key(&self) {
        let path = certificate_folder(&self.folder, WITH_TLSA).join("next-key.pem");
        let pem = fs::read(path).unwrap_or_default();
        if let Ok(key) = Key::from_pem(&pem) {
            let announced = &mut self.world.facts().services.announced;
            announced.insert(key.tlsa_digest());
        }
    }

    fn are_edits_applied(&self, config: &Config) -> bool {
        self.sections.iter().all(|section| section.is_in(config))
    }

    fn save_config(&self) {
        let state_dir = state_in(&self.folder);
        let mut text = format!("preflight = false\nstate_dir = {state_dir:?}\n{SHARED}");
        if self.has_window {
            text += "window = '02:00-04:00'\n";
        }
        for section in &self.sections {
            if !section.is_retired {
                text += &section.text(&self.folder);
            }
        }

        fs::write(self.config_file(), text).unwrap();
    }
}

impl Section {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            is_retired: false,
            has_second_name: false,
        }
    }

    /// Whether this config has the last edit of the section.
    fn is_in(&self, config: &Config) -> bool {
        let Some(certificate) = config.certificates.get(self.name) else {
            return self.is_retired;
        };
        let names = if self.has_second_name { 2 } else { 1 };
        !self.is_retired && certificate.request.names.len() == names
    }

    fn text(&self, folder: &Path) -> String {
        let name = self.name;
        let output = output_in(folder, name);

        let mut names = vec![format!("{name}.example.org")];
        if self.has_second_name {
            names.push(format!("{name}.example.net"));
        }
        let special_key = match name {
            WITH_OPTIONAL_NAME if self.has_second_name => {
                format!("optional = '{name}.example.net'")
            }
            WITH_TLSA => format!("tlsa = '_25._tcp.{name}.example.org'"),
            _ => String::new(),
        };

        format!(
            "
            [certificate.{name}]
            names = {names:?}
            {special_key}
            dns = 'zone'
            placeholder = true
            services = 'web'
            verify = '127.0.0.1:443'
            deploy_hook = 'hook'
            before_order = 'open-firewall'
            after_order = 'close-firewall'

            [[certificate.{name}.output]]
            path = {output:?}
            format = 'cert'
            "
        )
    }
}

/// Each with its name in the tally.
fn possible_commands(name: &str) -> [(&'static str, Request); 4] {
    let name: CertificateName = name.parse().unwrap();
    let deploy = Request::Deploy {
        names: vec![name.clone()],
    };
    let rollback = Request::Rollback {
        name: name.clone(),
        to: Destination::Previous,
    };

    [
        ("renew", Request::Renew(Renew::default())),
        ("forced renewal", forced_renewal(name)),
        ("deploy", deploy),
        ("rollback", rollback),
    ]
}

pub(super) fn forced_renewal(name: CertificateName) -> Request {
    Request::Renew(Renew {
        names: vec![name],
        force: true,
        ..Renew::default()
    })
}

/// Every command ends, and a forced renewal that reports success has done its work.
async fn run_command(world: World, handle: Handle, name: &'static str, request: Request) {
    let is_forced = matches!(&request, Request::Renew(renew) if renew.force);
    if is_forced {
        world.facts().ca.force(name);
    }
    let _rollback = match request {
        Request::Rollback { .. } => Some(RollbackUnderWay::begin(&world, name)),
        _ => None,
    };

    let store = &handle.shared().cx.store;
    let counter = || store.record(&name.parse().unwrap()).counter;
    let counter_before = counter();
    let outcome = timeout(COMMAND_LIMIT, ask(&handle, request))
        .await
        .expect("a command never ends");

    let has_succeeded = outcome.is_some_and(|outcome| outcome.problems.is_empty());
    let is_declared = handle.config().certificates.contains_key(name);
    if is_forced && has_succeeded && is_declared {
        assert!(
            counter() > counter_before || world.facts().tally.contains_key("rollback"),
            "`renew --force {name}` has succeeded with no new revision"
        );
    }
}

/// Sends a command to the engine. `None` if the engine stopped first.
pub(super) async fn ask(handle: &Handle, request: Request) -> Option<CommandOutcome> {
    let asked = Submission {
        request,
        started_at: handle.shared().cx.now(),
        is_resent: false,
    };
    let progress = watch::Sender::new(Progress::default());
    handle.ask(asked, progress).await
}

/// While this lives, a certificate that was issued may be left unused.
struct RollbackUnderWay {
    world: World,
    name: &'static str,
}

impl RollbackUnderWay {
    fn begin(world: &World, name: &'static str) -> Self {
        world.facts().ca.excused.push(name);
        Self {
            world: world.clone(),
            name,
        }
    }
}

impl Drop for RollbackUnderWay {
    fn drop(&mut self) {
        let ca = &mut self.world.facts().ca;
        ca.excuse(self.name);

        // Another rollback of the same certificate keeps its own entry.
        if let Some(index) = ca.excused.iter().position(|name| *name == self.name) {
            ca.excused.remove(index);
        }
    }
}

pub(super) fn state_in(host_folder: &Path) -> PathBuf {
    host_folder.join("state")
}

pub(super) fn certificate_folder(host_folder: &Path, name: &str) -> PathBuf {
    state_in(host_folder).join("certs").join(name)
}

pub(super) fn output_in(host_folder: &Path, name: &str) -> PathBuf {
    host_folder.join(format!("{name}.pem"))
}
