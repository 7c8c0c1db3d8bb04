//! Fetching one name's test response, as the CA would fetch the real one.

use std::net::SocketAddr;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use http::StatusCode;

use crate::challenge::Port;
use crate::checks::fetch::{FetchError, Page, Validator};
use crate::checks::limits::on_disk;
use crate::checks::names::DeclaredName;
use crate::checks::ports::{Listener, PortStatus};
use crate::checks::responses::new_token;
use crate::checks::run::CheckRun;
use crate::model::Problem;
use crate::model::preflight::Check;
use crate::model::text::one_line;

pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";
/// Of each family. A large CDN has about this many.
const MAX_ADDRESSES: usize = 8;

pub struct Probe<'a> {
    pub run: &'a CheckRun,
    pub declared: DeclaredName<'a>,
    pub route: Route<'a>,
    /// Where the CA would connect, IPv4 first.
    pub addresses: Vec<SocketAddr>,
    pub token: String,
    pub key_authorization: String,
    /// With `stateless`, a host may answer for an account whose thumbprint we do not know.
    accepts_any_account: bool,
}

/// What should serve the response.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    Listener(&'a Listener),
    Webroot(&'a Path),
}

impl Route<'_> {
    pub fn is_tls_alpn(self) -> bool {
        matches!(self, Self::Listener(listener) if listener.port == Port::TlsAlpn)
    }

    /// The port that a CA connects to.
    pub fn public_port(self) -> u16 {
        if self.is_tls_alpn() { 443 } else { 80 }
    }
}

impl<'a> Probe<'a> {
    pub async fn new(run: &'a CheckRun, declared: DeclaredName<'a>, route: Route<'a>) -> Self {
        let resolved = run.resolve(declared).await;
        let thumbprint = &run.cache.stateless_thumbprint;
        let thumbprint = thumbprint.get_or_init(|| stateless_thumbprint(run)).await;

        let v4 = resolved.addresses().iter().filter(|ip| ip.is_ipv4());
        let v6 = resolved.addresses().iter().filter(|ip| ip.is_ipv6());
        let addresses = v4
            .take(MAX_ADDRESSES)
            .chain(v6.take(MAX_ADDRESSES))
            .map(|ip| SocketAddr::new(*ip, route.public_port()))
            .collect();

        let token = new_token();
        Self {
            run,
            declared,
            route,
            addresses,
            key_authorization: format!("{token}.{}", thumbprint.as_deref().unwrap_or("test")),
            token,
            accepts_any_account: run.config.http01.stateless && thumbprint.is_none(),
        }
    }

    pub fn check(&self) -> Check {
        if self.route.is_tls_alpn() {
            Check::TlsAlpn01
        } else {
            Check::Http01
        }
    }

    /// A daemon that only redirects cannot be given a token. But it turns a malformed one down in
    /// words of its own, and never redirects that.
    pub fn expects_rejection(&self) -> bool {
        let Route::Listener(listener) = self.route else {
            return false;
        };
        matches!(listener.status, PortStatus::HeldByDaemon) && !self.run.config.http01.stateless
    }

    pub async fn fetch(&self, address: SocketAddr) -> Result<(), FetchError> {
        let validator = Validator {
            dialer: &self.run.dialer,
            lookups: &self.run.lookups,
            resolvers: self.run.resolvers_for(self.declared.certificate),
            name: self.declared.name,
            address,
        };
        if self.route.is_tls_alpn() {
            return self.check_certificate(&validator.acme_certificate().await?);
        }

        let malformed = if self.expects_rejection() {
            ".probe"
        } else {
            ""
        };
        let path = format!("{CHALLENGE_PATH}{}{malformed}", self.token);
        let page = validator.get(&path).await?;
        if self.is_expected(&page) {
            Ok(())
        } else {
            Err(wrong_page(page))
        }
    }

    /// Ours has the digest of the key authorization in an extension (RFC 8737, section 3).
    fn check_certificate(&self, der: &[u8]) -> Result<(), FetchError> {
        let proof = digest(&SHA256, self.key_authorization.as_bytes());
        let proof = proof.as_ref();
        if der.windows(proof.len()).any(|bytes| bytes == proof) {
            Ok(())
        } else {
            Err(FetchError::WrongAnswer(Problem::new(
                "it shows another certificate",
            )))
        }
    }

    fn is_expected(&self, page: &Page) -> bool {
        if self.expects_rejection() {
            return page.status == StatusCode::NOT_FOUND && page.body == b"not found\n";
        }
        if page.status != StatusCode::OK {
            return false;
        }

        // RFC 8555, section 8.3: white space at the end is ignored.
        let body = page.body.trim_ascii_end();
        if self.accepts_any_account {
            body.starts_with(format!("{}.", self.token).as_bytes())
        } else {
            body == self.key_authorization.as_bytes()
        }
    }
}

fn wrong_page(page: Page) -> FetchError {
    let server = match &page.server {
        Some(software) => format!("the server ({})", one_line(software, 60)),
        None => "the server".to_owned(),
    };
    let what = if page.status == StatusCode::OK {
        let text = one_line(&String::from_utf8_lossy(&page.body), 60);
        format!("{server} answers with other text, \"{text}\"")
    } else {
        format!("{server} answers {}", page.status)
    };

    match page.redirected_to {
        Some(location) => FetchError::BadRedirect {
            location,
            reason: Problem::new(format!("where {what}")),
        },
        None => FetchError::WrongAnswer(Problem::new(what)),
    }
}

/// The thumbprint of the account that `stateless` answers for. With it, any host behind a load
/// balancer gives the right response.
async fn stateless_thumbprint(run: &CheckRun) -> Option<String> {
    if !run.config.http01.stateless {
        return None;
    }

    // An issuer with `account_key_file` comes first.
    let issuer = run
        .config
        .issuers
        .values()
        .filter_map(|issuer| issuer.acme())
        .min_by_key(|issuer| issuer.endpoint.account_key_file.is_none())?;

    // Without a key, asking for the thumbprint would make one.
    let files = run.state.account_for(&issuer.endpoint);
    if on_disk(move || Ok(files.key()?.is_some())).await != Ok(true) {
        return None;
    }
    run.registry.acme(issuer).thumbprint().await.ok()
}
