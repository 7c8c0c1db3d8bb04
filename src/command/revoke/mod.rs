//! `revoke`. The CA is told before the list is changed, so the list never has a certificate that is
//! still good. Only a compromised key is barred first: it has leaked, whatever the CA answers.

mod candidates;
mod notices;

use self::candidates::Found;
use super::{CommandOutcome, InUse};
use crate::config::Config;
use crate::issuer;
use crate::jobs::issue::next_key;
use crate::jobs::reconcile::revocations;
use crate::jobs::{Context, fleet};
use crate::model::order::RevocationReason;
use crate::model::{Draft, EventKind, Fingerprint, Problem, Revocations};
use crate::pki::Key;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::revoke::{self, NextKeyFate, Revoker, Role, Selection, Wish};
use crate::plan::keys;
use crate::store::db::Durability;

/// One run of the command.
struct Revoking<'a> {
    cx: &'a Context,
    config: &'a Config,
    managed: &'a ManagedCertificate,
    reason: RevocationReason,
    /// The keys that have no certificate yet, and are to be barred with the current one.
    next_keys: Vec<Fingerprint>,
    /// What this run has put on the list.
    entered: Revocations,
    outcome: CommandOutcome,
}

/// Lists what has to be replaced before it is revoked. Nothing has if the section is retired, or
/// its certificate is of no use anyway.
pub(super) async fn list_in_use(
    cx: &Context,
    managed: &ManagedCertificate,
) -> Result<CommandOutcome, Problem> {
    refuse_if_received(managed)?;
    let record = cx.store.record(&managed.name);
    let mut outcome = CommandOutcome::default();
    if managed.config_status.is_retired() || cx.store.revocations().has_current(&record) {
        return Ok(outcome);
    }

    for found in candidates::find(cx, managed).await? {
        if revoke::is_in_use(&found.candidate, cx.now()) {
            outcome.in_use.push(InUse {
                revision: found.revision(),
                fingerprint: found.candidate.issued.fingerprint,
                serial: found.candidate.issued.serial,
            });
        }
    }
    Ok(outcome)
}

/// Fails if it has changed nothing. If only some were revoked, the outcome has problems.
pub(super) async fn revoke(
    cx: &Context,
    config: &Config,
    managed: &ManagedCertificate,
    wish: Wish<'_>,
) -> Result<CommandOutcome, Problem> {
    refuse_if_received(managed)?;
    let found = candidates::find(cx, managed).await?;
    let lagging = candidates::lagging_hosts(cx, managed);
    let before = cx.store.revocations();
    let chosen = choose(cx, &found, &wish, &before);
    if chosen.is_empty() {
        return Err(nothing_to_revoke(cx, managed, wish.selection));
    }

    let mut run = Revoking {
        cx,
        config,
        managed,
        reason: wish.reason,
        next_keys: Vec::new(),
        entered: Revocations::default(),
        outcome: CommandOutcome::default(),
    };
    run.decide_on_next_key(&chosen).await?;
    run.revoke_all(&chosen).await?;
    run.tell_fleet().await;

    let mut outcome = run.outcome;
    let at_hand: Vec<_> = found.iter().map(|found| &found.candidate).collect();
    notices::add_lost(&mut outcome, cx, managed, wish.selection, &at_hand);
    notices::add_other_sections(&mut outcome, cx, config, managed, &run.entered, &before);
    notices::add_lagging_hosts(&mut outcome, &managed.name, wish.selection, &lagging);
    Ok(outcome)
}

impl Revoking<'_> {
    async fn decide_on_next_key(&mut self, chosen: &[&Found]) -> Result<(), Problem> {
        let Self { cx, managed, .. } = *self;
        let name = &managed.name;
        let current = chosen
            .iter()
            .find(|found| found.candidate.role == Role::Current);
        let Some(current) = current else {
            return Ok(());
        };
        if !revoke::key_may_have_leaked(self.reason) {
            return Ok(());
        }

        let certificate = managed.certificate.as_ref();
        let has_tlsa = certificate.is_some_and(|certificate| !certificate.tlsa.is_empty());
        if has_tlsa && self.reason == RevocationReason::Unspecified {
            next_key::check(cx, managed).await?;
        }
        let announcement = if !has_tlsa {
            revoke::Announcement::NotNeeded
        } else if keys::may_switch(&cx.store.record(name), cx.now()) {
            revoke::Announcement::Made
        } else {
            revoke::Announcement::Missing
        };

        match revoke::next_key_fate(self.reason, announcement) {
            NextKeyFate::Barred => {
                let folder = cx.state.folder(name);
                let has_key_file = certificate.is_some_and(|declared| declared.key_file.is_some());
                let list = cx.store.revocations();
                let bars_pending =
                    revoke::bars_pending_key(current.candidate.key, has_key_file, &list);
                let read = move || {
                    let mut found = Vec::from_iter(folder.kept_next_key()?);
                    if bars_pending {
                        found.extend(folder.pending_key()?);
                    }
                    Ok(found)
                };
                let found: Vec<Key> = cx.read_blocking(read).await?;
                self.next_keys = found.iter().map(Key::fingerprint).collect();
            }
            NextKeyFate::Used => self.outcome.warnings.push(notices::next_key_is_used(name)),
            // There is no harm left to avoid.
            NextKeyFate::NeedsReason if cx.store.revocations().is_barred(current.candidate.key) => {
            }
            NextKeyFate::NeedsReason => return Err(notices::needs_reason(name)),
        }
        Ok(())
    }

    async fn revoke_all(&mut self, chosen: &[&Found]) -> Result<(), Problem> {
        if self.reason == RevocationReason::KeyCompromise {
            self.enter(chosen).await;
        }

        let mut failures = Vec::new();
        for found in chosen {
            let state = self.cx.state.clone();
            let asked = self.entries_for(&[found]);
            let begin = move || Ok(state.begin_revoking(&asked)?);
            // A full disk must not keep the CA from hearing of it.
            let request = self.cx.write_blocking(begin).await.ok();

            match self.tell_ca(found).await {
                Ok(line) => {
                    self.enter(&[found]).await;
                    self.outcome.lines.push(line);
                }
                Err(problem) => failures.push(problem),
            }

            // One that stays is put on the list at the next start.
            if let Some(request) = request
                && self.outcome.problems.is_empty()
            {
                let _ = revocations::end_request(self.cx, request).await;
            }
        }

        if self.entered.is_empty()
            && let Some(problem) = Problem::join(failures.clone())
        {
            return Err(problem);
        }
        let name = &self.managed.name;
        let failures = failures.into_iter().map(|problem| problem.context(name));
        self.outcome.problems.extend(failures);
        Ok(())
    }

    /// Returns the line to print.
    async fn tell_ca(&self, found: &Found) -> Result<String, Problem> {
        let name = &self.managed.name;
        let Revoker::Ca(ca) = revoke::revoker(&found.candidate.issued, self.config)? else {
            return Ok(notices::only_listed(name, found));
        };

        let key = found.key.as_ref();
        match issuer::revoke(&*self.cx.issuers, &ca, &found.chain, key, self.reason).await {
            Ok(()) => Ok(notices::revoked(name, found)),
            Err(error) => Err(notices::not_revoked(name, found, self.reason, error.into())),
        }
    }

    fn entries_for(&self, all: &[&Found]) -> Revocations {
        let now = self.cx.now();
        let mut news = Revocations::default();
        for Found { candidate, .. } in all {
            let issued = &candidate.issued;
            news.revoke(issued.fingerprint, issued.not_after, now);
            if revoke::key_may_have_leaked(self.reason) {
                news.bar(candidate.key, now);
            }
            if candidate.role == Role::Current {
                for &key in &self.next_keys {
                    news.bar(key, now);
                }
            }
        }
        news
    }

    /// A full disk must not keep a CA from hearing of the others, so a failure is only reported.
    async fn enter(&mut self, all: &[&Found]) {
        let news = self.entries_for(all);
        let is_new = |found: &&&Found| !self.entered.is_revoked(found.candidate.issued.fingerprint);
        let new: Vec<_> = all.iter().filter(is_new).copied().collect();
        self.entered.merge(&news);
        if let Err(problem) = self.store(news, &new).await {
            let context = format!("{}: the revocation is not saved", self.managed.name);
            self.outcome.problems.push(problem.context(context));
        }
    }

    async fn store(&self, news: Revocations, new: &[&Found]) -> Result<(), Problem> {
        let cause = self.reason.name();
        revocations::add(self.cx, news, cause).await?;

        // The list has told the history of the current one.
        for found in new {
            if found.candidate.role == Role::Current {
                continue;
            }
            let message = format!("revoked {} ({cause})", notices::label(found));
            let tell = |draft: &mut Draft| draft.tell(EventKind::Revoked, &message);
            let store = &self.cx.store;
            store
                .update(&self.managed.name, Durability::Soon, tell)
                .await?;
        }
        Ok(())
    }

    async fn tell_fleet(&mut self) {
        let name = &self.managed.name;
        if let Err(error) = fleet::revocations::tell(self.cx, name, &self.entered).await {
            self.outcome.warnings.push(format!(
                "{name}: the fleet hears of the revocation only at this host's next connection: \
                 {error}"
            ));
        }
    }
}

fn choose<'a>(
    cx: &Context,
    found: &'a [Found],
    wish: &Wish<'_>,
    list: &Revocations,
) -> Vec<&'a Found> {
    let candidates: Vec<_> = found.iter().map(|found| &found.candidate).collect();
    let chosen = revoke::choose(&candidates, wish, list, cx.now());

    let with_files = |chosen: &revoke::Candidate| {
        let mut found = found.iter();
        found.find(|found| found.candidate.issued == chosen.issued)
    };
    chosen.into_iter().filter_map(with_files).collect()
}

fn refuse_if_received(managed: &ManagedCertificate) -> Result<(), Problem> {
    let declaration = managed.config_status.declaration();
    if declaration.is_some_and(|declaration| declaration.receives()) {
        let problem = Problem::new("this host only receives it");
        return Err(problem.with_fix("revoke it on a host that declares its names"));
    }
    Ok(())
}

fn nothing_to_revoke(cx: &Context, managed: &ManagedCertificate, selection: &Selection) -> Problem {
    let name = &managed.name;
    match selection {
        Selection::Revision(revision) => Problem::new(format!("revision {revision} is not kept"))
            .with_fix(format!("`certkeeper history {name}` lists the revisions")),
        _ if cx.store.record(name).current.is_some() => {
            Problem::new("its certificate files are lost")
        }
        _ => Problem::new("there is no certificate to revoke"),
    }
}
