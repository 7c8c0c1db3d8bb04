//! The edits that attach and detach certificates. Lines that fall short are undone, and then written
//! anew. So a second run changes nothing.

mod detach;
mod existing;
mod rounds;
#[cfg(test)]
mod tests;
mod twins;
mod work;

use std::collections::{BTreeSet, HashMap};
use std::iter;

pub(super) use self::detach::detach;
use self::existing::{Existing, Lines};
pub(super) use self::existing::{redirects_in, tls_owners};
use self::twins::is_in_use;
use self::work::{Work, with_routes};
use super::draft::Draft;
use super::editor::{Dialect, Job};
use super::marks::Kind;
use super::sites::{Layout, Site};
use super::wanted::Wanted;
use crate::model::{CertificateName, Problem};

/// Which of a certificate's lines are written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    Route,
    /// The route, and TLS with the files that are there. A redirect waits for the new certificate.
    BeforeOrder,
}

/// Whether the certificate's files may take the place of those that a site has. Without a site:
/// whether they may be given to one that has no TLS.
pub(super) type IsReady<'a> = &'a dyn Fn(&Wanted, Option<&Site>) -> bool;

pub(super) struct Attach<'a> {
    pub dialect: &'a dyn Dialect,
    pub chosen: &'a [Wanted],
    /// These are attached already, and keep their routes.
    pub others: &'a [Wanted],
    pub scope: Scope,
    pub is_ready: IsReady<'a>,
}

/// What the edits leave to say.
#[derive(Default)]
pub(super) struct Outcome {
    /// These lack TLS lines, but their files are not ready.
    pub deferred: Vec<CertificateName>,
    /// These had a copy that was out of date.
    pub refreshed: BTreeSet<CertificateName>,
    pub redirected: BTreeSet<CertificateName>,
    /// These lose the redirect that they had.
    pub unredirected: BTreeSet<CertificateName>,
    pub warnings: Vec<Problem>,
}

/// Why an edit is not made, and whose it is if that is known.
#[derive(Clone)]
pub struct Refusal {
    pub certificate: Option<CertificateName>,
    pub problem: Problem,
}

pub(super) struct Refusals(pub Vec<Refusal>);

impl Refusal {
    pub(super) fn general(problem: Problem) -> Self {
        Self {
            certificate: None,
            problem,
        }
    }

    pub(super) fn of(name: &CertificateName, problem: Problem) -> Self {
        Self {
            certificate: Some(name.clone()),
            problem: problem.context(name),
        }
    }
}

impl From<Problem> for Refusals {
    fn from(problem: Problem) -> Self {
        Self(vec![Refusal::general(problem)])
    }
}

impl Refusals {
    pub fn unless_empty(refusals: Vec<Refusal>) -> Result<(), Self> {
        if refusals.is_empty() {
            return Ok(());
        }
        Err(Self(refusals))
    }
}

impl Attach<'_> {
    pub fn apply(&self, draft: &mut Draft) -> Result<Outcome, Refusals> {
        let twins = match self.scope {
            Scope::Route => HashMap::new(),
            Scope::All | Scope::BeforeOrder => twins::of(self.chosen, self.others)?,
        };
        if self.scope != Scope::All {
            existing::undo_broken_tls(draft, self.chosen)?;
        }

        let existing = Existing::new(&draft.layout, self.chosen.iter().chain(self.others));
        let mut work = Work::default();
        let mut refusals = Vec::new();
        for wanted in self.chosen {
            let twin = twins.get(&wanted.name).copied();
            if let Err(problem) = self.add_work(&mut work, &existing, wanted, twin) {
                refusals.push(Refusal::of(&wanted.name, problem));
            }
        }
        Refusals::unless_empty(refusals)?;

        let others = with_routes(&draft.layout, self.others);
        work.apply(self.dialect, draft, &others)?;
        Ok(work.outcome)
    }

    fn add_work(
        &self,
        work: &mut Work,
        existing: &Existing<'_>,
        wanted: &Wanted,
        twin: Option<&Wanted>,
    ) -> Result<(), Problem> {
        let layout = existing.layout;
        let needs = wanted.needs(layout)?;
        let lines = existing.lines_of(wanted, &needs);
        let job = || Job::from(wanted.remembering(&needs));

        let lacks_route =
            !needs.unreachable.is_empty() || !wanted.sites_without_route(layout, &needs).is_empty();
        if lacks_route || fall_short(&lines, Kind::Route) {
            work.undone.extend(&lines, Kind::Route);
        }
        work.routes.push(job());
        if !wanted.has_tls || self.scope == Scope::Route {
            return Ok(());
        }

        // Either of two twins may have written the lines of both.
        let twin_lines =
            twin.and_then(|twin| Some(existing.lines_of(twin, &twin.needs(layout).ok()?)));
        let both = || iter::once(&lines).chain(&twin_lines);
        let is_outdated = both().any(Lines::has_outdated_copy);
        let has_lost_a_name = both().any(|lines| !lines.names_lacking_in(wanted).is_empty());
        let lacks_tls = !needs.unsecured.is_empty()
            || !wanted
                .sites_with_other_certificate(layout, &needs)
                .is_empty();

        if lacks_tls || is_outdated || has_lost_a_name || fall_short(&lines, Kind::Tls) {
            let twin = twin.filter(|twin| is_in_use(layout, twin) || self.joins(layout, twin));
            let larger = twin.filter(|twin| twins::is_larger(twin, wanted));
            let mut written = iter::once(wanted).chain(larger);
            if !written.all(|wanted| self.may_write_tls(layout, wanted)) {
                work.outcome.deferred.push(wanted.name.clone());
                return Ok(());
            }
            work.add_tls(existing, wanted, twin)?;
        }
        if is_outdated {
            work.outcome.refreshed.insert(wanted.name.clone());
        }

        if self.scope == Scope::All {
            work.undone.extend_with_foreign(&lines, Kind::Redirect);
            if wanted.redirect.unwrap_or_else(|| lines.have_redirect()) {
                work.add_redirect(job(), &needs.unredirected);
            } else if lines.have_redirect() {
                work.outcome.unredirected.insert(wanted.name.clone());
                work.undone.extend(&lines, Kind::Redirect);
            }
        }
        Ok(())
    }

    /// Whether its files are ready for all the sites that lack them.
    fn may_write_tls(&self, layout: &Layout, wanted: &Wanted) -> bool {
        let needs = wanted.needs(layout).unwrap_or_default();
        let to_replace = wanted.sites_with_other_certificate(layout, &needs);
        let may_replace = |site: &usize| (self.is_ready)(wanted, Some(&layout.sites[*site]));
        (self.is_ready)(wanted, None) && to_replace.keys().all(may_replace)
    }

    /// Whether a twin gets its TLS lines in this very edit.
    fn joins(&self, layout: &Layout, twin: &Wanted) -> bool {
        let is_chosen = self.chosen.iter().any(|other| other.name == twin.name);
        let Ok(needs) = twin.needs(layout) else {
            return false;
        };

        let mut sites = needs
            .secured
            .iter()
            .map(|(_, serving)| &layout.sites[serving.site]);
        is_chosen
            && (self.is_ready)(twin, None)
            && sites.all(|site| (self.is_ready)(twin, Some(site)))
    }
}

fn fall_short(lines: &Lines<'_>, kind: Kind) -> bool {
    lines.are_misplaced(kind) || lines.have_broken_route(kind)
}
