//! One command's work on one server's config: lock it, draft the edits, commit them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::apache::Apache;
use super::commit::{PlannedEdit, Transaction};
use super::control::Server;
use super::draft::{Direction, Draft};
use super::edit::{Mode, Options, Receipt, Report};
use super::editor::Dialect;
use super::inspect::{leaf_at, replaced_pair};
use super::journal::{Attached, Journal, Unfinished};
use super::list::has_only_rsa_ciphers;
use super::nginx::{Http2, Nginx};
use super::plan::{self, Attach, Refusal, Refusals, Scope};
use super::proof::Edited;
use super::self_test::{Routes, test_token_path};
use super::sites::{Layout, Site};
use super::tree::Overlay;
use super::wanted::{self, Wanted};
use super::{locate, marks, notes, sockets};
use crate::config::WebServer;
use crate::delivery::reload;
use crate::model::{Identifier, Problem, Request};
use crate::os;
use crate::os::file::{self, Access};
use crate::pki::{self, covers};

/// What a certificate's `current` link points to while it has only a placeholder.
const PLACEHOLDER_REVISION: &str = "0";
/// Holds a self-signed pair while the server tests TLS lines whose files are not there yet.
const TRIAL_PAIR: &str = "certkeeper-trial.pem";

pub(super) struct ServerEdit<'a> {
    pub server: Server<'a>,
    pub direction: Direction,
    pub options: Options,
}

impl ServerEdit<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Refusals> {
        let Server { config, kind, .. } = self.server;
        let journal = Journal::new(config, kind);
        if matches!(self.options.mode, Mode::Preview | Mode::Check) {
            return self.preview(&journal.attached(), report).await;
        }

        let transaction = Transaction::begin(self.server, &journal).await?;
        report.recovered.extend(transaction.recover().await?);

        let earlier = journal.attached();
        let mut draft = Draft::new(kind, self.server.main, &earlier)?;
        let state_link = wanted::state_link(&config.state_dir, &draft.layout);
        if self.direction == Direction::Attach
            && let Some(link) = &state_link
        {
            file::link(&config.state_dir, link).map_err(Problem::from)?;
        }

        let result = match self.plan(&mut draft, &earlier, report).await {
            Ok(edit) if self.options.mode == Mode::Trial => {
                try_out(&transaction, &draft, &edit).await
            }
            Ok(edit) => {
                self.apply(&transaction, &journal, &draft, edit, report)
                    .await
            }
            Err(refusals) => Err(refusals),
        };
        report.was_interrupted = transaction.was_interrupted.get();
        if let Some(link) = &state_link
            && journal.attached().files.is_empty()
        {
            // A link that stays does no harm.
            let _ = file::remove(link);
        }
        result
    }

    async fn preview(&self, earlier: &Attached, report: &mut Report) -> Result<(), Refusals> {
        let mut draft = Draft::new(self.server.kind, self.server.main, earlier)?;
        let edit = self.plan(&mut draft, earlier, report).await?;
        if self.options.mode == Mode::Check {
            self.server.test_unchanged().await?;
        }

        for change in edit.changes {
            report.diff.push_str(&change.unified_diff());
            report.edited.push(change.path);
        }
        Ok(())
    }

    async fn apply(
        &self,
        transaction: &Transaction<'_>,
        journal: &Journal,
        draft: &Draft,
        mut edit: PlannedEdit,
        report: &mut Report,
    ) -> Result<(), Refusals> {
        let is_stopped = reload::is_stopped(self.server.service).await;
        if is_stopped {
            report.stopped.push(self.server.kind);
            // Whatever listens on its ports is another program.
            edit.proof = Default::default();
        }

        let attached = journal.attached();
        if edit.changes.is_empty() {
            if !is_stopped {
                transaction.ensure_routes(&edit).await?;
            }
            if edit.attached != attached {
                journal.set_attached(&edit.attached)?;
            }
        } else if draft.is_read_by_server(&edit.changes) {
            report.warnings.extend(transaction.commit(&edit).await?);
        } else {
            transaction.write_only(&edit)?;
        }

        report
            .edited
            .extend(edit.changes.iter().map(|change| change.path.clone()));
        report.receipts.push(Receipt {
            server: self.server.kind,
            edit: Unfinished {
                changes: edit.changes,
                attached,
            },
            attached: edit.attached,
        });
        Ok(())
    }

    async fn plan(
        &self,
        draft: &mut Draft,
        earlier: &Attached,
        report: &mut Report,
    ) -> Result<PlannedEdit, Refusals> {
        let owners = owners(draft, earlier);
        let asked = match self.server.names {
            [] => owners.clone(),
            names => names.iter().map(ToString::to_string).collect(),
        };
        let chosen = self.wanted(&asked, &draft.layout);
        let others = self.wanted(&(&owners - &asked), &draft.layout);
        let dialect = self.dialect().await;

        if self.direction == Direction::Attach {
            return self.plan_attach(&*dialect, draft, chosen, &others, report);
        }

        report
            .warnings
            .extend(plan::detach(&*dialect, draft, &asked, &chosen, &others)?);
        Ok(PlannedEdit {
            changes: draft.changes(self.direction),
            attached: attached_in(draft, others.iter()),
            ..PlannedEdit::default()
        })
    }

    fn plan_attach(
        &self,
        dialect: &dyn Dialect,
        draft: &mut Draft,
        mut chosen: Vec<Wanted>,
        others: &[Wanted],
        report: &mut Report,
    ) -> Result<PlannedEdit, Refusals> {
        let Options { mode, scope, .. } = self.options;
        for wanted in &mut chosen {
            if self.options.redirect {
                wanted.redirect = Some(true);
            }
            if mode == Mode::Trial && !wanted.pair.fullchain.exists() {
                wanted.pair.fullchain = trial_pair(&draft.layout);
                wanted.pair.key = trial_pair(&draft.layout);
                wanted.forget_files();
            }
        }

        let old = locate::read_layout(self.server.kind, self.server.main, &Overlay::new())?;
        let attach = Attach {
            dialect,
            chosen: &chosen,
            others,
            scope,
            is_ready: &|wanted, site| mode != Mode::Apply || is_ready(wanted, site, scope),
        };
        let outcome = attach.apply(draft)?;
        report.has_planned = true;

        let new = &draft.layout;
        if matches!(mode, Mode::Check | Mode::Trial) && !self.options.force {
            check_key_types(new, &chosen)?;
        }
        if mode != Mode::Preview {
            sockets::check_new(&sockets::of_sites(&old), new)?;
        }
        let mut edit = PlannedEdit {
            changes: draft.changes(self.direction),
            attached: attached_in(draft, others.iter().chain(&chosen)),
            is_forced: self.options.force,
            precedes_order: scope != Scope::All,
            ..PlannedEdit::default()
        };

        if mode == Mode::Apply {
            let edited = Edited {
                old: &old,
                new,
                chosen: &chosen,
                outcome: &outcome,
                scope,
            };
            edit.proof = edited.proof();
            if test_token_path(&self.server.config.state_dir).exists() {
                edit.routes = Routes::of(new, &chosen);
            }
        }
        if mode == Mode::Apply && scope == Scope::All {
            let kept_pair =
                |wanted: &Wanted| notes::kept_pair(new, wanted, &wanted.needs(new).ok()?);
            report.warnings.extend(chosen.iter().filter_map(kept_pair));
        }
        report.warnings.extend(outcome.warnings);
        report.deferred.extend(outcome.deferred);
        Ok(edit)
    }

    async fn dialect(&self) -> Box<dyn Dialect> {
        let Server { service, main, .. } = self.server;
        match self.server.kind {
            WebServer::Apache => Box::new(Apache),
            WebServer::Nginx if self.options.scope == Scope::Route => Box::new(Nginx::default()),
            WebServer::Nginx => Box::new(Nginx {
                http2: Http2::of(service, main).await,
            }),
        }
    }

    /// Those of the named certificates that are declared with this server.
    fn wanted(&self, names: &BTreeSet<String>, layout: &Layout) -> Vec<Wanted> {
        let config = self.server.config;
        config
            .certificates
            .values()
            .filter(|certificate| certificate.web_server == Some(self.server.kind))
            .filter(|certificate| names.contains(certificate.name.as_str()))
            .map(|certificate| Wanted::new(certificate, &config.state_dir, layout))
            .collect()
    }
}

/// The proof speaks TLS 1.3 where it can, and would miss that older clients are locked out.
fn check_key_types(layout: &Layout, chosen: &[Wanted]) -> Result<(), Refusals> {
    let mut refusals = Vec::new();
    for wanted in chosen
        .iter()
        .filter(|wanted| wanted.has_tls && !wanted.pair.is_rsa)
    {
        let needs_rsa = |site: &usize| {
            let site = &layout.sites[*site];
            site.has_tls() && site.certificates.len() == 1 && has_only_rsa_ciphers(layout, site)
        };
        let sites = wanted.needs(layout).unwrap_or_default().sites();
        if let Some(site) = sites.into_iter().find(needs_rsa) {
            let what = format!(
                "the site at {} has only ciphers for RSA keys",
                layout.place_of(site)
            );
            let problem = Problem::new(what).with_fix("add --key-type rsa-2048");
            refusals.push(Refusal::of(&wanted.name, problem));
        }
    }
    Refusals::unless_empty(refusals)
}

fn trial_pair(layout: &Layout) -> PathBuf {
    layout.folder.join(TRIAL_PAIR)
}

async fn try_out(
    transaction: &Transaction<'_>,
    draft: &Draft,
    edit: &PlannedEdit,
) -> Result<(), Refusals> {
    if edit.changes.is_empty() {
        return Ok(());
    }

    let request = Request {
        names: vec![Identifier::Dns("trial.invalid".into())],
        ..Request::default()
    };
    let (key, chain) = pki::placeholder(&request, os::now()).map_err(Problem::new)?;
    let pem = key.to_pem() + &chain.fullchain_pem();
    let path = trial_pair(&draft.layout);
    let _ = file::remove(&path);
    file::create(&path, pem.as_bytes(), Access::key(None)).map_err(Problem::from)?;

    let tried = transaction.try_out(edit).await;
    // The next trial replaces a file that stays.
    let _ = file::remove(&path);
    Ok(tried?)
}

/// The certificates that are attached, by the comments in the config or by the journal.
fn owners(draft: &Draft, journal: &Attached) -> BTreeSet<String> {
    let mut owners: BTreeSet<_> = draft.marks().into_keys().map(|mark| mark.owner).collect();
    owners.extend(journal.files.keys().cloned());
    owners.remove(marks::SHARED);
    owners
}

/// The journal's content for a draft.
fn attached_in<'a>(draft: &Draft, certificates: impl Iterator<Item = &'a Wanted>) -> Attached {
    let mut attached = Attached {
        lines: draft.own_lines.clone(),
        ..Attached::default()
    };

    // A certificate that only relies on another's route has no file, but is attached.
    for wanted in certificates {
        attached
            .files
            .insert(wanted.name.to_string(), BTreeSet::new());
    }

    // What all sites share sorts first. It is entered last, under the first certificate.
    for (mark, paths) in draft.marks().into_iter().rev() {
        let owner = match attached.files.keys().next() {
            Some(first) if mark.owner == marks::SHARED => first.clone(),
            _ => mark.owner,
        };
        let files = attached.files.entry(owner).or_default();
        files.extend(paths.into_iter().map(Path::to_owned));
    }
    attached
}

/// A site never trades a certificate that works for the self-signed placeholder, or for one that
/// lacks its names.
fn is_ready(wanted: &Wanted, site: Option<&Site>, scope: Scope) -> bool {
    let fullchain = &wanted.pair.fullchain;
    let Some(ours) = leaf_at(fullchain) else {
        return false;
    };
    let revision = fullchain
        .parent()
        .and_then(|current| current.read_link().ok());
    let is_issued = revision.is_some_and(|revision| revision != Path::new(PLACEHOLDER_REVISION));

    let theirs = site.and_then(|site| leaf_at(site.certificates.get(replaced_pair(site, wanted))?));
    let Some(theirs) = theirs else {
        return is_issued || scope == Scope::All;
    };
    let keeps = |name: &_| covers(&ours.names, name) || !covers(&theirs.names, name);
    theirs.fingerprint == ours.fingerprint || (is_issued && wanted.names().iter().all(keeps))
}
