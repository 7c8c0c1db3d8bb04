//! Which names an address is asked for, and what its answers mean. No I/O.

use crate::config::VerifyTarget;
use crate::model::{Identifier, Timestamp};
use crate::pki::{Leaf, covers};

/// One handshake to make.
#[derive(Clone, Debug)]
pub struct ServerName {
    /// Its `name` is the one to ask for.
    pub target: VerifyTarget,
    /// Whether the address is known to serve that name. If not, it may answer with an unrelated certificate.
    pub is_known_name: bool,
}

/// The name that the operator gave. Without one, the address's own host name, and then each name of the certificate.
pub fn questions(target: &VerifyTarget, names: &[Identifier]) -> Vec<ServerName> {
    if target.name.is_some() || names.is_empty() {
        return vec![ServerName {
            target: target.clone(),
            is_known_name: true,
        }];
    }
    let host = target
        .host
        .parse()
        .ok()
        .filter(|host| matches!(host, Identifier::Dns(_)) && covers(names, host));
    let mut others: Vec<_> = names
        .iter()
        .filter(|name| Some(*name) != host.as_ref())
        .collect();
    // The first answer is the one to report, so the names that are most likely to be served go first.
    others.sort_by_key(|name| (matches!(name, Identifier::Ip(_)), name.is_wildcard()));
    let question = |name: &Identifier| ServerName {
        target: VerifyTarget {
            name: Some(name.clone()),
            ..target.clone()
        },
        is_known_name: Some(name) == host.as_ref(),
    };
    host.iter().chain(others).map(question).collect()
}

/// Whether another certificate is meant for this name, rather than the default for names that the server does not have.
pub fn is_meant_for(other: &Leaf, name: &Identifier, now: Timestamp) -> bool {
    other.names.contains(name) || (covers(&other.names, name) && other.not_after <= now)
}

/// The intermediate that a server left out. `ours` is the installed chain after the leaf, without its root.
/// A server may send another valid chain instead, such as one to another root.
pub fn missing_issuer<'a>(leaf: &Leaf, sent: &[Leaf], ours: &'a [Leaf]) -> Option<&'a Leaf> {
    let mut top = leaf;
    for _ in sent {
        let is_next = |it: &&Leaf| it.subject == top.issuer && *it != top && top.is_issued_by(it);
        top = sent.iter().find(is_next).unwrap_or(top);
    }
    let is_root = top.subject == top.issuer && top != leaf;
    ours.iter()
        .find(|issuer| !is_root && issuer.subject == top.issuer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Protocol;
    use crate::pki::tests::request;

    #[test]
    fn the_host_is_asked_for_first_and_addresses_last() {
        let names = request(&["192.0.2.1", "*.a.test", "a.test"]).names;
        let asked = |host: &str, name: Option<&str>| {
            let name = name.map(|name| name.parse().unwrap());
            let target = VerifyTarget {
                name,
                ..VerifyTarget::new(Protocol::Tls, host.into(), 443)
            };
            let word = |it: ServerName| {
                format!(
                    "{}{}",
                    it.target.name.unwrap(),
                    if it.is_known_name { "!" } else { "" }
                )
            };
            questions(&target, &names)
                .into_iter()
                .map(word)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(asked("192.0.2.1", None), "a.test *.a.test 192.0.2.1");
        assert_eq!(
            asked("mail.a.test", None),
            "mail.a.test! a.test *.a.test 192.0.2.1"
        );
        assert_eq!(asked("a.test", None), "a.test! *.a.test 192.0.2.1");
        assert_eq!(asked("a.test", Some("shop.a.test")), "shop.a.test!");
    }
}
