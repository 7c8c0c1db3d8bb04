//! Bringing a record and the fleet's document into step. `plan::fleet` says how.

use super::{fetch, receive, revocations, shared_attempt};
use crate::jobs::issue::job::IssueJob;
use crate::jobs::reconcile::inspector;
use crate::jobs::{Context, Control, JobError};
use crate::model::fleet::{Document, SharedCertificate};
use crate::model::{Draft, Issued, Problem, Revision};
use crate::pki::Key;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::{self, FleetView, SyncStep, document, follow};
use crate::store::db::Durability;
use crate::store::files::StoredRevision;

/// Ends as interrupted if it has written to etcd: that is progress, which the record does not show.
pub async fn sync(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    cx.store.settle(&managed.name).await?;
    let Some(job) = IssueJob::new(cx, managed, control) else {
        return Ok(());
    };

    let mut sync = SyncRun {
        job,
        has_written: false,
    };
    sync.run().await?;

    if sync.has_written {
        return Err(JobError::Cancelled);
    }
    Ok(())
}

struct SyncRun<'a> {
    job: IssueJob<'a>,
    has_written: bool,
}

impl SyncRun<'_> {
    /// Each step is needed once. If one comes up again, the fleet has moved on meanwhile, and the
    /// scheduler starts another job. Only following is repeated, for as long as it changes the
    /// record, since any other step can give it more to do.
    async fn run(&mut self) -> Result<(), JobError> {
        let job = self.job;
        let mut taken = Vec::new();
        let mut has_read_files = false;

        loop {
            // Before every step, since a section that has fetched takes nothing over.
            receive::follow_rename(job).await?;
            let Some(seen) = receive::seen(job.cx, job.managed) else {
                break;
            };
            let Some(step) = job.plan(|facts| fleet::next_sync_step(facts, &seen)) else {
                break;
            };

            if step == SyncStep::Follow {
                let before = job.record();
                self.take(step, &seen).await?;
                if job.record() == before {
                    break;
                }
            } else if !has_read_files {
                // The files may know of a revision or an order that the store has lost.
                inspector::reconcile_one(job.cx, job.managed).await?;
                has_read_files = true;
            } else if taken.contains(&step) {
                break;
            } else {
                self.take(step, &seen).await?;
                taken.push(step);
            }
        }
        Ok(())
    }

    async fn take(&mut self, step: SyncStep, seen: &FleetView) -> Result<(), JobError> {
        let job = self.job;
        let record = job.record();
        match step {
            SyncStep::NoteReception => receive::note(job, seen).await,
            SyncStep::OfferCertificate => self.offer_certificate(seen).await,
            SyncStep::TellRevocation => self.tell_revocation(seen).await,
            SyncStep::Fetch => fetch::fetch(job, &seen.document).await,
            SyncStep::TakeRevocation => Ok(revocations::take_from(job.cx, &seen.document).await?),
            SyncStep::TellForce => {
                let now = job.cx.now();
                self.edit(seen, |latest| document::tell_force(latest, &record, now))
                    .await
            }
            SyncStep::CancelForce => self.edit(seen, document::cancel_force).await,
            SyncStep::OfferAttempt => self.offer_attempt(seen).await,
            SyncStep::Yield => match &record.attempt {
                Some(attempt) => shared_attempt::leave(job, attempt.number, &seen.document).await,
                None => Ok(()),
            },
            SyncStep::Follow => {
                let follow = |draft: &mut Draft| {
                    follow::follow(draft, &seen.document, job.declaration, job.control.options);
                };
                Ok(job
                    .cx
                    .store
                    .update(job.name(), Durability::Soon, follow)
                    .await?)
            }
        }
    }

    async fn offer_certificate(&mut self, seen: &FleetView) -> Result<(), JobError> {
        let record = self.job.record();
        let Some(current) = &record.current else {
            return Ok(());
        };

        let pair = read_pair(self.job, current).await?;
        let revocations = self.job.cx.store.revocations();
        self.edit(seen, |latest| {
            document::offer_certificate(latest, &pair, &record, &revocations);
        })
        .await
    }

    async fn tell_revocation(&mut self, seen: &FleetView) -> Result<(), JobError> {
        let cx = self.job.cx;
        let list = cx.store.revocations();
        let own = self.job.record().current.clone();

        let tell = |latest: &mut Document| {
            let key = revocations::public_key(latest);
            document::mark_if_revoked(latest, key, &list);
            if let Some(own) = &own
                && list.is_revoked(own.fingerprint)
            {
                latest.revoke(own.fingerprint);
            }
        };
        self.edit(seen, tell).await
    }

    async fn offer_attempt(&mut self, seen: &FleetView) -> Result<(), JobError> {
        let record = self.job.record();
        let Some(attempt) = &record.attempt else {
            return Ok(());
        };

        let folder = self.job.folder();
        let key = self
            .job
            .cx
            .read_blocking(move || Ok(folder.pending_key()?))
            .await?;
        let shared = shared_attempt::share(self.job, attempt, key.as_ref());
        self.edit(seen, |latest| {
            document::offer_attempt(latest, &shared, &seen.document);
        })
        .await
    }

    async fn edit(
        &mut self,
        seen: &FleetView,
        change: impl Fn(&mut Document),
    ) -> Result<(), JobError> {
        if let Some(key) = &seen.key {
            self.has_written |= self.job.cx.fleet.edit(key, change).await?;
        }
        Ok(())
    }
}

/// The current revision, as the fleet keeps it.
async fn read_pair(job: IssueJob<'_>, current: &Issued) -> Result<SharedCertificate, Problem> {
    let folder = job.folder();
    let revision = current.revision;
    let stored = job
        .cx
        .read_blocking(move || Ok(folder.load(revision)?))
        .await?;
    let Some(StoredRevision { chain, key, .. }) = stored.filter(StoredRevision::is_whole) else {
        return Err(Problem::new(format!(
            "the files of revision {revision} are lost"
        )));
    };

    Ok(SharedCertificate {
        issued: Issued {
            revision: Revision::default(),
            adopted: false,
            ..current.clone()
        },
        chain: chain.fullchain_pem(),
        key: key.as_ref().map(Key::to_pem),
    })
}
