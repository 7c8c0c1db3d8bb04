//! What one edit undoes, and what it then writes.

use super::existing::{Existing, RegionSet};
use super::{Outcome, Refusals, rounds, twins};
use crate::model::{Identifier, Problem};
use crate::pki::covers;
use crate::web_server::draft::Draft;
use crate::web_server::editor::{Dialect, Job};
use crate::web_server::marks::Kind;
use crate::web_server::sites::Layout;
use crate::web_server::wanted::Wanted;

#[derive(Default)]
pub(super) struct Work {
    pub undone: RegionSet,
    pub routes: Vec<Job>,
    tls: Vec<Job>,
    /// For the names that only one of two twins has. They get what the others leave of a site.
    later_tls: Vec<Job>,
    redirects: Vec<Job>,
    pub outcome: Outcome,
}

impl Work {
    /// The lines of twins are written by the larger one. A name gets only the pairs that are valid
    /// for it, since a client may choose either algorithm.
    pub fn add_tls(
        &mut self,
        existing: &Existing<'_>,
        wanted: &Wanted,
        twin: Option<&Wanted>,
    ) -> Result<(), Problem> {
        let Some(twin) = twin else {
            let job = self.undo_tls(existing, wanted)?;
            self.tls.push(job);
            return Ok(());
        };
        let is_for_both =
            |job: &Job| job.wanted.name == twin.name || job.wanted.name == wanted.name;
        if self.tls.iter().any(is_for_both) {
            return Ok(());
        }

        let (larger, smaller) = if twins::is_larger(twin, wanted) {
            (twin, wanted)
        } else {
            (wanted, twin)
        };
        let shared_names = smaller.names();

        let mut shared = self.undo_tls_of_twins(existing, larger, smaller)?;
        shared
            .wanted
            .retain_names(|name| shared_names.contains(name));
        shared.wanted.twin = Some(smaller.pair.clone());
        self.tls.push(shared);

        let mut rest = self.undo_tls_of_twins(existing, larger, smaller)?;
        rest.wanted
            .retain_names(|name| !shared_names.contains(name));
        if !rest.wanted.names().is_empty() && rest.wanted.needs(existing.layout).is_ok() {
            self.later_tls.push(rest);
        }
        Ok(())
    }

    /// For a certificate whose twin is detached.
    pub fn add_tls_alone(
        &mut self,
        existing: &Existing<'_>,
        wanted: &Wanted,
        twin: &Wanted,
    ) -> Result<(), Problem> {
        let mut job = self.undo_tls_of_twins(existing, wanted, twin)?;

        // A copy for the names of the twin alone has no successor.
        let names = wanted.names();
        let copies = &mut job.earlier.copies;
        copies.retain(|copy| copy.names.iter().any(|name| covers(&names, name)));
        self.tls.push(job);
        Ok(())
    }

    fn undo_tls_of_twins(
        &mut self,
        existing: &Existing<'_>,
        wanted: &Wanted,
        twin: &Wanted,
    ) -> Result<Job, Problem> {
        let mut job = self.undo_tls(existing, wanted)?;
        job.earlier.join(self.undo_tls(existing, twin)?.earlier);

        // Where two copies become one, that keeps the changes of the first.
        job.earlier.copies.sort_by_key(|copy| !copy.is_amended());
        Ok(job)
    }

    /// Returns the job that writes them again.
    fn undo_tls(&mut self, existing: &Existing<'_>, wanted: &Wanted) -> Result<Job, Problem> {
        let needs = wanted.needs(existing.layout)?;
        let lines = existing.lines_of(wanted, &needs);
        self.undone.extend(&lines, Kind::Tls);
        Ok(Job {
            wanted: wanted.remembering(&needs),
            earlier: lines.earlier(),
        })
    }

    pub fn add_redirect(&mut self, job: Job, unredirected: &[Identifier]) {
        for name in unredirected {
            let what = format!(
                "{name} is not redirected, since it has TLS only on an address of the loopback \
                 interface"
            );
            self.outcome.warnings.push(Problem::new(what));
        }
        self.outcome.redirected.insert(job.wanted.name.clone());
        self.redirects.push(job);
    }

    pub fn apply(
        &self,
        dialect: &dyn Dialect,
        draft: &mut Draft,
        others: &[Job],
    ) -> Result<(), Refusals> {
        let copies = self.tls.iter().flat_map(|job| &job.earlier.copies);
        let copies: Vec<_> = copies.map(|copy| copy.body.as_str()).collect();
        draft.undo_with_copies(|path, region| self.undone.has(path, region), &copies)?;

        rounds::add_routes(dialect, draft, &self.routes, others)?;
        rounds::add_tls(dialect, draft, &self.tls)?;
        rounds::add_tls(dialect, draft, &self.later_tls)?;
        rounds::set_redirects(dialect, draft, &self.redirects)?;
        Ok(draft.undo_unused()?)
    }
}

/// Those that have a route now, and so must have one afterwards.
pub(super) fn with_routes(layout: &Layout, certificates: &[Wanted]) -> Vec<Job> {
    let mut jobs = Vec::new();
    for wanted in certificates {
        if let Ok(needs) = wanted.needs(layout)
            && wanted.sites_without_route(layout, &needs).is_empty()
        {
            jobs.push(Job::from(wanted.remembering(&needs)));
        }
    }
    jobs
}
