//! Whether a test answer comes back through the name, at each of its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;
use http::StatusCode;
use nix::unistd::AccessFlags;

use super::addresses::is_local;
use super::answers::new_token;
use super::exam::{Exam, has_public_ca, on_disk};
use super::fetch::{Miss, Page};
use super::ports::{Holder, Listener};
use super::{Level, Subject, Verdict, fetch};
use crate::challenge::Port;
use crate::config::{Certificate, Method};
use crate::model::preflight::Symptom;
use crate::model::text::{one_line, some_of};
use crate::model::{ChallengeResponse, Identifier};

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";
/// Of each family. A large CDN has about this many.
const MAX_ADDRESSES: usize = 8;

pub async fn by_listener(
    exam: &Exam,
    certificate: &Certificate,
    name: &Identifier,
    listener: &Listener,
) {
    exam.record(
        &Subject::of(certificate),
        listener.judge(exam, certificate).await,
    );
    let test = Test::new(exam, certificate, name, Way::Listener(listener)).await;
    let untested = |why: &str, fix: &str| {
        vec![(
            Verdict::unknown(
                test.check(),
                format!("no test answer was fetched through {name}, because {why}"),
                fix,
            ),
            None,
        )]
    };
    let verdicts = match &listener.holder {
        _ if test.addresses.is_empty() => Vec::new(),
        Holder::Doctor { .. } => {
            let (token, key_authorization) = (test.token.clone(), test.key_authorization.clone());
            let response = match listener.port {
                Port::Http => ChallengeResponse::Http {
                    token,
                    key_authorization,
                },
                Port::TlsAlpn => ChallengeResponse::TlsAlpn {
                    identifier: name.clone(),
                    key_authorization,
                },
            };
            let shown = exam
                .answers
                .showing(&certificate.name, &response, test.run())
                .await;
            shown.unwrap_or_else(|error| {
                vec![(
                    Verdict::failed(test.check(), &error.to_string(), "correct the name"),
                    None,
                )]
            })
        }
        Holder::Daemon => test.run().await,
        Holder::Renewal => untested(
            "a renewal is using the port",
            "run this again when it has finished",
        ),
        Holder::Other { .. } if certificate.challenge.before.is_some() => untested(
            "this check does not run `before`",
            "`certkeeper renew --dry-run` runs it",
        ),
        Holder::Other { holder, .. } => untested(
            &format!("the port is in use by {holder}"),
            "see the `port` check",
        ),
        Holder::Privileged | Holder::Nobody(_) => {
            untested("the port cannot be opened", "see the `port` check")
        }
    };
    exam.record_for(certificate, name, verdicts);
}

/// Nothing for a name that has no webroot.
pub async fn by_webroot(exam: &Exam, certificate: &Certificate, name: &Identifier) {
    let method @ Method::Webroot(webroot) = certificate.challenge.method(name) else {
        return;
    };
    let test = Test::new(exam, certificate, name, Way::Webroot(webroot)).await;
    let tested = async {
        let response = exam
            .answers
            .solvers
            .locate(method, name, &test.token, &test.key_authorization)
            .await?;
        let folder = webroot.join(CHALLENGE_PATH.trim_matches('/'));
        let writable = super::needs::judge_folder(
            exam,
            "webroot",
            &format!("the webroot {}", webroot.display()),
            &folder,
        )
        .await;

        if writable.level != Level::Error {
            exam.record_for(
                certificate,
                name,
                exam.answers
                    .showing(&certificate.name, &response, test.run())
                    .await?,
            );
        }
        Ok::<_, String>(vec![writable])
    };
    let fix = "let the user that certkeeper runs as write there, or set another `webroot`";
    let verdicts = match tested.await {
        Ok(verdicts) => verdicts,
        Err(error) => {
            let folder = webroot.join(CHALLENGE_PATH.trim_matches('/'));
            vec![
                exam.unless_denied(
                    Verdict::failed("webroot", &error, fix),
                    &folder,
                    AccessFlags::W_OK,
                )
                .await,
            ]
        }
    };
    exam.record(&Subject::of(certificate), verdicts);
}

#[derive(Clone, Copy)]
enum Way<'a> {
    Listener(&'a Listener),
    Webroot(&'a Path),
}

struct Test<'a> {
    exam: &'a Exam,
    certificate: &'a Certificate,
    name: &'a Identifier,
    way: Way<'a>,
    addresses: Vec<IpAddr>,
    token: String,
    key_authorization: String,
}

impl<'a> Test<'a> {
    async fn new(
        exam: &'a Exam,
        certificate: &'a Certificate,
        name: &'a Identifier,
        way: Way<'a>,
    ) -> Self {
        let resolved = exam
            .lookups
            .resolve(exam.resolvers_for(certificate), name)
            .await;
        let family = |is_v6| {
            resolved
                .addresses()
                .iter()
                .filter(move |it| it.is_ipv6() == is_v6)
                .take(MAX_ADDRESSES)
        };
        let addresses = family(false).chain(family(true)).copied().collect();
        let token = new_token();
        let thumbprint = exam
            .once
            .thumbprint
            .get((), stateless_thumbprint(exam))
            .await;
        let key_authorization = format!("{token}.{}", thumbprint.as_deref().unwrap_or("test"));
        Self {
            exam,
            certificate,
            name,
            way,
            addresses,
            token,
            key_authorization,
        }
    }

    async fn run(&self) -> Vec<(Verdict, Option<Symptom>)> {
        let port = self.public_port();
        let results = join_all(
            self.addresses
                .iter()
                .map(|address| self.probe(SocketAddr::new(*address, port))),
        )
        .await;
        let outcomes = || self.addresses.iter().zip(&results);
        let works_by_ipv4 = outcomes().any(|(address, result)| address.is_ipv4() && result.is_ok());
        let mut verdicts = Vec::new();
        for (address, result) in outcomes() {
            let target = SocketAddr::new(*address, port);
            let verdict = match result {
                Ok(()) => self.reached(target),
                Err(miss) if address.is_ipv6() && works_by_ipv4 => {
                    self.astray_by_ipv6(target, miss)
                }
                Err(miss) => self.missed(target, miss).await,
            };
            let symptom = result.as_ref().err().map(|miss| match miss {
                Miss::Refused | Miss::Unreachable(_) => Symptom::NoConnection,
                Miss::Broken(_) | Miss::Astray(_) => Symptom::WrongAnswer,
            });
            verdicts.push((verdict, symptom));
        }
        verdicts
    }

    async fn probe(&self, target: SocketAddr) -> Result<(), Miss> {
        if self.is_tls() {
            let certificate = fetch::acme_certificate(&self.exam.dialer, self.name, target).await?;
            let proof = digest(&SHA256, self.key_authorization.as_bytes());
            let is_ours = certificate
                .windows(proof.as_ref().len())
                .any(|bytes| bytes == proof.as_ref());
            return if is_ours {
                Ok(())
            } else {
                Err(Miss::Broken("it shows another certificate".into()))
            };
        }
        // A listener of ours turns a malformed token down in words of its own, and never redirects it.
        let suffix = if self.has_no_token() { ".probe" } else { "" };
        let path = format!("{CHALLENGE_PATH}{}{suffix}", self.token);
        let page = fetch::get(
            (&self.exam.dialer, &self.exam.lookups),
            self.exam.resolvers_for(self.certificate),
            self.name,
            target,
            &path,
        )
        .await?;
        if self.is_expected(&page) {
            return Ok(());
        }
        let server = page
            .server
            .map(|server| format!(" ({})", one_line(&server, 60)))
            .unwrap_or_default();
        let answer = match page.status {
            StatusCode::OK => {
                format!(
                    "answers with other text, \"{}\"",
                    one_line(&String::from_utf8_lossy(&page.body), 60)
                )
            }
            status => format!("answers {status}"),
        };
        Err(match page.redirected_to {
            Some(url) => Miss::Astray(format!(
                "it redirects to {url}, where the server{server} {answer}"
            )),
            None => Miss::Broken(format!("the server{server} {answer}")),
        })
    }

    fn is_expected(&self, page: &Page) -> bool {
        if self.has_no_token() {
            return page.status == StatusCode::NOT_FOUND && page.body == b"not found\n";
        }
        // RFC 8555, section 8.3: white space at the end is ignored.
        let body = page.body.trim_ascii_end();
        let may_be_any_account =
            self.exam.config.http01.stateless && self.exam.once.thumbprint.known(&()) == Some(None);
        page.status == StatusCode::OK
            && (body == self.key_authorization.as_bytes()
                || may_be_any_account && body.starts_with(format!("{}.", self.token).as_bytes()))
    }

    fn reached(&self, target: SocketAddr) -> Verdict {
        let name = self.name;
        Verdict::ok(
            self.check(),
            match self.has_no_token() {
                true => format!(
                    "the challenge path of {name} at {target} leads to a certkeeper listener"
                ),
                false => format!("a test token came back through {name} at {target}"),
            },
        )
    }

    fn astray_by_ipv6(&self, target: SocketAddr, miss: &Miss) -> Verdict {
        let (name, address) = (self.name, target.ip());
        let message = format!(
            "{name} works by IPv4, but not at its AAAA record {address}, which a CA tries first: {}",
            describe(miss)
        );
        if is_local(address) {
            let fix = format!(
                "have the same server listen on IPv6 too, at port {}, or delete the AAAA record",
                target.port()
            );
            let fix = match self.way {
                Way::Listener(listener) if self.is_direct(listener) => {
                    format!(
                        "add \"[::]:{}\" to `listen`, or delete the AAAA record",
                        target.port()
                    )
                }
                _ => fix,
            };
            return Verdict::error("ipv6", message, fix);
        }
        // Behind a load balancer, this host need not have any route for IPv6.
        let is_in_doubt =
            matches!(miss, Miss::Unreachable(_)) && !self.addresses.iter().any(|it| is_local(*it));
        let fix = "that is not an address of this host; unless a balancer of yours has it, correct or delete the AAAA record";
        Verdict::new(
            if is_in_doubt {
                Level::Warning
            } else {
                Level::Error
            },
            "ipv6",
            message,
            fix,
        )
    }

    async fn missed(&self, target: SocketAddr, miss: &Miss) -> Verdict {
        let (name, address, port) = (self.name, target.ip(), target.port());
        let message = format!(
            "a test token did not come back through {name} at {target}: {}",
            describe(miss)
        );
        if let (Way::Listener(listener), Miss::Refused | Miss::Unreachable(_)) = (self.way, miss)
            && !self.is_direct(listener)
        {
            return self.unforwarded(listener, message).await;
        }
        let record = if address.is_ipv6() { "AAAA" } else { "A" };
        let is_here = is_local(address);
        let fix = match (miss, self.way) {
            (Miss::Unreachable(_), _) if !is_here => {
                let message = format!(
                    "{message}; that is not an address of this host, and a NAT may only let others in"
                );
                let fix = format!(
                    "check the {record} record, and that firewalls and NAT pass port {port} to this host"
                );
                return Verdict::warning(self.check(), message, fix);
            }
            (Miss::Unreachable(_), _) => format!("open port {port} in this host's firewall"),
            (Miss::Astray(_), _) => {
                format!("exempt {CHALLENGE_PATH} from the redirect, or serve it where that leads")
            }
            (Miss::Refused, Way::Webroot(_)) => {
                format!("start the web server, and have it listen on port {port}")
            }
            (Miss::Broken(_), Way::Webroot(webroot)) => format!(
                "set `webroot` to the folder that the server has for {name}, or have it serve {CHALLENGE_PATH} from {} to everyone",
                webroot.display()
            ),
            (_, Way::Listener(listener)) if !self.is_direct(listener) => self.forwarding(listener),
            (_, Way::Listener(_)) if is_here => format!("add \"{target}\" to `listen`"),
            (_, Way::Listener(_)) => format!("have it pass port {port} on to this host"),
        };
        let elsewhere = format!(
            "{address} is not an address of this host, so check the {record} record; if it is right, "
        );
        Verdict::error(
            self.check(),
            message,
            format!("{}{fix}", if is_here { "" } else { &elsewhere }),
        )
    }

    /// The listener is on another port, and from here nothing is seen to forward to it.
    async fn unforwarded(&self, listener: &Listener, message: String) -> Verdict {
        let mut own = "does not answer either".to_owned();
        for address in listener.addresses.iter().copied().map(connectable) {
            if self.probe(address).await.is_ok() {
                own = format!("answers at {address}");
                break;
            }
        }
        let is_closed = listener.addresses.iter().all(|it| it.ip().is_loopback())
            && has_public_ca(self.certificate);
        let (level, rest) = match is_closed {
            true => (Level::Error, "which only this host can reach"),
            false => (
                Level::Warning,
                "and whether a NAT forwards the CA to it, or the CA uses that port, is not known",
            ),
        };
        Verdict::new(
            level,
            self.check(),
            format!("{message}; the listener itself {own}, {rest}"),
            self.forwarding(listener),
        )
    }

    fn forwarding(&self, listener: &Listener) -> String {
        let (port, addresses) = (self.public_port(), some_of(&listener.addresses, 2));
        match self.is_tls() {
            true => format!(
                "have the server on port {port} pass acme-tls/1 connections on to {addresses}, without ending TLS"
            ),
            false => format!(
                "have the server on port {port} proxy {CHALLENGE_PATH} to {addresses}, or listen on port {port}"
            ),
        }
    }

    /// A daemon that only redirects cannot be given a token.
    fn has_no_token(&self) -> bool {
        matches!(
            self.way,
            Way::Listener(Listener {
                holder: Holder::Daemon,
                ..
            })
        ) && !self.exam.config.http01.stateless
    }

    fn is_direct(&self, listener: &Listener) -> bool {
        listener
            .addresses
            .iter()
            .any(|address| address.port() == self.public_port())
    }

    fn is_tls(&self) -> bool {
        matches!(
            self.way,
            Way::Listener(Listener {
                port: Port::TlsAlpn,
                ..
            })
        )
    }

    fn public_port(&self) -> u16 {
        if self.is_tls() { 443 } else { 80 }
    }

    fn check(&self) -> &'static str {
        if self.is_tls() {
            "tls-alpn-01"
        } else {
            "http-01"
        }
    }
}

fn describe(miss: &Miss) -> &str {
    match miss {
        Miss::Refused => "nothing listens there",
        Miss::Unreachable(reason) | Miss::Broken(reason) | Miss::Astray(reason) => reason,
    }
}

fn connectable(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}

/// That of the account which `stateless` answers for, so that any host behind the balancer gives the right answer.
async fn stateless_thumbprint(exam: &Exam) -> Option<String> {
    let issuers = exam
        .config
        .issuers
        .values()
        .filter_map(|issuer| issuer.acme())
        .filter(|_| exam.config.http01.stateless);
    let issuer = issuers.min_by_key(|issuer| issuer.endpoint.account_key_file.is_none())?;
    let files = exam.state.account_for(&issuer.endpoint);
    // Without a key, asking for the thumbprint would make one.
    on_disk(move || Ok(files.key()?)).await.ok()??;
    exam.registry.acme(issuer).thumbprint().await.ok()
}
