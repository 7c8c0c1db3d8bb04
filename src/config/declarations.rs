//! The named sections of all files, and the references between them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::field::Field;
use super::sections::link::Link;
use super::suggest::quote;
use super::tree::Entry;
use super::{Issuer, Service, VerifyTarget, suggest, well_known};
use crate::model::dns::DnsSettings;

/// A file's place in the order of reading.
pub type FileId = usize;
pub const MAIN: FileId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: FileId,
    pub at: usize,
}

pub struct Declared<T> {
    pub place: Place,
    /// As far as it can be read.
    pub value: Option<T>,
    /// False when it has a mistake of its own, so that nothing is concluded from its details.
    pub is_sound: bool,
}

/// A `[service.*]` section. Its addresses go to the certificates that use it, so no ledger keeps a copy of them.
pub struct ServiceSection {
    pub service: Arc<Service>,
    pub verify: Vec<VerifyTarget>,
}

impl From<Service> for ServiceSection {
    fn from(service: Service) -> Self {
        Self {
            service: Arc::new(service),
            verify: Vec::new(),
        }
    }
}

pub type Table<T> = BTreeMap<String, Declared<T>>;

#[derive(Default)]
pub struct Declarations {
    pub issuers: Table<Arc<Issuer>>,
    pub dns: Table<Arc<DnsSettings>>,
    pub services: Table<Arc<ServiceSection>>,
    pub links: Table<Arc<Link>>,
    pub templates: Table<Entry>,
    /// A file that cannot be read, and so may declare anything.
    pub unreadable: Option<FileId>,
}

impl Declarations {
    pub fn may_have_acme_issuer(&self) -> bool {
        self.may_have_issuer(|issuer| issuer.acme().is_some())
    }

    pub fn may_have_local_issuer(&self) -> bool {
        self.may_have_issuer(|issuer| issuer.acme().is_none())
    }

    fn may_have_issuer(&self, fits: fn(&Issuer) -> bool) -> bool {
        self.unreadable.is_some()
            || self
                .issuers
                .values()
                .any(|issuer| issuer.value.as_deref().is_none_or(fits))
    }
}

/// A reference to a section in a `conf.d/` file, which may yet be set aside.
pub struct Dependency {
    pub on: FileId,
    /// The reference's offset in the file that makes it.
    pub at: usize,
    /// Such as "issuer `corp` is declared in".
    pub words: String,
}

/// Looks names up for one section, and notes which other files that section then needs.
pub struct Resolver<'a> {
    pub declared: &'a Declarations,
    file: FileId,
    dependencies: RefCell<Vec<Dependency>>,
}

impl<'a> Resolver<'a> {
    pub fn new(declared: &'a Declarations, file: FileId) -> Self {
        Self {
            declared,
            file,
            dependencies: RefCell::default(),
        }
    }

    pub fn issuer(&self, field: Field) -> Option<&'a Declared<Arc<Issuer>>> {
        self.find("issuer", &self.declared.issuers, field)
    }

    pub fn dns(&self, field: Field) -> Option<Arc<DnsSettings>> {
        self.find("dns", &self.declared.dns, field)?.value.clone()
    }

    pub fn service(&self, field: Field) -> Option<Arc<ServiceSection>> {
        self.find("service", &self.declared.services, field)?
            .value
            .clone()
    }

    /// A predefined service, or the section that replaces it. `field` is the key that implies it.
    pub fn implied_service(&self, name: &str, field: Field) -> Option<Arc<ServiceSection>> {
        let declared = self.declared.services.get(name)?;
        self.depend(declared.place.file, field, || {
            format!("[service.{name}] is declared in")
        });
        declared.value.clone()
    }

    pub fn template(&self, field: Field) -> Option<&'a Declared<Entry>> {
        self.find("template", &self.declared.templates, field)
    }

    pub fn depend(&self, on: FileId, field: Field, words: impl FnOnce() -> String) {
        if on != MAIN && on != self.file {
            self.dependencies.borrow_mut().push(Dependency {
                on,
                at: field.blamed_at(),
                words: words(),
            });
        }
    }

    pub fn into_dependencies(self) -> Vec<Dependency> {
        self.dependencies.into_inner()
    }

    fn find<T>(&self, kind: &str, table: &'a Table<T>, field: Field) -> Option<&'a Declared<T>> {
        let name = field.text()?;
        if let Some(declared) = table.get(&*name) {
            self.depend(declared.place.file, field, || {
                format!("[{kind}.{name}] is declared in")
            });
            return Some(declared);
        }
        if let Some(file) = self.declared.unreadable {
            self.depend(file, field, || {
                format!(
                    "{kind} {} is unknown, unless it is declared in",
                    quote(&name)
                )
            });
            return None;
        }
        let known = || table.keys().map(String::as_str);
        let fix = if kind == "issuer" && well_known::by_name(&name).is_some() {
            format!(
                "read the CA's terms of service, then add [issuer.{name}] with accept_terms = true"
            )
        } else if let Some(meant) = suggest::closest(&name, known()) {
            format!("did you mean `{meant}`?")
        } else {
            let others = known().take(10).collect::<Vec<_>>().join(", ");
            let others = if others.is_empty() {
                others
            } else {
                format!(", or use one of: {others}")
            };
            format!(
                "declare it in a section {}{others}",
                quote(&header(kind, &name))
            )
        };
        let noun = if kind == "dns" { "dns section" } else { kind };
        field.report_unknown_section(&name, format!("unknown {noun} {}", quote(&name)), fix);
        None
    }
}

/// A section's header, as it must be written.
pub fn header(kind: &str, name: &str) -> String {
    match name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    {
        true => format!("[{kind}.{name}]"),
        false => format!("[{kind}.{name:?}]"),
    }
}
