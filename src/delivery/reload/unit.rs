//! Reloads a systemd unit through `systemctl`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Outcome, SURVIVAL};
use crate::model::text::{one_line, span};
use crate::model::{Command, Problem, Program};
use crate::os::process;
use crate::os::process::{Ended, Job};

/// How often a unit that is starting is looked at.
const POLL: Duration = Duration::from_millis(250);

pub struct Systemctl {
    command: Command,
    timeout: Duration,
}

pub struct Unit {
    name: String,
    state: State,
    can_reload: bool,
}

/// Of a service's alternative units, the one in the greatest state counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Missing,
    Stopped,
    /// Stopped, but not because someone asked for that.
    Failed,
    /// Its server may or may not have read the files yet.
    Starting,
    Running,
}

impl Systemctl {
    pub fn new(program: &str, timeout: Duration) -> Self {
        Self {
            command: Command {
                program: Program::Argv(vec![program.into()]),
                directory: "/".into(),
            },
            timeout,
        }
    }

    /// The one of `names` that this host has.
    pub async fn find(&self, names: &[String]) -> Result<Unit, Problem> {
        let mut units = Vec::new();
        for name in names {
            match self.show(name).await? {
                unit if unit.state == State::Running => return Ok(unit),
                unit => units.push(unit),
            }
        }
        units
            .into_iter()
            .filter(|unit| unit.state != State::Missing)
            .max_by_key(|unit| unit.state)
            .ok_or_else(|| {
                let names = one_line(&names.join(" or "), 300);
                format!("there is no unit {names}; install the server, or set the service's `unit` or `command`")
            })
            .map_err(Problem::from)
    }

    /// Whether it can tell anything about these units, if only that they do not exist.
    pub async fn answers(&self, names: &[String]) -> bool {
        let Some(name) = names.first() else {
            return false;
        };
        self.show(name).await.is_ok()
    }

    /// Like `find`, but lets a start finish. systemd would merge a reload into it, and the reload would be lost.
    pub async fn find_settled(&self, names: &[String]) -> Result<Unit, Problem> {
        let began = Instant::now();
        loop {
            let unit = self.find(names).await?;
            if unit.state != State::Starting {
                return Ok(unit);
            }
            if began.elapsed() >= self.timeout {
                let name = unit.name;
                return Err(Problem::from(format!(
                    "{name} is still starting after {}; see `systemctl status {name}`",
                    span(self.timeout)
                )));
            }
            sleep(POLL).await;
        }
    }

    /// Neither verb starts a unit that has stopped meanwhile.
    pub async fn reload(&self, unit: &Unit, restart: bool) -> Result<Outcome, Problem> {
        self.order(if restart { "try-restart" } else { "reload" }, &unit.name)
            .await
    }

    /// Starts a unit that has failed.
    pub async fn revive(&self, unit: &Unit) -> Result<Outcome, Problem> {
        self.order("restart", &unit.name).await
    }

    async fn order(&self, verb: &str, name: &str) -> Result<Outcome, Problem> {
        let ended = self
            .call(verb, name, &[])
            .await
            .map_err(|error| format!("{error}; `systemctl list-jobs` shows what {name} waits for: order it after certkeeper-wait@NAME.service, not after the unit that runs `certkeeper renew`"))?;
        let output = ended.output();
        if ended.status.success() {
            // `ExecReload=kill -HUP` succeeds even if the signal kills the server, and systemd calls that a clean exit.
            sleep(SURVIVAL).await;
            let has_ended = self.show(name).await.is_ok_and(|unit| unit.is_stopped());
            return Ok(if has_ended {
                Outcome::Ended
            } else {
                Outcome::Running
            });
        }
        if output.contains("is not active, cannot reload")
            && self.show(name).await.is_ok_and(|unit| unit.is_stopped())
        {
            return Ok(Outcome::WasStopped);
        }
        let fix = if output.contains("Access denied")
            || output.to_lowercase().contains("interactive authentication")
        {
            format!(
                "allow certkeeper's user the action org.freedesktop.systemd1.manage-units for {name}, with a rule in /etc/polkit-1/rules.d"
            )
        } else {
            format!("see `journalctl -u {name}`")
        };
        Err(Problem::from(format!(
            "`systemctl {verb} {name}` {}; {fix}",
            ended.failure()
        )))
    }

    async fn show(&self, name: &str) -> Result<Unit, Problem> {
        let shown = self
            .call(
                "show",
                name,
                &["--property=LoadState,ActiveState,SubState,CanReload"],
            )
            .await?;
        let output = shown.output();
        let property = |key: &str| {
            output
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
        };
        let state = match (
            property("LoadState"),
            property("ActiveState"),
            property("SubState"),
        ) {
            (Some("not-found"), None | Some("inactive" | "failed"), _) => State::Missing,
            (_, Some("failed"), _) | (_, _, Some("auto-restart" | "auto-restart-queued")) => {
                State::Failed
            }
            (_, Some("inactive" | "deactivating" | "maintenance"), _) => State::Stopped,
            // Its server has not been run yet, and will read the new files. It may be held in `certkeeper wait`
            // until other certificates arrive, so it must not be waited for.
            (_, Some("activating"), Some("condition" | "start-pre")) => State::Stopped,
            (_, Some("activating"), _) => State::Starting,
            (_, Some(_), _) => State::Running,
            // The stand-ins for systemctl that containers use do not all know `show`. The codes are those of the LSB.
            (_, None, _) => match self.call("is-active", name, &[]).await?.status.code() {
                Some(0) => State::Running,
                Some(3) => State::Stopped,
                Some(4) => State::Missing,
                _ => {
                    return Err(Problem::from(format!(
                        "`systemctl show {name}` {}; {WITHOUT_SYSTEMD}",
                        shown.failure()
                    )));
                }
            },
        };
        Ok(Unit {
            name: name.into(),
            state,
            can_reload: property("CanReload") != Some("no"),
        })
    }

    async fn call(&self, verb: &str, name: &str, options: &[&str]) -> Result<Ended, Problem> {
        // systemctl would read these as an option, or as a pattern for many units.
        if name.starts_with('-')
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c))
        {
            return Err(Problem::from(format!(
                "\"{}\" is not a unit's name; write it as `nginx.service`",
                one_line(name, 300)
            )));
        }
        let args: Vec<String> = [verb, name, "--no-ask-password"]
            .iter()
            .chain(options)
            .map(|arg| arg.to_string())
            .collect();
        let env = [
            ("LC_ALL".into(), "C".into()),
            ("SYSTEMD_COLORS".into(), "0".into()),
        ];
        let job = Job {
            args: &args,
            env: &env,
            timeout: self.timeout,
            ..Job::default()
        };
        let ended = process::run_to_end(&self.command, job).await?;
        // In a chroot, it does nothing and exits 0.
        if ended.output().contains("Running in chroot, ignoring") {
            return Err(Problem::from(format!(
                "systemctl ignores requests in a chroot; {WITHOUT_SYSTEMD}"
            )));
        }
        Ok(ended)
    }
}

const WITHOUT_SYSTEMD: &str =
    "if systemd cannot be reached, give the service a `command` or a `pid_file`";

impl Unit {
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, State::Stopped | State::Failed)
    }

    pub fn has_failed(&self) -> bool {
        self.state == State::Failed
    }

    pub fn failure(&self) -> String {
        format!(
            "{0} has failed; see `journalctl -u {0}`, then `systemctl restart {0}`",
            self.name
        )
    }

    pub fn allows(&self, restart: bool) -> Result<(), Problem> {
        match restart || self.can_reload {
            true => Ok(()),
            false => Err(Problem::from(format!(
                "{} has no way to reload; set `action = \"restart\"` for the service",
                self.name
            ))),
        }
    }
}
