//! What `status` says about an address that does not serve the current revision.

use super::judge;
use super::judge::ServerName;
use super::watch::{VerifyFailure, Watcher};
use crate::config::WebServer;
use crate::model::{EventKind, Revision, text};
use crate::pki::Leaf;

/// `services` are those that the address belongs to. `is_only_name` is whether no other name was asked for.
pub async fn fault(
    watcher: &Watcher<'_>,
    fault: &VerifyFailure<'_>,
    services: &[String],
    is_only_name: bool,
) -> String {
    let (certificate, revision) = (watcher.certificate, watcher.current.revision);
    let for_name = |question: &ServerName| match &question.target.name {
        Some(name) if question.is_known_name || !is_only_name => format!(" for {name}"),
        _ => String::new(),
    };
    match fault {
        VerifyFailure::NoCertificate(error) => {
            format!("cannot verify revision {revision}: {}", error.message)
        }
        VerifyFailure::MissingIssuer(question, issuer) => {
            let (address, name) = (question.target.address(), for_name(question));
            let fullchain = watcher
                .cx
                .state
                .folder(&certificate.name)
                .path()
                .join("fullchain.pem");
            let directive = match certificate.web_server {
                Some(WebServer::Nginx) => " in `ssl_certificate`",
                Some(WebServer::Apache) => " in `SSLCertificateFile`",
                None => ", or an output with format = \"fullchain\"",
            };
            format!(
                "{address} serves revision {revision}{name} with an incomplete chain, so clients refuse it: the intermediate \
                 certificate {issuer} is missing; instead of cert.pem, give the server {}{directive}, and reload it",
                fullchain.display()
            )
        }
        VerifyFailure::OtherCertificate(question, leaf) => {
            let (address, name) = (question.target.address(), for_name(question));
            let reloaded = text::some_of(services, 5);
            let when = match services.len() {
                0 if !certificate.deploy_hooks.is_empty() => "after the deploy hook ran".into(),
                0 if certificate.services.is_empty() => {
                    "and the certificate has no `services` to reload".into()
                }
                0 => "and this address belongs to none of the certificate's `services`".into(),
                1 => format!("after {reloaded} was reloaded"),
                _ => format!("after {reloaded} were reloaded"),
            };
            let earlier = earlier_revision(watcher, leaf).await;
            let served = match earlier {
                Some(Revision::PLACEHOLDER) => "the placeholder".into(),
                Some(revision) => format!("revision {revision}"),
                None => format!(
                    "another certificate ({}, serial {}, valid until {})",
                    leaf.subject, leaf.serial, leaf.not_after
                ),
            };
            let guessed = question.target.name.as_ref().filter(|name| {
                !question.is_known_name
                    && earlier.is_none()
                    && !judge::is_meant_for(leaf, name, watcher.cx.now())
            });
            let advice = match guessed {
                Some(name) if name.is_wildcard() => format!(
                    "; certkeeper asked for a made-up name under {name}; to ask for one that the server has, write \
                     verify = [{{ address = \"{address}\", name = \"NAME.{}\" }}]",
                    name.base()
                ),
                _ if services.len() > 1 => {
                    "; if the address belongs to one program, move it to `verify` in that [service.NAME]".into()
                }
                _ => String::new(),
            };
            format!(
                "{address} still serves {served}{name} instead of revision {revision}, {when}{advice}"
            )
        }
    }
}

async fn earlier_revision(watcher: &Watcher<'_>, leaf: &Leaf) -> Option<Revision> {
    if let Some(revision) = watcher.revision_of(leaf).await {
        return Some(revision);
    }
    // Its files are gone, but the event of its issuance has the serial number. A short one could be any other number.
    let history = watcher
        .cx
        .store
        .history(&watcher.certificate.name)
        .await
        .ok()?;
    let has_serial = |text: &str| {
        text.split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| word == leaf.serial)
    };
    let mut issuances = history
        .iter()
        .filter(|event| event.kind == EventKind::Issued && leaf.serial.len() > 8);
    issuances
        .find(|event| has_serial(&event.message))
        .map(|event| event.revision)
}
