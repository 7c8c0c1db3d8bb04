//! Which names an order has failed for, and which of those are left out for it.

use crate::model::order::{Blame, IssuerError, IssuerErrorKind};
use crate::model::{Identifier, Record};
use crate::plan::Declaration;

/// A name that an order has failed for.
#[derive(Clone, Debug)]
pub struct FailedName<'a> {
    pub name: &'a Identifier,
    pub reason: String,
}

/// What may have made a name fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureOrigin {
    /// It lay in the name's DNS, or another name has fared better.
    TheName,
    /// It may be an outage of this host.
    Unknown,
}

/// The names that have caused an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Culprits<'a> {
    /// It has another cause, or concerns all names alike.
    None,
    Known(Vec<&'a Identifier>),
    /// The CA refuses some name, and does not say which.
    Untold,
}

pub fn culprits<'a>(error: &IssuerError, ordered: &'a [Identifier]) -> Culprits<'a> {
    let is_limit = matches!(error.kind, IssuerErrorKind::RateLimited { .. });
    let blamed: Vec<_> = match &error.blame {
        Blame::Nobody | Blame::CompromisedKey => return Culprits::None,
        Blame::Listed(listed) => named(ordered, listed),
        Blame::Mentioned(mentioned) if is_limit => limited(ordered, mentioned),
        // The words go on to other names, such as the domain that has the CAA record.
        Blame::Mentioned(mentioned) => mentioned
            .chunks(1)
            .map(|name| named(ordered, name))
            .find(|found| !found.is_empty())
            .unwrap_or_default(),
    };

    if blamed.len() == ordered.len() {
        Culprits::None
    } else if !blamed.is_empty() {
        Culprits::Known(blamed)
    } else if error.kind == IssuerErrorKind::Refused && ordered.len() > 1 {
        Culprits::Untold
    } else {
        Culprits::None
    }
}

/// The ordered names that are meant. Not every CA gives a wildcard its star.
fn named<'a>(ordered: &'a [Identifier], told: &[Identifier]) -> Vec<&'a Identifier> {
    let is_meant_by = |name: &Identifier, told: &Identifier| {
        name == told || (!ordered.contains(told) && name.base() == told.to_string())
    };
    let is_meant = |name: &&Identifier| told.iter().any(|told| is_meant_by(name, told));
    ordered.iter().filter(is_meant).collect()
}

/// The ordered names that a limit counts for. One that names none of them is for a whole domain.
fn limited<'a>(ordered: &'a [Identifier], mentioned: &[Identifier]) -> Vec<&'a Identifier> {
    let exact = named(ordered, mentioned);
    if !exact.is_empty() {
        return exact;
    }

    let is_below = |name: &&Identifier| {
        let name = name.to_string();
        let mut domains = mentioned.iter();
        domains.any(|domain| name.ends_with(&format!(".{domain}")))
    };
    ordered.iter().filter(is_below).collect()
}

/// Those of the failed names that are to be left out.
///
/// An outage of this host must not cost the certificate a name that it has. Nor must a failure
/// that a required name shares: the renewal would be put off, and that would hide the failure.
pub fn to_omit<'a>(
    declaration: &Declaration,
    record: &Record,
    failed: &[FailedName<'a>],
    origin: FailureOrigin,
) -> Vec<FailedName<'a>> {
    let is_optional = |failed: &FailedName<'a>| declaration.optional.contains(failed.name);
    let is_own_doing = origin == FailureOrigin::TheName;
    let has_required_name_failed = !failed.iter().all(is_optional);

    let may_omit = |failed: &&FailedName<'a>| match record.usable() {
        _ if !is_optional(failed) => false,
        None => is_own_doing,
        Some(current) if !current.request.names.contains(failed.name) => true,
        Some(_) => is_own_doing && !has_required_name_failed,
    };
    failed.iter().filter(may_omit).cloned().collect()
}

/// The search for the names that a CA refuses to take an order for, by halving.
pub struct Search<'a> {
    /// The last is asked for next.
    groups: Vec<Vec<&'a Identifier>>,
    tries_left: usize,
    refused: Vec<&'a Identifier>,
}

impl<'a> Search<'a> {
    /// Enough for one name in a hundred. Any more are found by the next search.
    const TRIES: usize = 16;

    pub fn new(declaration: &Declaration, ordered: &'a [Identifier]) -> Self {
        let (optional, required): (Vec<_>, Vec<_>) = ordered
            .iter()
            .partition(|name| declaration.optional.contains(name));

        let mut groups = Vec::new();
        if !optional.is_empty() {
            groups.push(optional);
            groups.extend((!required.is_empty()).then_some(required));
        }
        Self {
            groups,
            tries_left: Self::TRIES,
            refused: Vec::new(),
        }
    }

    /// The names to ask for next.
    pub fn next_group(&mut self) -> Option<Vec<&'a Identifier>> {
        self.tries_left = self.tries_left.checked_sub(1)?;
        self.groups.pop()
    }

    pub fn note_refusal(&mut self, declaration: &Declaration, mut group: Vec<&'a Identifier>) {
        if group
            .iter()
            .any(|name| !declaration.optional.contains(name))
        {
            // Leaving names out cannot help.
            self.groups.clear();
        } else if group.len() == 1 {
            self.refused.append(&mut group);
        } else {
            let second_half = group.split_off(group.len() / 2);
            self.groups.extend([second_half, group]);
        }
    }

    pub fn refused(self) -> Vec<&'a Identifier> {
        self.refused
    }
}
