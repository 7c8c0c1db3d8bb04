//! The second pass: templates and certificates, which refer to sections in any file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Assembly, Resolved, Unread};
use crate::config::declarations::{Declared, FileId, MAIN, Place, Resolver, header};
use crate::config::field::{Field, Role, Scope};
use crate::config::section::Section;
use crate::config::sections::certificate::Draft;
use crate::config::sections::{certificate, service};
use crate::config::{Diagnostic, Issuer};
use crate::model::text::some_of;

/// What certkeeper keeps for itself in the state directory.
const RESERVED: [&str; 7] = [
    "certs", "store", "accounts", "ca", "format", "lock", "webroot",
];

/// The issuer of a certificate that names none.
enum Implied {
    Only(String),
    /// The main file's only one. The `conf.d/` files that add others are at fault, so that they stop nobody else.
    Main(String),
    Ambiguous(String),
    Nothing,
}

/// One certificate's section, read against the declarations.
struct Reading {
    resolved: Resolved,
    problems: Vec<Diagnostic>,
    outputs: Vec<(PathBuf, usize)>,
    implies_issuer: bool,
}

impl Assembly {
    pub(super) fn resolve(&mut self) -> Vec<Resolved> {
        for service in service::predefined() {
            let (name, place) = (service.name.clone(), Place { file: MAIN, at: 0 });
            let declared = Declared {
                place,
                value: Some(Arc::new(service.into())),
                is_sound: true,
            };
            self.declared.services.entry(name).or_insert(declared);
        }
        self.check_templates();
        self.check_stateless();
        self.warn_of_long_validity();

        let implied = self.implied_issuer();
        if let Implied::Only(name) | Implied::Main(name) = &implied {
            self.default_issuer = Some(name.clone());
        }
        let state_dir = self.host.state_dir();
        let reserved = RESERVED.map(|name| state_dir.join(name));
        let mut claims = HashMap::new();
        let mut implying = Vec::new();
        let mut resolved = Vec::with_capacity(self.unread.len());
        for unread in std::mem::take(&mut self.unread) {
            let file = unread.file;
            if self.is_hopeless(file) {
                continue;
            }
            let reading = self.read_certificate(&unread, &implied);
            self.blame(file, reading.problems);
            for (path, at) in reading.outputs {
                self.claim(&mut claims, &reserved, path, Place { file, at });
            }
            if reading.implies_issuer {
                implying.push((
                    unread.name,
                    Place {
                        file,
                        at: unread.entry.at,
                    },
                ));
            }
            resolved.push(reading.resolved);
        }

        implying.retain(|(_, place)| place.file == MAIN || !self.is_bad(place.file));
        if let (Implied::Main(issuer), Some((_, first))) = (&implied, implying.first()) {
            let names = some_of(implying.iter().map(|(name, _)| name), 3);
            self.refuse_added_issuers(issuer, &names, *first);
        }
        if let Some((name, place)) = implying.first() {
            self.warn_of_implied_staging(name.as_str(), *place);
        }
        resolved
    }

    /// Each is read once by itself, so that its mistakes are reported once, and against its own file.
    fn check_templates(&mut self) {
        let mut faulty = Vec::new();
        for (name, template) in &self.declared.templates {
            let Some(entry) = &template.value else {
                continue;
            };
            let file = template.place.file;
            let scope = Scope::new(self.source(file), Role::Template);
            certificate::check_template(scope.field(entry), &Resolver::new(&self.declared, file));
            faulty.extend(
                Some((name.clone(), file, scope.take_problems()))
                    .filter(|(.., found)| !found.is_empty()),
            );
        }
        for (name, file, problems) in faulty {
            self.blame(file, problems);
            self.declared
                .templates
                .entry(name)
                .and_modify(|template| template.is_sound = false);
        }
    }

    fn warn_of_long_validity(&mut self) {
        let is_long = |issuer: &Issuer| matches!(&issuer.kind, crate::config::IssuerKind::Local(it) if it.validity.as_secs() > 825 * 86_400);
        for (name, issuer) in self
            .declared
            .issuers
            .iter()
            .filter(|(_, issuer)| issuer.value.as_deref().is_some_and(is_long))
        {
            let message = format!(
                "the `validity` of issuer `{name}` is over 825 days, which Apple's clients refuse"
            );
            let warning = self.source(issuer.place.file).problem(
                issuer.place.at,
                message,
                "shorten it; certkeeper renews in time",
            );
            self.host.warnings.push(warning);
        }
    }

    fn check_stateless(&mut self) {
        if let Some(at) = self
            .host
            .stateless_at
            .filter(|_| !self.declared.may_have_acme_issuer())
        {
            let message = "`stateless` answers for an ACME account, but no ACME issuer is declared";
            self.report(
                Place { file: MAIN, at },
                message,
                "declare an ACME issuer, or remove `stateless`",
            );
        }
    }

    /// The issuers that a certificate which names none could mean.
    fn candidates(&self) -> impl Iterator<Item = (&String, &Declared<Arc<Issuer>>)> {
        self.declared
            .issuers
            .iter()
            .filter(|(name, _)| !self.named_only.contains(*name))
    }

    fn implied_issuer(&self) -> Implied {
        let only = |counts: &dyn Fn(FileId) -> bool| {
            let mut names = self
                .candidates()
                .filter(|(_, issuer)| counts(issuer.place.file));
            names
                .next()
                .filter(|_| names.next().is_none())
                .map(|(name, _)| name.clone())
        };
        if self.declared.issuers.is_empty() {
            Implied::Nothing
        } else if let Some(name) = only(&|_| true) {
            Implied::Only(name)
        } else if let Some(name) = only(&|file| file == MAIN) {
            Implied::Main(name)
        } else if let Some(name) = only(&|file| file == MAIN || !self.is_bad(file)) {
            Implied::Only(name)
        } else {
            Implied::Ambiguous(some_of(self.declared.issuers.keys(), 10))
        }
    }

    /// With `default = false` on the production CA, it is easy to miss that the default is the staging one.
    fn warn_of_implied_staging(&mut self, certificate: &str, place: Place) {
        let issuers = || {
            self.declared
                .issuers
                .values()
                .filter_map(|issuer| issuer.value.as_ref())
        };
        let staging = issuers().find(|issuer| {
            issuer.is_staging() && self.default_issuer.as_ref() == Some(&issuer.name)
        });
        let production = issuers().find(|issuer| issuer.acme().is_some() && !issuer.is_staging());
        if let (Some(staging), Some(production)) = (staging, production) {
            let message = format!(
                "`{certificate}` has no `issuer`, so it comes from the staging CA `{}`",
                staging.name
            );
            let fix = format!(
                "for a certificate that browsers trust, add issuer = \"{}\"",
                production.name
            );
            self.host
                .warnings
                .push(self.source(place.file).problem(place.at, message, fix));
        }
    }

    fn refuse_added_issuers(&mut self, issuer: &str, certificates: &str, first: Place) {
        let added = self
            .candidates()
            .filter(|(_, added)| added.place.file != MAIN);
        let added: Vec<_> = added
            .map(|(name, added)| (header("issuer", name), added.place))
            .collect();
        let first = self.describe(first);
        for (added, place) in added {
            let message = format!(
                "{added} is a second issuer, which makes the issuer of {certificates} ambiguous"
            );
            let fix = format!(
                "add issuer = \"{issuer}\" to each certificate that names none, as at {first}"
            );
            self.report(place, message, fix);
        }
    }

    fn read_certificate(&self, unread: &Unread, implied: &Implied) -> Reading {
        let Unread { name, file, entry } = unread;
        let source = self.source(*file);
        let resolver = Resolver::new(&self.declared, *file);
        let own = Scope::new(source, Role::Own);
        let mut reading = Reading {
            resolved: Resolved {
                name: name.clone(),
                file: *file,
                certificate: None,
                dependencies: Vec::new(),
                ambiguity: None,
            },
            problems: Vec::new(),
            outputs: Vec::new(),
            implies_issuer: false,
        };
        let Some(mut section) = Section::open(own.field(entry), &certificate::KEYS, &[]) else {
            return Reading {
                problems: own.take_problems(),
                ..reading
            };
        };

        let template = section
            .get("template")
            .and_then(|field| Some((field.at, resolver.template(field)?)));
        let template = template.filter(|(_, template)| template.is_sound);
        let inherited = template.and_then(|(at, template)| {
            let role = Role::Inherited {
                name: name.as_str(),
                user: source,
                at,
            };
            Some((
                Scope::new(self.source(template.place.file), role),
                template.value.as_ref()?,
            ))
        });
        if let Some((scope, entry)) = &inherited {
            section.inherit(scope.field(entry));
        }

        let mut draft = Draft::read(&section, &resolver);
        reading.outputs = draft.output_paths().collect();
        // Without its template, nothing can be said about what it lacks.
        if inherited.is_some() || !section.has("template") {
            if !section.has("issuer") && !section.flag("receive") {
                draft
                    .issuers
                    .extend(self.imply(implied, section.header, &resolver, &mut reading));
            }
            let mut certificate = draft.finish(name, &section, &self.host, &self.declared);
            if let Some(link) = self.declared.links.get(name.as_str()) {
                resolver.depend(link.place.file, section.header, || {
                    "its linked paths are declared in".into()
                });
                if let Some((certificate, link)) = certificate.as_mut().zip(link.value.as_ref()) {
                    reading.outputs.extend(
                        link.outputs
                            .iter()
                            .map(|output| (output.path.clone(), entry.at)),
                    );
                    certificate.outputs.extend(link.outputs.iter().cloned());
                    certificate.linked_folder = link.folder.clone();
                }
            }
            reading.resolved.certificate = certificate.map(Arc::new);
        }
        reading.problems = own.take_problems();
        reading.problems.extend(
            inherited
                .iter()
                .flat_map(|(scope, _)| scope.take_problems()),
        );
        reading.resolved.dependencies = resolver.into_dependencies();
        reading
    }

    fn imply(
        &self,
        implied: &Implied,
        certificate: Field,
        resolver: &Resolver,
        reading: &mut Reading,
    ) -> Option<&Declared<Arc<Issuer>>> {
        let file = reading.resolved.file;
        let declares = |file| {
            self.candidates()
                .filter(move |(_, issuer)| issuer.place.file == file)
        };
        let choices = match (implied, self.declared.unreadable) {
            (Implied::Main(_), _) if file != MAIN && declares(file).next().is_some() => {
                &some_of(self.declared.issuers.keys(), 10)
            }
            (Implied::Only(name) | Implied::Main(name), _) => {
                let issuer = self.declared.issuers.get(name)?;
                resolver.depend(issuer.place.file, certificate, || {
                    format!("its issuer `{name}` is declared in")
                });
                reading.implies_issuer = true;
                return Some(issuer);
            }
            (Implied::Ambiguous(choices), _) => choices,
            (Implied::Nothing, Some(unreadable)) => {
                resolver.depend(unreadable, certificate, || {
                    "there is no issuer, unless one is declared in".into()
                });
                return None;
            }
            (Implied::Nothing, None) => {
                let fix = "declare one, such as [issuer.letsencrypt] with accept_terms = true";
                return certificate.fail(
                    format!("`{}` has no issuer, and none is declared", certificate.key),
                    fix,
                );
            }
        };
        let why = if self.candidates().next().is_some() {
            "several are declared"
        } else {
            "none may be the default"
        };
        let message = format!("`{}` has no `issuer`, and {why}", certificate.key);
        let fix = format!("add issuer = \"NAME\", with one of: {choices}");
        if file == MAIN && declares(MAIN).next().is_none() {
            reading.resolved.ambiguity = Some(Box::new(self.source(MAIN).problem(
                certificate.at,
                message,
                fix,
            )));
            return None;
        }
        certificate.fail(message, fix)
    }

    fn claim(
        &mut self,
        claims: &mut HashMap<PathBuf, Place>,
        reserved: &[PathBuf],
        path: PathBuf,
        place: Place,
    ) {
        if let Some(own) = reserved.iter().find(|own| path.starts_with(own)) {
            let message = format!(
                "an output cannot lie in {}, which certkeeper manages itself",
                own.display()
            );
            return self.report(place, message, "choose a path outside the state directory");
        }
        if self.host.metrics.textfile.as_ref() == Some(&path) {
            return self.report(
                place,
                "this path is also the `textfile` of [metrics]",
                "give each its own path",
            );
        }
        match claims.entry(path) {
            Entry::Vacant(vacant) => drop(vacant.insert(place)),
            Entry::Occupied(first) => {
                let (path, first) = (first.key().display(), self.describe(*first.get()));
                let message = format!("two outputs claim {path}: here and at {first}");
                self.report(
                    place,
                    message,
                    "give each output its own path; in a template, put {name} in it",
                );
            }
        }
    }
}
