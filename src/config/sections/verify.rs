//! `verify`, on a certificate or on a service, and which service each address belongs to.

use std::sync::Arc;

use super::address;
use crate::config::VerifyTarget;
use crate::config::declarations::ServiceSection;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::tree::Value;
use crate::model::Identifier;

/// An address, or a table that holds one.
pub fn target(field: Field) -> Option<VerifyTarget> {
    if !matches!(field.value, Value::Table(_)) {
        return address::verify_target(field);
    }
    let section = Section::open(field, &["address", "name", "proxy_protocol"], &[])?;
    let (name, proxy_protocol) = (
        section.read("name", server_name),
        section.flag("proxy_protocol"),
    );
    let target = section
        .require("address", "add address = \"127.0.0.1:443\"")
        .and_then(address::verify_target)?;
    Some(VerifyTarget {
        name,
        proxy_protocol,
        ..target
    })
}

/// A certificate's own addresses, then those of its services, each once and with the services that it belongs to.
/// An address that no service lists belongs to all the services that list none.
pub fn combine(
    own: Vec<VerifyTarget>,
    services: &[Arc<ServiceSection>],
    names: &[Identifier],
) -> Vec<VerifyTarget> {
    let mut targets = Vec::new();
    for target in own {
        entry(&mut targets, target);
    }
    for section in services {
        // A service's address with a `name` is meant for the certificate that has this name.
        let applies = |target: &&VerifyTarget| {
            target
                .name
                .as_ref()
                .is_none_or(|name| crate::pki::covers(names, name))
        };
        for target in section.verify.iter().filter(applies) {
            let index = entry(&mut targets, target.clone());
            targets[index].services.push(section.service.name.clone());
        }
    }
    let without_address = services.iter().filter(|section| section.verify.is_empty());
    let without_address: Vec<_> = without_address
        .map(|section| section.service.name.clone())
        .collect();
    for target in targets
        .iter_mut()
        .filter(|target| target.services.is_empty())
    {
        target.services.clone_from(&without_address);
    }
    targets
}

/// The index of the target with this address and name, which is added if there is none.
fn entry(targets: &mut Vec<VerifyTarget>, new: VerifyTarget) -> usize {
    let is_same = |it: &VerifyTarget| {
        (it.protocol, &it.host, it.port, &it.name) == (new.protocol, &new.host, new.port, &new.name)
    };
    targets.iter().position(is_same).unwrap_or_else(|| {
        targets.push(new);
        targets.len() - 1
    })
}

fn server_name(field: Field) -> Option<Identifier> {
    let text = field.text()?;
    match text.parse::<Identifier>() {
        Ok(name) if name.is_wildcard() => field.fail(
            "a client cannot ask for a wildcard",
            "give one name that the server serves under it",
        ),
        Ok(name) => Some(name),
        Err(error) => field.fail(format!("{}: {}", quote(&text), error.reason), error.fix),
    }
}
