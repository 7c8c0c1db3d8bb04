//! The issuer of a certificate that names none.

use std::sync::Arc;

use super::Assembly;
use crate::config::declarations::{Declared, FileId, Location, MAIN, Resolver, SectionKind};
use crate::config::field::Field;
use crate::config::{Diagnostic, Issuer};
use crate::model::CertificateName;
use crate::model::text::some_of;

/// What the config as a whole offers as a default.
pub enum DefaultIssuer {
    Only(String),
    /// The main file's only one. The `conf.d/` files that add others are at fault, so that they
    /// stop nobody else.
    OfMainFile(String),
    Ambiguous {
        choices: String,
    },
    NoneDeclared,
}

/// What that means for one certificate.
pub enum ImpliedIssuer<'a> {
    Found(&'a Declared<Arc<Issuer>>),
    /// The reason has been reported, or lies in a file that cannot be read.
    Missing,
    /// The certificate is in the main file, and the issuers in `conf.d/`.
    AmbiguousByOtherFiles(Box<Diagnostic>),
}

/// A certificate that gets the default issuer.
pub struct DefaultUser {
    pub name: CertificateName,
    pub location: Location,
}

impl DefaultIssuer {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Only(name) | Self::OfMainFile(name) => Some(name),
            Self::Ambiguous { .. } | Self::NoneDeclared => None,
        }
    }
}

impl Assembly {
    pub(super) fn find_default_issuer(&self) -> DefaultIssuer {
        if self.declared.issuers.is_empty() {
            return DefaultIssuer::NoneDeclared;
        }
        if let Some(name) = self.only_candidate(|_| true) {
            return DefaultIssuer::Only(name);
        }
        if let Some(name) = self.only_candidate(|file| file == MAIN) {
            return DefaultIssuer::OfMainFile(name);
        }
        if let Some(name) = self.only_candidate(|file| file == MAIN || !self.is_bad(file)) {
            return DefaultIssuer::Only(name);
        }

        let choices = self.issuer_names();
        DefaultIssuer::Ambiguous { choices }
    }

    /// The issuer of the certificate that starts at `header` in `file`, and names none.
    pub(super) fn imply_issuer(
        &self,
        default: &DefaultIssuer,
        file: FileId,
        header: Field,
        resolver: &Resolver,
    ) -> ImpliedIssuer<'_> {
        match default {
            // Its own file has an issuer too, so it could mean either.
            DefaultIssuer::OfMainFile(_) if file != MAIN && self.has_candidate_in(file) => {
                self.report_ambiguous(file, header, &self.issuer_names())
            }
            DefaultIssuer::Only(name) | DefaultIssuer::OfMainFile(name) => {
                let Some(issuer) = self.declared.issuers.get(name) else {
                    return ImpliedIssuer::Missing;
                };
                resolver.depend_on(issuer.location.file, header, || {
                    format!("its issuer `{name}` is declared in")
                });
                ImpliedIssuer::Found(issuer)
            }
            DefaultIssuer::Ambiguous { choices } => self.report_ambiguous(file, header, choices),
            DefaultIssuer::NoneDeclared => {
                self.report_none_declared(header, resolver);
                ImpliedIssuer::Missing
            }
        }
    }

    /// The checks that concern all the certificates which get the default.
    pub(super) fn check_default_users(
        &mut self,
        default: &DefaultIssuer,
        mut users: Vec<DefaultUser>,
    ) {
        users.retain(|user| user.location.file == MAIN || !self.is_bad(user.location.file));
        let Some(first) = users.first() else {
            return;
        };

        if let DefaultIssuer::OfMainFile(issuer) = default {
            let names = some_of(users.iter().map(|user| &user.name), 3);
            self.refuse_added_issuers(issuer, &names, first.location);
        }
        if let Some(warning) = self.staging_default_warning(first) {
            self.host.warnings.push(warning);
        }
    }

    /// The issuers that a certificate which names none could mean, with where they are declared.
    fn candidates(&self) -> impl Iterator<Item = (&String, Location)> {
        let issuers = self.declared.issuers.iter();
        issuers
            .filter(|(name, _)| !self.non_default_issuers.contains(*name))
            .map(|(name, issuer)| (name, issuer.location))
    }

    fn has_candidate_in(&self, file: FileId) -> bool {
        self.candidates().any(|(_, location)| location.file == file)
    }

    /// The candidate in the files that count, if they have exactly one.
    fn only_candidate(&self, counts: impl Fn(FileId) -> bool) -> Option<String> {
        let mut candidates = self
            .candidates()
            .filter(|(_, location)| counts(location.file));
        let (name, _) = candidates.next()?;
        if candidates.next().is_some() {
            return None;
        }
        Some(name.clone())
    }

    fn issuer_names(&self) -> String {
        some_of(self.declared.issuers.keys(), 10)
    }

    fn report_none_declared(&self, header: Field, resolver: &Resolver) {
        if let Some(unreadable) = self.declared.unreadable {
            return resolver.depend_on(unreadable, header, || {
                "there is no issuer, unless one is declared in".into()
            });
        }

        header.report(
            format!("`{}` has no issuer, and none is declared", header.key),
            "declare one, such as [issuer.letsencrypt] with accept_terms = true",
        );
    }

    fn report_ambiguous(&self, file: FileId, header: Field, choices: &str) -> ImpliedIssuer<'_> {
        let reason = if self.candidates().next().is_some() {
            "several are declared"
        } else {
            "none may be the default"
        };
        let message = format!("`{}` has no `issuer`, and {reason}", header.key);
        let fix = format!("add issuer = \"NAME\", with one of: {choices}");

        if file == MAIN && !self.has_candidate_in(MAIN) {
            let problem = header.diagnostic(message, fix);
            return ImpliedIssuer::AmbiguousByOtherFiles(Box::new(problem));
        }
        header.report(message, fix);
        ImpliedIssuer::Missing
    }

    /// Blames each `conf.d/` file that adds an issuer, while `users` rely on the main file's.
    fn refuse_added_issuers(&mut self, default: &str, users: &str, first_user: Location) {
        let added: Vec<_> = self
            .candidates()
            .filter(|(_, location)| location.file != MAIN)
            .map(|(name, location)| (SectionKind::Issuer.header(name), location))
            .collect();

        let first_user = self.describe(first_user);
        let fix = format!(
            "add issuer = \"{default}\" to each certificate that names none, as at {first_user}"
        );
        for (header, location) in added {
            let message =
                format!("{header} is a second issuer, which makes the issuer of {users} ambiguous");
            self.report(location, message, &fix);
        }
    }

    /// With `default = false` on the production CA, it is easy to miss that the default is the
    /// staging one.
    fn staging_default_warning(&self, user: &DefaultUser) -> Option<Diagnostic> {
        let issuers = &self.declared.issuers;
        let default = issuers.get(self.default_issuer.as_ref()?)?.value.as_ref()?;
        if !default.is_staging() {
            return None;
        }

        let production = issuers
            .values()
            .filter_map(|issuer| issuer.value.as_ref())
            .find(|issuer| issuer.acme().is_some() && !issuer.is_staging())?;
        let message = format!(
            "`{}` has no `issuer`, so it comes from the staging CA `{}`",
            user.name, default.name
        );
        let fix = format!(
            "for a certificate that browsers trust, add issuer = \"{}\"",
            production.name
        );
        Some(self.diagnostic(user.location, message, fix))
    }
}
