//! Edits that are drafted and written in a temporary folder, with no server.

mod addresses;
mod changes;
mod earlier_release;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Attach, Refusals, Scope, detach};
use crate::config::{self, WebServer};
use crate::model::Problem;
use crate::web_server::draft::{Direction, Draft};
use crate::web_server::editor::Dialect;
use crate::web_server::journal::Attached;
use crate::web_server::wanted::Wanted;
use crate::web_server::{apache, nginx, notes};

const A: &str = "names = ['a.test']";
const WWW: &str = "names = ['www.a.test']";
const BOTH: &str = "names = ['a.test', 'www.a.test']";

const NGINX_TLS_ONLY: &str = r"
http {
    server {
        listen 443 ssl;
        server_name a.test www.a.test;
        ssl_certificate /old.pem;
        ssl_certificate_key /old.key;
    }
}
";
const APACHE_TLS_ONLY: &str = r"
LoadModule ssl_module mod_ssl.so
Listen 443
<VirtualHost *:443>
    ServerName a.test
    ServerAlias www.a.test
    SSLEngine on
    SSLCertificateFile /old.pem
    SSLCertificateKeyFile /old.key
</VirtualHost>
";
const TLS_ONLY: [(WebServer, &str); 2] = [
    (WebServer::Nginx, NGINX_TLS_ONLY),
    (WebServer::Apache, APACHE_TLS_ONLY),
];

/// A server whose config is one file.
struct Host {
    server: WebServer,
    folder: TempDir,
    journal: Attached,
    /// Each by its name, with its keys in TOML.
    declared: Vec<(&'static str, String)>,
}

impl Host {
    fn new(server: WebServer, text: &str) -> Self {
        let host = Self {
            server,
            folder: tempfile::tempdir().unwrap(),
            journal: Attached::default(),
            declared: Vec::new(),
        };
        fs::write(host.main(), text).unwrap();
        host
    }

    fn main(&self) -> PathBuf {
        self.folder.path().join("main")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.main()).unwrap()
    }

    /// Replaces the last `old`.
    #[track_caller]
    fn edit(&self, old: &str, new: &str) {
        let text = self.text();
        let (before, after) = text.rsplit_once(old).unwrap();
        fs::write(self.main(), [before, new, after].concat()).unwrap();
    }

    fn declare(&mut self, name: &'static str, keys: &str) {
        self.declared.retain(|(other, _)| *other != name);
        self.declared.push((name, keys.into()));
    }

    /// Also checks that a second `attach` changes nothing.
    #[track_caller]
    fn add(&mut self, name: &'static str, keys: &str) {
        self.declare(name, keys);
        self.attach(name).unwrap();

        let text = self.text();
        self.attach(name).unwrap();
        assert_eq!(self.text(), text);
    }

    fn attach(&mut self, name: &str) -> Result<(), Problem> {
        let mut draft = self.draft();
        let (chosen, others) = self.wanted(&draft, name);
        let attach = Attach {
            dialect: &*self.dialect(),
            chosen: &chosen,
            others: &others,
            scope: Scope::All,
            is_ready: &|_, _| true,
        };
        attach.apply(&mut draft).map_err(first_problem)?;
        self.write(&draft);
        Ok(())
    }

    /// Returns the warnings.
    #[track_caller]
    fn delete(&mut self, name: &str) -> Vec<Problem> {
        let mut draft = self.draft();
        let (chosen, others) = self.wanted(&draft, name);
        let owners = BTreeSet::from([name.to_owned()]);
        let result = detach(&*self.dialect(), &mut draft, &owners, &chosen, &others);
        let warnings = result.map_err(first_problem).unwrap();

        self.write(&draft);
        self.declared.retain(|(other, _)| *other != name);
        warnings
    }

    /// The certificates with which a domain is served: ours by their names, others by their paths.
    fn certificates_of(&self, domain: &str) -> Vec<String> {
        let layout = self.draft().layout;
        let mut servings = layout.named(&domain.parse().unwrap()).unwrap();
        servings.retain(|serving| serving.group.listen.is_tls);

        let mut found = Vec::new();
        for path in &layout.sites[servings[0].site].certificates {
            let path = path.to_str().unwrap();
            let name = path.trim_start_matches("/state/certs/");
            found.push(name.trim_end_matches("/current/fullchain.pem").to_owned());
        }
        found.sort();
        found
    }

    /// Whether `status` would find no fault, and have no note.
    fn is_healthy(&self, name: &str) -> bool {
        let draft = self.draft();
        let layout = &draft.layout;
        let (chosen, _) = self.wanted(&draft, name);
        let wanted = &chosen[0];
        let needs = wanted.needs(layout).unwrap();

        needs.unsecured.is_empty()
            && needs.unreachable.is_empty()
            && wanted.sites_without_route(layout, &needs).is_empty()
            && wanted
                .sites_with_other_certificate(layout, &needs)
                .is_empty()
            && notes::of(layout, wanted, &needs).is_empty()
    }

    fn draft(&self) -> Draft {
        Draft::new(self.server, &self.main(), &self.journal).unwrap()
    }

    fn write(&mut self, draft: &Draft) {
        for change in draft.changes(Direction::Attach) {
            fs::write(change.path, change.after).unwrap();
        }
        self.journal.lines.clone_from(&draft.own_lines);
    }

    /// The certificate of this name, and the others.
    fn wanted(&self, draft: &Draft, name: &str) -> (Vec<Wanted>, Vec<Wanted>) {
        let mut toml = String::from(
            "state_dir = '/state'\n\
             issuer.ca = { directory = 'https://ca.test/dir', accept_terms = true }\n",
        );
        let server = self.server.name();
        for (certificate, keys) in &self.declared {
            toml += &format!("[certificate.{certificate}]\nweb_server = '{server}'\n{keys}\n");
        }

        let config = config::parse(&toml, self.folder.path()).ok().unwrap();
        config
            .certificates
            .values()
            .map(|certificate| Wanted::new(certificate, &config.state_dir, &draft.layout))
            .partition(|wanted| wanted.name.as_str() == name)
    }

    fn dialect(&self) -> Box<dyn Dialect> {
        match self.server {
            WebServer::Nginx => Box::new(nginx::Nginx::default()),
            WebServer::Apache => Box::new(apache::Apache),
        }
    }
}

fn first_problem(Refusals(mut refusals): Refusals) -> Problem {
    refusals.remove(0).problem
}
