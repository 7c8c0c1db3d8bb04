//! `add --nginx` and `add --apache`: the challenge route, the declaration, the certificate, and
//! then HTTPS. Each step can be repeated, so the same command finishes a run that failed or was
//! cut off.

use std::fs::File;
use std::slice;

use super::declaration::{FileChange, NewDeclaration};
use super::first_order;
use crate::command::{CommandError, CommandOutcome, Exit, Usage, printable};
use crate::config::WebServer;
use crate::config::draft::BaseConfig;
use crate::daemon::owner::invocation::{Invocation, sites};
use crate::health::HealthState;
use crate::model::{CertificateName, Problem};
use crate::setup::edits;
use crate::web_server::{self, Options};

pub(super) struct Setup<'a> {
    pub invocation: &'a Invocation,
    pub base: &'a BaseConfig,
    pub declaration: &'a NewDeclaration,
    pub server: WebServer,
    pub redirect: bool,
}

impl Setup<'_> {
    pub async fn run(&self) -> Result<Exit, CommandError> {
        let server = self.server;
        self.try_edits().await?;
        self.declare_with_route().await?;

        let attaching = self.lock_declaration();
        let Some(issued) = self.issue().await else {
            return Ok(self.leave_unfinished(&format!(
                "it was not issued, so the site's HTTPS settings in {server} were not changed"
            )));
        };
        let is_attached = self.attach_tls().await;
        drop(attaching);

        // Also after a failure, so that `status` says how things are.
        let mut verified = first_order::renew(self.invocation, self.name()).await?;
        if !is_attached {
            return Ok(self.leave_unfinished(&format!(
                "{server} does not use it yet, although it was issued"
            )));
        }

        verified.renewed.extend(issued.renewed);
        Ok(self.conclude(verified))
    }

    /// A site that cannot be edited is found before anything is changed.
    async fn try_edits(&self) -> Result<(), CommandError> {
        let options = Options {
            redirect: self.redirect,
            dry_run: true,
            ..Options::default()
        };
        let trial = web_server::attach(&self.declaration.config, self.names(), options).await;
        if trial.problems.is_empty() {
            return Ok(());
        }

        for problem in &trial.problems {
            self.invocation.console.error(&printable(problem));
        }
        Err(CommandError::misuse(Problem::new("nothing was changed")))
    }

    /// The route comes first, because a daemon orders as soon as it sees the declaration.
    async fn declare_with_route(&self) -> Result<(), CommandError> {
        let declaration = self.declaration;
        let had_edits = web_server::edited_files(&declaration.config)
            .iter()
            .any(|(_, owner)| owner == self.name());
        declaration.register(self.invocation, self.base).await?;

        let result = match self.attach_route().await {
            Ok(()) => declaration.write(self.invocation, self.base).await,
            Err(error) => {
                declaration.unregister(self.invocation).await;
                Err(error)
            }
        };
        let Err(mut error) = result else {
            return Ok(());
        };

        // Something has been changed by now, so it is no longer an error of usage.
        error.usage = Usage::Valid;
        error.problems.push(self.take_route_back(had_edits).await);
        Err(error)
    }

    async fn attach_route(&self) -> Result<(), CommandError> {
        let server = self.server;
        let config = &self.declaration.config;
        let options = Options {
            route_only: true,
            ..Options::default()
        };
        let report =
            sites::prepare_and_attach(self.invocation, config, self.names(), options).await?;

        if self.needs_route() && report.problems.is_empty() && !report.stopped.is_empty() {
            let what = format!("{server} is not running, so it cannot answer the CA");
            let fix = "start it, and run the same command again";
            return Err(Problem::new(what).with_fix(fix).into());
        }
        if edits::show(self.invocation.console, &report) != Exit::Success {
            let what = format!("{server} cannot answer the CA");
            let fix = "after you fix this, run the same command again";
            return Err(Problem::new(what).with_fix(fix).into());
        }
        Ok(())
    }

    fn needs_route(&self) -> bool {
        let certificate = &self.declaration.certificate;
        let mut domains = certificate.request.names.iter();
        domains.any(|domain| certificate.challenge.route(domain).is_some())
    }

    /// For a declaration that was not written. Edits that were there before stay. Returns how
    /// things are now.
    async fn take_route_back(&self, had_edits: bool) -> Problem {
        let name = self.name();
        if !matches!(self.declaration.change, FileChange::Create) {
            return Problem::new(format!("{name} stays declared as it was"));
        }
        if had_edits {
            return Problem::new(format!("{name} was not declared"));
        }

        let report = web_server::detach(&self.declaration.config, self.names(), false).await;
        let Some(cause) = report.problems.first() else {
            return Problem::new(format!(
                "{name} was not declared, and the server's config is as it was"
            ));
        };
        let what = printable(format!(
            "{name} was not declared, but its edits are still in the server's config ({cause})"
        ));
        Problem::new(what).with_fix(format!("to remove them, run: certkeeper detach {name}"))
    }

    /// While this lock is held, `verify` knows that the site is about to get its TLS lines.
    fn lock_declaration(&self) -> Option<File> {
        let file = File::open(&self.declaration.certificate.file).ok()?;
        file.try_lock().ok()?;
        Some(file)
    }

    /// `None` after a failure, which has then been shown.
    async fn issue(&self) -> Option<CommandOutcome> {
        let console = self.invocation.console;
        match first_order::renew(self.invocation, self.name()).await {
            Ok(outcome) if is_issued(&outcome, self.name()) => return Some(outcome),
            Ok(outcome) => {
                console.show(&outcome);
            }
            Err(error) => console.error(&error.to_string()),
        }
        None
    }

    /// Says whether the site has its TLS lines now.
    async fn attach_tls(&self) -> bool {
        let options = Options {
            redirect: self.redirect,
            ..Options::default()
        };
        let report = web_server::attach(&self.declaration.config, self.names(), options).await;
        edits::show(self.invocation.console, &report) == Exit::Success && report.deferred.is_empty()
    }

    fn leave_unfinished(&self, but: &str) -> Exit {
        let console = self.invocation.console;
        let name = self.name();
        let file = self.declaration.certificate.file.display();

        console.say(format!("{name} is declared in {file}, but {but}."));
        console.say("After you fix the cause, run the same command again.");
        console.say(format!(
            "To give up instead, delete that file and run: certkeeper detach {name}"
        ));
        Exit::Problem
    }

    fn conclude(&self, outcome: CommandOutcome) -> Exit {
        let console = self.invocation.console;
        let name = self.name();
        let server = self.server;
        let health = outcome.health_of(name);
        let is_served = health.is_some_and(|health| health.verified == Some(true));
        let is_delivered = health.is_some_and(|health| health.delivered);
        let has_daemon = outcome.report.as_ref().is_some_and(|report| report.daemon);

        let exit = first_order::show(console, &self.declaration.config, name, outcome);
        if is_served {
            console.say(format!("{server} now serves it over HTTPS."));
        } else if is_delivered {
            console.say(format!(
                "{server} is not running; it will serve the certificate when you start it."
            ));
        } else {
            console.say(format!(
                "{name} was issued and is in the config of {server}, but was not seen in use."
            ));
            console.say(format!(
                "After you fix the cause, run: certkeeper renew {name}"
            ));
        }
        if !has_daemon {
            console.say(
                "No daemon is running. To renew it in time, run: systemctl enable --now certkeeper",
            );
        }
        exit
    }

    fn name(&self) -> &CertificateName {
        &self.declaration.certificate.name
    }

    fn names(&self) -> &[CertificateName] {
        slice::from_ref(self.name())
    }
}

/// Whether the revision on disk is the one that was asked for. It need not be in use yet.
fn is_issued(outcome: &CommandOutcome, name: &CertificateName) -> bool {
    let Some(health) = outcome.health_of(name) else {
        return false;
    };
    let needs_order = matches!(
        health.state,
        HealthState::Revoked | HealthState::Expired | HealthState::Failing | HealthState::Pending
    );
    health.on_disk && (outcome.renewed.contains(name) || !needs_order)
}
