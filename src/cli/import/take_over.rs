//! What an import takes from the old client: the web server's challenges, the account and the paths.
//! A certificate that certkeeper cannot renew stays with the old client, and so does the account that it needs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Args, command_line, folder, imported, saving, sendable};
use crate::checks::Exam;
use crate::cli::{CliError, Invocation, attach};
use crate::command::Request;
use crate::config::draft::{Base, Draft};
use crate::config::{Certificate, well_known};
use crate::import::{AccountFate, Imported, Note, Plan, Tree, draft_link, link};
use crate::model::text::some_of;
use crate::model::{CertificateName, text};
use crate::store::files::StateDir;
use crate::web_server::Options;
use crate::{checks, web_server};

const ROUTE: Options = Options {
    route_only: true,
    redirect: false,
    dry_run: false,
};

pub struct Mover<'a> {
    pub tree: &'a Tree,
    pub args: &'a Args,
    pub invocation: &'a Invocation,
    pub base: &'a Base,
    pub plan: &'a mut Plan,
    pub said: Vec<String>,
    pub problems: Vec<String>,
}

impl Mover<'_> {
    pub async fn run(&mut self) -> Result<(), CliError> {
        self.check_ports().await;
        self.attach().await?;
        self.take_accounts().await?;
        self.check_accounts();
        if self.args.link {
            self.link().await?;
        }
        if self.args.dry_run {
            Ok(())
        } else {
            self.deliver().await
        }
    }

    async fn check_ports(&mut self) {
        let names: Vec<_> = self
            .certificates()
            .map(|certificate| certificate.name.clone())
            .collect();
        if names.is_empty() || self.args.dry_run {
            return;
        }
        let exam = Exam::new(Arc::new(self.plan.config.clone()), &names, &[]);
        let found = checks::without_port(&exam).await.into_iter();
        self.obstruct(found.map(|(name, it)| {
            (
                name,
                format!("{}; {}", it.message, it.fix.unwrap_or_default()),
            )
        }));
    }

    async fn attach(&mut self) -> Result<(), CliError> {
        let routed = self
            .certificates()
            .filter(|certificate| certificate.challenge.is_routed);
        let routed: Vec<_> = routed
            .filter_map(|it| Some((it.name.clone(), it.web_server?)))
            .collect();
        let names: Vec<_> = routed.iter().map(|(name, _)| name.clone()).collect();
        let (config, trial) = (
            &self.plan.config,
            Options {
                dry_run: true,
                ..ROUTE
            },
        );
        if names.is_empty() {
            return Ok(());
        }
        let (mut obstacles, mut ready) = (Vec::new(), Vec::new());
        let whole = web_server::attach(config, &names, trial).await;
        if whole.problems.is_empty() && whole.diff.is_empty() {
            return Ok(());
        }
        // One site that cannot be edited must not keep the others back.
        for (name, server) in routed {
            let own = match whole.problems.is_empty() && self.args.attach {
                true => None,
                false => Some(web_server::attach(config, std::slice::from_ref(&name), trial).await),
            };
            match own {
                Some(own) if own.problems.is_empty() && own.diff.is_empty() => {}
                Some(own) if !own.problems.is_empty() => {
                    obstacles.push((name, own.problems.join("; ")))
                }
                _ if self.args.attach => ready.push(name),
                _ => {
                    let command = command_line(self.tree, "--link --attach");
                    obstacles.push((
                        name,
                        format!("{server} must answer its challenges; run: {command}"),
                    ));
                }
            }
        }
        if self.args.dry_run && !ready.is_empty() {
            self.said.extend(
                web_server::attach(config, &ready, trial)
                    .await
                    .diff
                    .lines()
                    .map(String::from),
            );
        } else if !ready.is_empty() {
            let done = attach::attach_prepared(config, &ready, ROUTE, self.invocation).await?;
            self.said.extend(
                done.edited
                    .iter()
                    .map(|path| format!("Edited {}", text::path(path))),
            );
            if !done.problems.is_empty() {
                obstacles.extend(
                    ready
                        .into_iter()
                        .map(|name| (name, done.problems.join("; "))),
                );
            }
        }
        if self.args.attach && !obstacles.is_empty() {
            self.problems.push(format!(
                "not attached: {}",
                some_of(obstacles.iter().map(|(name, _)| name), 20)
            ));
        }
        self.obstruct(obstacles);
        Ok(())
    }

    async fn take_accounts(&mut self) -> Result<(), CliError> {
        let mut takeable = BTreeMap::new();
        for (entry, imported) in
            imported(self.tree, self.plan).filter(|(_, it)| it.account == AccountFate::Takeable)
        {
            let Some(account) = entry
                .found
                .as_ref()
                .ok()
                .and_then(|found| found.ca.account.as_ref().ok())
            else {
                continue;
            };
            takeable
                .entry(imported.directory.clone())
                .or_insert_with(|| (imported.issuer.clone(), account.clone()));
        }
        for (directory, (issuer, account)) in takeable {
            let (client, url) = (self.tree.client, &account.url);
            let staying =
                self.tree
                    .entries
                    .iter()
                    .zip(&self.plan.outcomes)
                    .filter(|(entry, outcome)| {
                        let uses_it = |it: &crate::import::Account| it.url == *url;
                        let uses_it = entry
                            .found
                            .as_ref()
                            .is_ok_and(|found| found.ca.account.as_ref().is_ok_and(uses_it));
                        uses_it && !outcome.as_ref().is_ok_and(|it| it.obstacles.is_empty())
                    });
            let staying = some_of(staying.map(|(entry, _)| &entry.label), 10);
            let is_taken = match (self.args.take_account, self.args.dry_run) {
                (false, _) => {
                    self.said.push(format!(
                        "The account {url} stays with {client}, since certkeeper cannot use its key. If a CAA record with \
                         `accounturi`, a raised rate limit or an EAB depends on it, run this before the first renewal: {}",
                        command_line(self.tree, "--take-account")
                    ));
                    false
                }
                _ if !staying.is_empty() => {
                    self.problems.push(format!(
                        "the account {url} was not taken: {client} needs it for {staying}"
                    ));
                    false
                }
                (_, true) => {
                    self.said.push(format!("Would take the account {url}"));
                    true
                }
                _ => {
                    let account = sendable(&directory, &account);
                    let outcome = self
                        .invocation
                        .ask(Request::TransferAccount {
                            issuer,
                            account,
                            back: false,
                        })
                        .await?;
                    let is_taken = outcome.problems.is_empty();
                    self.said.extend(outcome.lines);
                    self.problems.extend(outcome.problems);
                    is_taken
                }
            };
            for it in self
                .plan
                .outcomes
                .iter_mut()
                .flatten()
                .filter(|it| it.directory == directory)
            {
                if is_taken && it.account == AccountFate::Takeable {
                    it.account = AccountFate::Shared;
                }
            }
        }
        Ok(())
    }

    /// Finds those whose CA would refuse a new account, or whose account was asked for and did not come along.
    fn check_accounts(&mut self) {
        let (config, mut obstacles) = (&self.plan.config, Vec::new());
        let state = StateDir::new(&config.state_dir);
        for (_, it) in
            imported(self.tree, self.plan).filter(|(_, it)| it.account != AccountFate::Shared)
        {
            let Some(issuer) = config
                .issuers
                .get(&it.issuer)
                .and_then(|issuer| issuer.acme())
            else {
                continue;
            };
            let needs_eab = issuer.eab.is_none()
                && well_known::by_directory(&it.directory).is_some_and(|ca| ca.needs_eab);
            if self.args.take_account && it.account == AccountFate::Takeable {
                obstacles.push((
                    it.name.clone(),
                    "its account was not taken; see the error below".into(),
                ));
            } else if needs_eab
                && !state
                    .account_for(&issuer.endpoint)
                    .key()
                    .is_ok_and(|key| key.is_some())
            {
                let or_take = if it.account == AccountFate::Takeable {
                    ", or import with --take-account"
                } else {
                    ""
                };
                let fix = format!(
                    "a new account at this CA needs an `eab` in [issuer.{}]{or_take}",
                    it.issuer
                );
                obstacles.push((it.name.clone(), fix));
            }
        }
        self.obstruct(obstacles);
    }

    async fn link(&mut self) -> Result<(), CliError> {
        let (mut draft, mut chosen, mut left) = (Draft::default(), Vec::new(), Vec::new());
        for (entry, outcome) in self.tree.entries.iter().zip(&mut self.plan.outcomes) {
            let (Ok(it), config) = (outcome, &self.plan.config) else {
                continue;
            };
            let ours = folder(config, it);
            let is_ready = match it.obstacles.is_empty() || link::is_linked(entry) {
                true if self.args.dry_run => continue,
                true => link::check(entry, &ours).and_then(|()| {
                    draft_link((self.tree, entry), it, (self.base, config), &mut draft)
                }),
                false => Err("certkeeper cannot renew it yet".into()),
            };
            match is_ready {
                Ok(()) => chosen.push((entry, format!("certificate.{}", it.name), ours)),
                Err(reason) => {
                    let (client, again) = (self.tree.client, command_line(self.tree, "--link"));
                    it.notes.push(Note::action(format!(
                        "it is left with {client}: {reason}. Once that is fixed, run: {again}"
                    )));
                    left.push(&entry.label);
                }
            }
        }
        self.problems
            .extend((!left.is_empty()).then(|| format!("not linked: {}", some_of(left, 20))));
        if chosen.is_empty() {
            return Ok(());
        }
        if let Some(problem) = self.base.try_with(&draft.files).problems.first() {
            self.problems.push(format!(
                "nothing was linked, since the config would not load: {}",
                problem.summary()
            ));
            return Ok(());
        }
        let paths = chosen.iter().flat_map(|(entry, owner, _)| {
            link::created_paths(entry)
                .into_iter()
                .map(|it| (it, owner.clone()))
        });
        saving::register(
            paths.chain(draft.owners()).collect(),
            Vec::new(),
            self.invocation,
        )
        .await?;
        // In this order, a crash loses no original, and leaves no path that neither client renews.
        chosen
            .iter()
            .try_for_each(|(entry, ..)| link::keep_originals(entry))?;
        saving::write(&draft, self.base, self.invocation).await?;
        for (entry, _, ours) in &chosen {
            let failed = link::link(entry, ours).err();
            self.problems
                .extend(failed.map(|reason| format!("{}: not linked: {reason}", entry.label)));
        }
        saving::reload(self.invocation).await
    }

    /// So that keys get their `group` and `status` calls them ok. Files installed elsewhere wait for --link or a pass.
    async fn deliver(&mut self) -> Result<(), CliError> {
        let is_quiet = |it: &Imported| {
            it.is_new
                && self
                    .plan
                    .config
                    .certificates
                    .get(&it.name)
                    .is_some_and(|it| it.outputs.is_empty())
        };
        let due = imported(self.tree, self.plan).filter(|(entry, it)| {
            is_quiet(it)
                || (self.args.link && link::is_linked(entry))
                || (self.args.attach && it.obstacles.is_empty())
        });
        let names: Vec<_> = due.map(|(_, it)| it.name.clone()).collect();
        if !names.is_empty() {
            // What it finds, such as an expired certificate, is no failure of the import.
            self.invocation.ask(Request::Deliver { names }).await?;
        }
        Ok(())
    }

    fn certificates(&self) -> impl Iterator<Item = &Arc<Certificate>> {
        self.plan
            .outcomes
            .iter()
            .flatten()
            .filter_map(|it| self.plan.config.certificates.get(&it.name))
    }

    fn obstruct(&mut self, obstacles: impl IntoIterator<Item = (CertificateName, String)>) {
        let mut obstacles: HashMap<_, _> = obstacles.into_iter().collect();
        self.plan
            .outcomes
            .iter_mut()
            .flatten()
            .for_each(|it| it.obstacles.extend(obstacles.remove(&it.name)));
    }
}
