//! The one check of a chain: a path that is valid now can be built from it (RFC 5280, section 6).
//!
//! The order of the certificates does not matter, and neither do extra ones. A path may end below
//! its root, since a private root need not be known to this host.

mod search;
#[cfg(test)]
pub mod tests;

use super::chain::Chain;
use super::constraints;
use super::leaf::Leaf;
use crate::model::{Identifier, Problem, Timestamp};

/// The best way from a leaf towards a root. [`Path::check`] says whether it is good enough.
#[derive(Clone, Debug)]
pub struct Path {
    /// What a server is to send: the certificates that were given and are needed, in order.
    chain: Chain,
    /// What clients go by, from the leaf's issuer up. Where a known root does better than a
    /// cross-signature in `chain`, it stands here in its place.
    issuers: Vec<Leaf>,
    /// Whether other certificates were given besides the leaf.
    had_candidates: bool,
    /// `None` if the issuers' dates are not judged.
    now: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("the intermediate certificate {subject} is missing")]
    MissingIssuer { subject: String },
    #[error("its issuer {subject} expired at {at}")]
    Expired { subject: String, at: Timestamp },
    #[error("its issuer {subject} is not valid before {until}")]
    NotYetValid { subject: String, until: Timestamp },
    #[error("its issuer {subject} is not a CA certificate")]
    NotACa { subject: String },
    #[error("its issuer {subject} does not allow so many intermediates below it")]
    TooDeep { subject: String },
    #[error("the name constraints of its issuer {subject} exclude {name}")]
    ExcludedName { subject: String, name: Identifier },
}

impl From<PathError> for Problem {
    fn from(error: PathError) -> Self {
        Self::new(error)
    }
}

impl Path {
    /// `roots` gives the self-signed certificates that clients are known to have. It is called only
    /// if they can change the result, which is seldom.
    pub fn find(
        leaf: &Leaf,
        candidates: &[Leaf],
        now: Timestamp,
        roots: impl FnOnce() -> Vec<Leaf>,
    ) -> Self {
        let given = search::best(leaf, candidates, &[], judged_at(leaf, now));
        if given.check().is_ok() && given.ends_early().is_none() && !given.is_bare() {
            return given;
        }

        let rooted = search::best(leaf, candidates, &roots(), given.now);
        if rooted.rank() < given.rank() {
            return given;
        }
        if given.check().is_err() {
            return rooted;
        }
        // A cross-signature stays while it is valid: older clients need it.
        Self {
            chain: given.chain,
            ..rooted
        }
    }

    /// For where the time does not count.
    pub fn longest_lasting(leaf: &Leaf, candidates: &[Leaf]) -> Self {
        search::best(leaf, candidates, &[], None)
    }

    /// Checks the certificates that a server has `sent` with the leaf of `ours`. It may send
    /// another chain than ours, and may leave out what clients have as `roots`.
    pub fn presented(
        ours: &Chain,
        sent: &[Leaf],
        roots: &[Leaf],
        now: Timestamp,
    ) -> Result<Self, PathError> {
        let leaf = ours.leaf();
        let mut path = search::best(leaf, sent, roots, judged_at(leaf, now));
        path.had_candidates = false;
        path.check()?;

        let top = path.top();
        let is_needed = |issuer: &&Leaf| !issuer.is_self_signed() && top.is_issued_by(issuer);
        match ours.issuers().iter().find(is_needed) {
            Some(missing) if !top.is_self_signed() => Err(PathError::MissingIssuer {
                subject: missing.subject.clone(),
            }),
            _ => Ok(path),
        }
    }

    /// Drops an issuer above the first that had expired when the CA sent it. Below an unknown root
    /// that is taken for the cross-signature of a root, which nothing in it would show.
    #[must_use]
    pub fn without_lapsed_cross_signature(mut self, sent_at: Timestamp) -> Self {
        let mut issuers = self.issuers.iter();
        let lapsed = issuers.position(|issuer| issuer.not_after <= sent_at);
        if let Some(position @ 1..) = lapsed
            && !self.top().is_self_signed()
        {
            self.issuers.truncate(position);
            self.chain = Chain::with_issuers(self.chain.leaf().clone(), self.issuers.clone());
        }
        self
    }

    /// The leaf's own dates and names are for the caller to judge.
    pub fn check(&self) -> Result<(), PathError> {
        let leaf = self.chain.leaf();
        if self.is_bare() && self.had_candidates {
            return Err(PathError::MissingIssuer {
                subject: leaf.issuer.clone(),
            });
        }

        let mut intermediates_below = 0;
        for issuer in &self.issuers {
            check_rights(issuer, intermediates_below, leaf)?;
            if let Some(now) = self.now {
                check_dates(issuer, now)?;
            }
            if issuer.subject != issuer.issuer {
                intermediates_below += 1;
            }
        }
        Ok(())
    }

    /// Whether nothing is known of the leaf's issuer. Only a private root can make up for that.
    pub fn is_bare(&self) -> bool {
        self.issuers.is_empty() && !self.chain.leaf().is_self_signed()
    }

    /// The intermediate among `others` that the path needs to go on, unless one of `roots` ends it.
    /// One that ends before the leaf is no loss.
    pub fn lacks<'a>(
        &self,
        others: &'a [Leaf],
        roots: impl FnOnce() -> Vec<Leaf>,
    ) -> Option<&'a Leaf> {
        let top = self.top();
        if top.is_self_signed() {
            return None;
        }

        let has_signed_top =
            |issuer: &Leaf| top.names_as_issuer(issuer) && top.is_issued_by(issuer);
        let missing = others.iter().find(|other| {
            !other.is_self_signed()
                && other.not_after >= self.chain.leaf().not_after
                && has_signed_top(other)
        })?;
        (!roots().iter().any(has_signed_top)).then_some(missing)
    }

    /// The issuer that ends first, if that is before the leaf does.
    pub fn ends_early(&self) -> Option<&Leaf> {
        let first = self.issuers.iter().min_by_key(|issuer| issuer.not_after)?;
        (first.not_after < self.chain.leaf().not_after).then_some(first)
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    pub fn into_chain(self) -> Chain {
        self.chain
    }

    fn top(&self) -> &Leaf {
        self.issuers.last().unwrap_or(self.chain.leaf())
    }

    /// A greater one is better. Of two that are not valid, that is the one that gets further.
    fn rank(&self) -> (bool, Option<usize>, Timestamp) {
        let has_lapsed = |issuer| {
            self.now
                .is_some_and(|now| check_dates(issuer, now).is_err())
        };
        let first_lapsed = self.issuers.iter().position(has_lapsed);
        let first_to_end = self.ends_early().unwrap_or(self.chain.leaf());
        (self.check().is_ok(), first_lapsed, first_to_end.not_after)
    }
}

/// While the leaf itself is not valid, either it is useless or the clock is wrong, and the dates of
/// its issuers add nothing.
fn judged_at(leaf: &Leaf, now: Timestamp) -> Option<Timestamp> {
    let is_valid = !leaf.not_before.is_ahead_of(now) && now < leaf.not_after;
    is_valid.then_some(now)
}

fn check_dates(issuer: &Leaf, now: Timestamp) -> Result<(), PathError> {
    if issuer.not_after <= now {
        return Err(PathError::Expired {
            subject: issuer.subject.clone(),
            at: issuer.not_after,
        });
    }
    if issuer.not_before.is_ahead_of(now) {
        return Err(PathError::NotYetValid {
            subject: issuer.subject.clone(),
            until: issuer.not_before,
        });
    }
    Ok(())
}

fn check_rights(issuer: &Leaf, intermediates_below: u32, leaf: &Leaf) -> Result<(), PathError> {
    let subject = || issuer.subject.clone();
    // Old roots have no extensions at all, and clients trust them as they are.
    if !issuer.is_self_signed() && !constraints::may_sign(issuer) {
        return Err(PathError::NotACa { subject: subject() });
    }
    if constraints::path_length(issuer).is_some_and(|limit| intermediates_below > limit) {
        return Err(PathError::TooDeep { subject: subject() });
    }
    if let Some(name) = constraints::first_excluded(issuer, &leaf.names) {
        return Err(PathError::ExcludedName {
            subject: subject(),
            name: name.clone(),
        });
    }
    Ok(())
}
