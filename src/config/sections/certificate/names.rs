//! A certificate's `names`, those that are `optional`, and the rules that they must meet.

use std::collections::BTreeSet;

use super::CertificateDraft;
use super::origin::Origin;
use crate::config::AcmeIssuer;
use crate::config::declarations::Declarations;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::sections::address;
use crate::config::tree::Value;
use crate::config::well_known::{self, WellKnown};
use crate::model::{Identifier, Usage};
use crate::pki::covers;

/// What later checks need to know about `names` and `optional`, and the fields that they point at.
pub struct NameFields<'a> {
    has_bad_name: bool,
    first_wildcard: Option<Field<'a>>,
    first_address: Option<Field<'a>>,
    optional: OptionalNames<'a>,
}

enum OptionalNames<'a> {
    All,
    Listed(Vec<(Identifier, Field<'a>)>),
}

impl<'a> NameFields<'a> {
    /// Also returns the good names.
    pub fn read(section: &Section<'a>) -> (Vec<Identifier>, Self) {
        let mut fields = Self {
            has_bad_name: false,
            first_wildcard: None,
            first_address: None,
            optional: OptionalNames::Listed(Vec::new()),
        };
        let names = section.list("names", |item| fields.read_name(item));
        fields.optional = read_optional(section);
        (names, fields)
    }

    fn read_name(&mut self, field: Field<'a>) -> Option<Identifier> {
        let Some(name) = address::identifier(field) else {
            self.has_bad_name = true;
            return None;
        };

        if name.is_wildcard() {
            self.first_wildcard.get_or_insert(field);
        } else if name.is_address() {
            self.first_address.get_or_insert(field);
        }
        Some(name)
    }

    /// `None` if some or all of the names are missing, so that nothing can be concluded from them.
    pub fn if_complete<'n>(&self, names: &'n [Identifier]) -> Option<&'n [Identifier]> {
        if self.has_bad_name || names.is_empty() {
            return None;
        }
        Some(names)
    }

    pub fn optional_among(&self, names: &[Identifier]) -> BTreeSet<Identifier> {
        let OptionalNames::Listed(listed) = &self.optional else {
            return names.iter().cloned().collect();
        };

        let mut optional = BTreeSet::new();
        for (name, field) in listed {
            if names.contains(name) {
                optional.insert(name.clone());
            } else if !names.is_empty() {
                field.report(
                    format!("{name} in `optional` is not one of the certificate's names"),
                    "add it to `names`, or remove it",
                );
            }
        }
        optional
    }
}

fn read_optional<'a>(section: &Section<'a>) -> OptionalNames<'a> {
    let items = match section.get_unless_off("optional") {
        Some(field) if matches!(field.value, Value::Bool(true)) => return OptionalNames::All,
        Some(field) => field.items(),
        None => Vec::new(),
    };

    let with_name = |item| Some((address::identifier(item)?, item));
    OptionalNames::Listed(items.into_iter().filter_map(with_name).collect())
}

impl CertificateDraft<'_> {
    pub(super) fn check_names(&self, section: &Section, origin: Origin, declared: &Declarations) {
        if self.needs_names(section, origin) {
            require_names(section);
        }
        self.check_verified_names(section);

        let is_validated = match origin {
            Origin::Acme => true,
            Origin::Unknown => !declared.may_have_local_issuer(),
            Origin::Local | Origin::Files | Origin::Fleet => false,
        };
        if is_validated {
            self.check_wildcard_has_dns(section);
        }
    }

    fn needs_names(&self, section: &Section, origin: Origin) -> bool {
        if origin.is_external() || section.has("csr_file") {
            return false;
        }

        let may_be_client = section.has("usages") && !self.request.usages.contains(&Usage::Server);
        origin == Origin::Acme || !may_be_client
    }

    fn check_verified_names(&self, section: &Section) {
        let Some(field) = section.get("verify") else {
            return;
        };
        let Some(names) = self.names.if_complete(&self.request.names) else {
            return;
        };

        for name in self
            .verify
            .listed()
            .iter()
            .filter_map(|target| target.name.as_ref())
        {
            if !covers(names, name) {
                field.report(
                    format!("`verify` asks for {name}, which this certificate is not for"),
                    "use one of its names",
                );
            }
        }
    }

    fn check_wildcard_has_dns(&self, section: &Section) {
        if section.has("dns") || self.challenge.is_persistent() {
            return;
        }

        let mut at_fault = self.names.first_wildcard;
        if at_fault.is_none() && self.request.names.iter().any(Identifier::is_wildcard) {
            at_fault = section.get("csr_file");
        }
        if let Some(field) = at_fault {
            field.report(
                "a wildcard can only be validated by dns-01, and this certificate has no `dns`",
                "add dns = \"NAME\" and a [dns.NAME] section, or list the names one by one",
            );
        }
    }

    /// Checks offline what a well-known CA would refuse.
    pub(super) fn check_limits_of_ca(&self, section: &Section, issuer: &str, acme: &AcmeIssuer) {
        let Some(known) = well_known::by_directory(&acme.endpoint.directory) else {
            return;
        };
        if known.refuses_covered_names {
            self.refuse_covered_name(section, issuer);
        }

        let is_profile_unreadable = self.request.profile.is_none() && section.has("profile");
        if !is_profile_unreadable {
            let profile = self.request.profile.as_deref().or(acme.profile.as_deref());
            self.check_limits_of_profile(section, issuer, known, profile);
        }
    }

    fn refuse_covered_name(&self, section: &Section, issuer: &str) {
        let names = &self.request.names;
        let wildcards: Vec<_> = names
            .iter()
            .filter(|name| name.is_wildcard())
            .cloned()
            .collect();
        let covered = names
            .iter()
            .find(|name| !name.is_wildcard() && covers(&wildcards, name));

        if let Some(name) = covered
            && let Some(field) = section.get("names")
        {
            field.report(
                format!("issuer `{issuer}` refuses {name} beside the wildcard that covers it"),
                format!("remove {name}"),
            );
        }
    }

    fn check_limits_of_profile(
        &self,
        section: &Section,
        issuer: &str,
        known: &WellKnown,
        profile: Option<&str>,
    ) {
        let Some(profile) = known.profile(profile) else {
            return;
        };

        if !profile.takes_addresses
            && let Some(field) = self.names.first_address
            && let Some(other) = known.profiles.iter().find(|other| other.takes_addresses)
        {
            let other = other.name;
            field.report(
                format!("issuer `{issuer}` takes an IP address only with its `{other}` profile"),
                format!("set profile = \"{other}\""),
            );
        }

        let count = self.request.names.len();
        let most = profile.max_names;
        if count > most
            && let Some(field) = section.get("names")
        {
            let message = format!(
                "there are {count} names, and the `{}` profile of `{issuer}` takes {most}",
                profile.name
            );
            field.report(
                message,
                format!("split them into certificates of at most {most} names"),
            );
        }
    }
}

fn require_names(section: &Section) {
    let fix = "add names = [\"example.org\"]; only a local certificate with usages = \"client\" \
               needs none";
    if let Some(field) = section.require("names", fix)
        && field.is_empty_list()
    {
        field.report(
            "`names` is empty",
            "list what the certificate is for, as in names = [\"example.org\"]",
        );
    }
}
