//! What a CA's certificate allows the certificates below it (RFC 5280, section 4.2.1).

use std::net::IpAddr;

use x509_parser::extensions::{GeneralName, GeneralSubtree, NameConstraints};

use super::leaf::{self, Leaf};
use crate::model::Identifier;

/// The first of the names that the CA's name constraints rule out.
pub(super) fn first_excluded<'a>(ca: &Leaf, names: &'a [Identifier]) -> Option<&'a Identifier> {
    let certificate = leaf::parse(&ca.der).ok()?;
    let constraints = certificate.name_constraints().ok()??.value;
    names.iter().find(|name| !allows(constraints, name))
}

/// Whether it is marked as a CA, and its key usage allows it to sign certificates.
pub(super) fn may_sign(ca: &Leaf) -> bool {
    let Ok(certificate) = leaf::parse(&ca.der) else {
        return false;
    };
    let usage = certificate.key_usage();
    let has_usage = usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
    certificate.is_ca() && has_usage
}

/// How many intermediates it allows below it.
pub(super) fn path_length(ca: &Leaf) -> Option<u32> {
    let certificate = leaf::parse(&ca.der).ok()?;
    let constraints = certificate.basic_constraints().ok()??.value;
    constraints.path_len_constraint
}

pub fn has_key_usage(ca: &Leaf) -> bool {
    leaf::parse(&ca.der).is_ok_and(|certificate| matches!(certificate.key_usage(), Ok(Some(_))))
}

fn allows(constraints: &NameConstraints, name: &Identifier) -> bool {
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    let permitted = constraints
        .permitted_subtrees
        .as_deref()
        .unwrap_or_default();

    place_among(excluded, name) != Place::Inside && place_among(permitted, name) != Place::Outside
}

/// Where a name lies. Of several subtrees, the greatest answer counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// No subtree is for this kind of name.
    Unconstrained,
    Outside,
    Inside,
}

fn place_among(subtrees: &[GeneralSubtree], name: &Identifier) -> Place {
    subtrees
        .iter()
        .map(|subtree| place_in(&subtree.base, name))
        .max()
        .unwrap_or(Place::Unconstrained)
}

fn place_in(base: &GeneralName, name: &Identifier) -> Place {
    let is_inside = match (base, name) {
        (GeneralName::DNSName(domain), Identifier::Dns(name)) => is_in_domain(name, domain),
        (GeneralName::IPAddress(range), Identifier::Ip(address)) => is_in_range(*address, range),
        _ => return Place::Unconstrained,
    };
    if is_inside {
        Place::Inside
    } else {
        Place::Outside
    }
}

fn is_in_domain(name: &str, domain: &str) -> bool {
    let domain = domain.to_ascii_lowercase();
    let suffix = format!(".{}", domain.trim_start_matches('.'));
    domain.is_empty() || name == domain || name.ends_with(&suffix)
}

/// `range` is a network's address, followed by its mask.
fn is_in_range(address: IpAddr, range: &[u8]) -> bool {
    let address = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let (network, mask) = range.split_at(range.len() / 2);
    if address.len() != mask.len() {
        return false;
    }

    let mut octets = address.iter().zip(network).zip(mask);
    octets.all(|((address, network), mask)| address & mask == network & mask)
}
