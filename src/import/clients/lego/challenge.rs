//! One of the `challenges` in lego's config file.

use std::path::Path;

use yaml_rust2::Yaml;

use super::dns_challenge;
use super::yaml::{field, has, text};
use crate::import::tree::{OldMethod, Settings};
use crate::model::{Identifier, Problem};

pub struct Challenge<'a> {
    /// Its name. `http-01` and `tls-alpn-01` need no settings.
    id: &'a str,
    http: Option<&'a Yaml>,
    tls: Option<&'a Yaml>,
    dns: Option<&'a Yaml>,
    /// Where lego is run, and its relative paths start.
    folder: &'a Path,
}

impl<'a> Challenge<'a> {
    pub fn new(id: &'a str, mapping: &'a Yaml, folder: &'a Path) -> Self {
        let solver = |kind| match field(mapping, kind) {
            solver @ Yaml::Hash(_) => Some(solver),
            _ => None,
        };
        Self {
            id,
            http: solver("http"),
            tls: solver("tls"),
            dns: solver("dns"),
            folder,
        }
    }

    pub fn read_into(&self, names: &[Identifier], settings: &mut Settings) {
        if let Some(dns) = self.dns {
            let dns = dns_challenge::read(dns, self.folder, settings);
            settings.use_dns(dns);
        }
        if self
            .http
            .into_iter()
            .chain(self.tls)
            .any(|solver| has(solver, "delay"))
        {
            settings.note(
                "the challenge's `delay` is not carried over; a `before_order` command can wait",
            );
        }

        if let Some(method) = self.method() {
            settings.validate_all(names, &method);
        } else {
            let what = "its challenge in lego's config is of a kind that is not carried over";
            settings.unsupported = Some(Problem::new(what));
        }
    }

    fn method(&self) -> Option<OldMethod> {
        if let Some(webroot) = self.http.and_then(|http| text(http, "webroot")) {
            return Some(OldMethod::Webroot(self.folder.join(webroot)));
        }
        if self.tls.is_some() || self.id == "tls-alpn-01" {
            let port = self.tls.and_then(port_of).unwrap_or(443);
            return Some(OldMethod::TlsAlpn { port });
        }

        let is_remote = self
            .http
            .is_some_and(|http| has(http, "memcachedHosts") || has(http, "s3Bucket"));
        if !is_remote && (self.http.is_some() || self.id == "http-01") {
            let port = self.http.and_then(port_of).unwrap_or(80);
            return Some(OldMethod::Listener { port });
        }
        self.dns.map(|_| OldMethod::Dns)
    }
}

fn port_of(solver: &Yaml) -> Option<u16> {
    let address = text(solver, "address")?;
    address.rsplit(':').next()?.parse().ok()
}
