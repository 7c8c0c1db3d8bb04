//! A name has one certificate, or twins: an RSA and an ECDSA one. One twin may have more names than
//! the other, since they gain a name one after the other.

use std::collections::HashMap;

use super::{Refusal, Refusals};
use crate::model::{CertificateName, Identifier, Problem};
use crate::web_server::sites::Layout;
use crate::web_server::wanted::Wanted;

/// The certificates that want TLS, by each of their names.
type Owners<'a> = HashMap<Identifier, Vec<&'a Wanted>>;

/// The twins of the chosen. Any other two that share a name would take it from each other for ever.
pub(super) fn of<'a>(
    chosen: &'a [Wanted],
    others: &'a [Wanted],
) -> Result<HashMap<&'a CertificateName, &'a Wanted>, Refusals> {
    let mut owners = Owners::new();
    for wanted in others.iter().chain(chosen).filter(|wanted| wanted.has_tls) {
        for name in wanted.names() {
            owners.entry(name).or_default().push(wanted);
        }
    }

    let mut twins = HashMap::new();
    let mut refusals = Vec::new();
    for wanted in chosen.iter().filter(|wanted| wanted.has_tls) {
        match twin_of(&owners, wanted) {
            Ok(twin) => twins.extend(twin.map(|twin| (&wanted.name, twin))),
            Err(problem) => refusals.push(Refusal::of(&wanted.name, problem)),
        }
    }
    Refusals::unless_empty(refusals)?;
    Ok(twins)
}

fn twin_of<'a>(owners: &Owners<'a>, wanted: &Wanted) -> Result<Option<&'a Wanted>, Problem> {
    let Some((name, twin)) = rival(owners, wanted, wanted) else {
        return Ok(None);
    };
    if !are_twins(wanted, twin) {
        return Err(shared_name(&name, twin));
    }

    match rival(owners, wanted, twin).or_else(|| rival(owners, twin, wanted)) {
        Some((name, third)) => Err(shared_name(&name, third)),
        None => Ok(Some(twin)),
    }
}

/// Another certificate than these two that has a name of the first, and that name.
fn rival<'a>(
    owners: &Owners<'a>,
    wanted: &Wanted,
    known: &Wanted,
) -> Option<(Identifier, &'a Wanted)> {
    wanted.names().into_iter().find_map(|name| {
        let mut all = owners.get(&name)?.iter().copied();
        let other = all.find(|other| other.name != wanted.name && other.name != known.name)?;
        Some((name, other))
    })
}

pub(super) fn are_twins(one: &Wanted, other: &Wanted) -> bool {
    one.has_tls
        && other.has_tls
        && one.pair.is_rsa != other.pair.is_rsa
        && (has_names_of(one, other) || has_names_of(other, one))
}

pub(super) fn is_larger(one: &Wanted, twin: &Wanted) -> bool {
    !has_names_of(twin, one)
}

fn has_names_of(one: &Wanted, other: &Wanted) -> bool {
    let names = one.names();
    other.names().iter().all(|name| names.contains(name))
}

pub(super) fn is_in_use(layout: &Layout, wanted: &Wanted) -> bool {
    let Ok(needs) = wanted.needs(layout) else {
        return false;
    };
    let mut secured = needs.secured.iter();
    secured.any(|(_, serving)| wanted.is_used_by(&layout.sites[serving.site]))
}

fn shared_name(name: &Identifier, other: &Wanted) -> Problem {
    let what = format!(
        "{name} is also in the certificate {}. A site has only one, or an RSA and an ECDSA one \
         of which one has all names of the other",
        other.name
    );
    Problem::new(what).with_fix("take the name or `web_server` off one of them")
}
