//! `verify`, on a certificate or on a service, and which service each address belongs to.

use std::sync::Arc;

use super::address;
use crate::config::VerifyTarget;
use crate::config::declarations::ServiceSection;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::model::Identifier;
use crate::pki::covers;

/// An address, or a table that holds one.
pub fn target(field: Field) -> Option<VerifyTarget> {
    if !field.value.is_table() {
        return address::verify_target(field);
    }

    let section = Section::open(field, &["address", "name", "proxy_protocol"], &[])?;
    let name = section.read("name", server_name);
    let proxy_protocol = section.flag("proxy_protocol");
    let address = section.require("address", "add address = \"127.0.0.1:443\"")?;

    Some(VerifyTarget {
        name,
        proxy_protocol,
        ..address::verify_target(address)?
    })
}

fn server_name(field: Field) -> Option<Identifier> {
    let text = field.text()?;
    let name = address::parse_identifier(field, &text, &text)?;
    if name.is_wildcard() {
        return field.fail(
            "a client cannot ask for a wildcard",
            "give one name that the server serves under it",
        );
    }
    Some(name)
}

/// A certificate's own addresses, then those of its services, each once and with the services that
/// it belongs to. An address that no service lists belongs to all the services that list none.
pub fn combine(
    own: Vec<VerifyTarget>,
    services: &[Arc<ServiceSection>],
    names: &[Identifier],
) -> Vec<VerifyTarget> {
    let mut targets = Vec::new();
    for target in own {
        find_or_add(&mut targets, target);
    }

    let mut without_address = Vec::new();
    for section in services {
        let service = &section.service.name;
        if section.verify.is_empty() {
            without_address.push(service.clone());
        }
        for target in &section.verify {
            // A service's address with a `name` is meant for the certificate that has this name.
            if target.name.as_ref().is_none_or(|name| covers(names, name)) {
                let target = find_or_add(&mut targets, target.clone());
                target.services.push(service.clone());
            }
        }
    }

    for target in &mut targets {
        if target.services.is_empty() {
            target.services.clone_from(&without_address);
        }
    }
    targets
}

/// The target with the same address and name as `new`, which is added if there is none.
fn find_or_add(targets: &mut Vec<VerifyTarget>, new: VerifyTarget) -> &mut VerifyTarget {
    let is_same = |target: &VerifyTarget| {
        target.protocol == new.protocol
            && target.host == new.host
            && target.port == new.port
            && target.name == new.name
    };

    let index = targets.iter().position(is_same).unwrap_or(targets.len());
    if index == targets.len() {
        targets.push(new);
    }
    &mut targets[index]
}
