//! The edits that attach and detach certificates. Lines that fall short are undone, and then written
//! anew. So a second run changes nothing.

mod existing;
mod rounds;

use std::collections::{BTreeSet, HashMap};

use self::existing::{Existing, RegionSet};
pub(super) use self::existing::{redirects_in, tls_owners};
use super::draft::Draft;
use super::editor::{Dialect, Job};
use super::marks::Kind;
use super::sites::{Layout, Site};
use super::wanted::Wanted;
use crate::model::{CertificateName, Identifier, Problem};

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

/// What is undone, and what is then written.
#[derive(Default)]
struct Work {
    undone: RegionSet,
    routes: Vec<Job>,
    tls: Vec<Job>,
    redirects: Vec<Job>,
    outcome: Outcome,
}

impl Attach<'_> {
    pub fn apply(&self, draft: &mut Draft) -> Result<Outcome, Refusals> {
        let twins = self.twins()?;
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

    /// A site has one certificate for each algorithm. Two more would take it from each other for
    /// ever.
    fn twins(&self) -> Result<HashMap<&CertificateName, &Wanted>, Refusals> {
        let mut twins = HashMap::new();
        if self.scope == Scope::Route {
            return Ok(twins);
        }

        let mut owners = HashMap::<Identifier, Vec<&Wanted>>::new();
        for wanted in self.others.iter().chain(self.chosen) {
            for name in wanted.names().into_iter().filter(|_| wanted.has_tls) {
                owners.entry(name).or_default().push(wanted);
            }
        }

        let mut refusals = Vec::new();
        for wanted in self.chosen.iter().filter(|wanted| wanted.has_tls) {
            for name in wanted.names() {
                let mut rivals = owners[&name].clone();
                rivals.retain(|other| other.name != wanted.name);
                match rivals[..] {
                    [] => {}
                    [other] if are_twins(wanted, other) => {
                        twins.insert(&wanted.name, other);
                    }
                    [other, ..] => {
                        refusals.push(Refusal::of(&wanted.name, shared_name(&name, other)));
                        break;
                    }
                }
            }
        }
        Refusals::unless_empty(refusals)?;
        Ok(twins)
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
        if lacks_route || lines.are_misplaced(Kind::Route) {
            work.undone.extend(&lines, Kind::Route);
        }
        work.routes.push(job());
        if !wanted.has_tls || self.scope == Scope::Route {
            return Ok(());
        }

        let to_replace = wanted.sites_with_other_certificate(layout, &needs);
        let is_outdated = lines.has_outdated_copy();
        let lacks_tls = !to_replace.is_empty() || !needs.unsecured.is_empty();
        if lacks_tls || is_outdated || lines.are_misplaced(Kind::Tls) || lines.have_lost_a_name() {
            let may_replace = |site: &usize| (self.is_ready)(wanted, Some(&layout.sites[*site]));
            if !(self.is_ready)(wanted, None) || !to_replace.keys().all(may_replace) {
                work.outcome.deferred.push(wanted.name.clone());
                return Ok(());
            }

            let twin = twin.filter(|twin| is_in_use(layout, twin) || self.joins(layout, twin));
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

/// Undoes the edits of `owners`. One of the `others` that relied on their lines gets its own.
pub(super) fn detach(
    dialect: &dyn Dialect,
    draft: &mut Draft,
    owners: &BTreeSet<String>,
    detached: &[Wanted],
    others: &[Wanted],
) -> Result<(), Refusals> {
    let existing = Existing::new(&draft.layout, detached.iter().chain(others));
    let mut work = Work::default();
    for owner in owners {
        work.undone.add_all_of(owner);
    }

    for other in others {
        let twin = detached.iter().find(|twin| are_twins(other, twin));
        if let Some(twin) = twin
            && is_in_use(&draft.layout, other)
        {
            let mut job = work.undo_tls(&existing, other)?;
            job.earlier.join(work.undo_tls(&existing, twin)?.earlier);
            work.tls.push(job);
        }
    }

    let others = with_routes(&draft.layout, others);
    work.apply(dialect, draft, &others)
}

impl Work {
    /// The lines of twins lie in one place, and are written by one of the two.
    fn add_tls(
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
        if self.tls.iter().any(|job| job.wanted.name == twin.name) {
            return Ok(());
        }

        let mut job = self.undo_tls(existing, wanted)?;
        job.earlier.join(self.undo_tls(existing, twin)?.earlier);
        job.wanted.twin = Some(twin.pair.clone());
        self.tls.push(job);
        Ok(())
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

    fn add_redirect(&mut self, job: Job, unredirected: &[Identifier]) {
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

    fn apply(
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
        rounds::set_redirects(dialect, draft, &self.redirects)?;
        Ok(draft.undo_unused()?)
    }
}

/// Those that have a route now, and so must have one afterwards.
fn with_routes(layout: &Layout, certificates: &[Wanted]) -> Vec<Job> {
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

fn is_in_use(layout: &Layout, wanted: &Wanted) -> bool {
    let Ok(needs) = wanted.needs(layout) else {
        return false;
    };
    let mut secured = needs.secured.iter();
    secured.any(|(_, serving)| wanted.is_used_by(&layout.sites[serving.site]))
}

fn are_twins(one: &Wanted, other: &Wanted) -> bool {
    let names = |wanted: &Wanted| BTreeSet::from_iter(wanted.names());
    one.has_tls
        && other.has_tls
        && one.pair.is_rsa != other.pair.is_rsa
        && names(one) == names(other)
}

fn shared_name(name: &Identifier, other: &Wanted) -> Problem {
    let what = format!(
        "{name} is also in the certificate {}. A site has only one, or an RSA and an ECDSA one \
         for the same names",
        other.name
    );
    Problem::new(what).with_fix("take the name or `web_server` off one of them")
}
