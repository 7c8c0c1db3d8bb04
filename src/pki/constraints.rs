//! What a given root lets a leaf be (RFC 5280, section 4.2.1.10).

use std::net::IpAddr;

use x509_parser::extensions::{GeneralName, GeneralSubtree};

use super::leaf;
use super::leaf::Leaf;
use crate::model::Identifier;

/// The first of the names that the CA's name constraints rule out.
pub(super) fn excluded<'a>(ca: &Leaf, names: &'a [Identifier]) -> Option<&'a Identifier> {
    let parsed = leaf::parse(&ca.der).ok()?;
    let constraints = parsed.name_constraints().ok()??.value;
    names.iter().find(|name| {
        let verdicts = |trees: &Option<Vec<GeneralSubtree>>| -> Vec<bool> {
            trees
                .iter()
                .flatten()
                .filter_map(|tree| holds(&tree.base, name))
                .collect()
        };
        let permitted = verdicts(&constraints.permitted_subtrees);
        verdicts(&constraints.excluded_subtrees).contains(&true)
            || !(permitted.is_empty() || permitted.contains(&true))
    })
}

pub fn has_key_usage(ca: &Leaf) -> bool {
    leaf::parse(&ca.der).is_ok_and(|parsed| matches!(parsed.key_usage(), Ok(Some(_))))
}

/// `None` for a constraint on another kind of name.
fn holds(base: &GeneralName, name: &Identifier) -> Option<bool> {
    match (base, name) {
        (GeneralName::DNSName(base), Identifier::Dns(name)) => {
            let base = base.to_ascii_lowercase();
            Some(
                base.is_empty()
                    || *name == base
                    || name.ends_with(&format!(".{}", base.trim_start_matches('.'))),
            )
        }
        (GeneralName::IPAddress(range), Identifier::Ip(address)) => {
            let address = match address {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            let (network, mask) = range.split_at(range.len() / 2);
            let mut bytes = address.iter().zip(network).zip(mask);
            Some(
                address.len() == mask.len()
                    && bytes.all(|((own, network), mask)| (own ^ network) & mask == 0),
            )
        }
        _ => None,
    }
}
