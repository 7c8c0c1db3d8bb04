//! The first pass: what one file declares.

use std::path::Path;
use std::sync::Arc;

use super::{Assembly, File, Unread};
use crate::config::declarations::{Declared, FileId, MAIN, Place, Table, header};
use crate::config::field::{Field, Role, Scope};
use crate::config::section::meant;
use crate::config::sections::{certificate, dns, host, issuer, link, service};
use crate::config::source::Source;
use crate::config::suggest::quote;
use crate::config::tree::{Entry, Value};
use crate::config::{limits, syntax};
use crate::model::CertificateName;

const KINDS: [&str; 6] = [
    "certificate",
    "issuer",
    "dns",
    "service",
    "template",
    "link",
];

/// Keys whose tables belong to a section, and so are no part of its name.
const INNER_TABLES: [&str; 5] = ["output", "webroots", "eab", "tsig", "verify"];

impl Assembly {
    pub fn add(&mut self, path: &Path, bytes: Vec<u8>) {
        let file = self.files.len();
        let (source, encoding) = Source::decode(path, bytes);
        if let Err(problem) = syntax::check_size(&source) {
            return self.add_unreadable(problem);
        }
        let document = syntax::parse(&source);
        // Bytes that are not text cause syntax errors of their own.
        let problems = encoding.map_or(document.problems, |problem| vec![problem]);
        self.files.push(File { source, problems });

        for entry in document.entries {
            match KINDS.into_iter().find(|kind| **kind == *entry.key) {
                Some(kind) => self.declare_all(file, kind, entry),
                None if host::KEYS.contains(&&*entry.key) => self.declare_host(file, &entry),
                None if self.is_hopeless(file) => {}
                None => self.report_stray(file, &entry),
            }
        }
        for entry in &document.damaged {
            if file == MAIN && &*entry.key == "state_dir" {
                self.declare_host(file, entry);
            } else if let Some(kind) = meant(&entry.key, &KINDS) {
                self.salvage_all(file, kind, entry);
            }
        }
    }

    fn declare_host(&mut self, file: FileId, entry: &Entry) {
        if file != MAIN {
            let message = format!(
                "`{}` applies to the whole host, so it cannot be set in conf.d",
                entry.key
            );
            let fix = format!("move it to {}", self.source(MAIN).path.display());
            return self.report(Place { file, at: entry.at }, message, fix);
        }
        let mut host = std::mem::take(&mut self.host);
        let scope = Scope::new(self.source(file), Role::Own);
        host.read(scope.field(entry));
        self.blame(file, scope.take_problems());
        self.host = host;
    }

    fn report_stray(&mut self, file: FileId, entry: &Entry) {
        let is_section = matches!(entry.value, Value::Table(_));
        let known = [&KINDS[..], &host::KEYS].concat();
        let fix = match meant(&entry.key, &known) {
            _ if !is_section && certificate::KEYS.contains(&&*entry.key) => {
                "put it under a header such as [certificate.web]".into()
            }
            Some(key) => {
                // A slip in a header must not retire the certificates under it.
                self.salvage_all(file, key, entry);
                format!("did you mean `{key}`?")
            }
            None => format!("remove it, or use one of: {}", known.join(", ")),
        };
        let message = format!(
            "unknown {} {}",
            if is_section { "section" } else { "key" },
            quote(&entry.key)
        );
        self.report(Place { file, at: entry.at }, message, fix);
    }

    fn declare_all(&mut self, file: FileId, kind: &str, entry: Entry) {
        let is_named = |section: &Entry| match &section.value {
            Value::List(items) => items
                .iter()
                .any(|(_, item)| matches!(item, Value::Table(_))),
            value => matches!(value, Value::Table(_)),
        };
        let is_table = matches!(entry.value, Value::Table(_));
        if !is_table || !entry.value.entries().iter().all(is_named) {
            let fix =
                format!("put its keys under a header such as [{kind}.NAME], with single brackets");
            self.report(
                Place { file, at: entry.at },
                format!("each `{kind}` section needs a name"),
                fix,
            );
        }
        let Value::Table(sections) = entry.value else {
            return;
        };
        for section in sections.into_iter().filter(is_named) {
            if self.is_hopeless(file) {
                whole_names(&section)
                    .into_iter()
                    .for_each(|(name, at)| self.salvage(Place { file, at }, kind, &name));
                continue;
            }
            if !is_split_name(&section) {
                self.declare(file, kind, section);
                continue;
            }
            for (name, at) in whole_names(&section) {
                let fix = format!("write {}", header(kind, &name));
                self.report(
                    Place { file, at },
                    "a name with dots needs quotes in a header",
                    fix,
                );
                self.salvage(Place { file, at }, kind, &name);
            }
        }
    }

    fn declare(&mut self, file: FileId, kind: &str, entry: Entry) {
        let place = Place { file, at: entry.at };
        // A service is often named after its unit, which may be an instance.
        let name = if kind == "service" {
            entry.key.replace('@', "_").parse()
        } else {
            entry.key.parse()
        };
        let name: CertificateName = match name {
            Ok(name) => name,
            Err(error) => {
                self.report(
                    place,
                    format!(
                        "{} cannot name a section: {}",
                        quote(&entry.key),
                        error.reason
                    ),
                    error.fix,
                );
                return self.salvage(place, kind, &entry.key);
            }
        };
        if let Some(first) = self.first_place(kind, &entry.key) {
            let message = format!(
                "{} is defined twice: here and at {}",
                header(kind, &entry.key),
                self.describe(first)
            );
            return self.report(place, message, "rename or remove one of the two");
        }
        let key = entry.key.to_string();
        match kind {
            "issuer" => {
                let declared = self.read(place, &entry, issuer::read);
                if issuer::is_named_only(Scope::new(self.source(file), Role::Own).field(&entry)) {
                    self.named_only.insert(key.clone());
                }
                if issuer::is_capped(Scope::new(self.source(file), Role::Own).field(&entry)) {
                    self.capped.insert(key.clone());
                }
                self.declared.issuers.insert(key, declared);
            }
            "dns" => {
                let declared = self.read(place, &entry, dns::read);
                self.declared.dns.insert(key, declared);
            }
            "service" => {
                let declared = self.read(place, &entry, service::read);
                self.declared.services.insert(key, declared);
            }
            "link" => {
                let declared = self.read(place, &entry, link::read);
                self.declared.links.insert(key, declared);
            }
            "template" => {
                self.declared.templates.insert(
                    key,
                    Declared {
                        place,
                        value: Some(entry),
                        is_sound: true,
                    },
                );
            }
            _ => {
                self.names.insert(name.clone(), place);
                if self.unread.len() < limits::CERTIFICATES {
                    self.unread.push(Unread { name, file, entry });
                } else if !self.is_bad(file) {
                    let message = format!(
                        "the config declares more than {} certificates",
                        limits::CERTIFICATES
                    );
                    self.report(
                        place,
                        message,
                        "spread them over several configs, each with its own state_dir",
                    );
                }
            }
        }
    }

    fn read<T>(
        &mut self,
        place: Place,
        entry: &Entry,
        read: fn(Field) -> Option<T>,
    ) -> Declared<Arc<T>> {
        let scope = Scope::new(self.source(place.file), Role::Own);
        let value = read(scope.field(entry)).map(Arc::new);
        let problems = scope.take_problems();
        let is_sound = problems.is_empty();
        self.blame(place.file, problems);
        Declared {
            place,
            value,
            is_sound,
        }
    }

    fn first_place(&self, kind: &str, name: &str) -> Option<Place> {
        match kind {
            "issuer" => self
                .declared
                .issuers
                .get(name)
                .map(|declared| declared.place),
            "dns" => self.declared.dns.get(name).map(|declared| declared.place),
            "service" => self
                .declared
                .services
                .get(name)
                .map(|declared| declared.place),
            "link" => self.declared.links.get(name).map(|declared| declared.place),
            "template" => self
                .declared
                .templates
                .get(name)
                .map(|declared| declared.place),
            _ => self.names.get(name).copied(),
        }
    }

    fn salvage_all(&mut self, file: FileId, kind: &str, entry: &Entry) {
        let sections = entry
            .value
            .entries()
            .iter()
            .filter(|section| matches!(section.value, Value::Table(_)));
        for (name, at) in sections.flat_map(whole_names) {
            self.salvage(Place { file, at }, kind, &name);
        }
    }

    /// Notes a name whose section is unusable, so that it is neither unknown nor retired.
    fn salvage(&mut self, place: Place, kind: &str, name: &str) {
        fn note<T>(table: &mut Table<T>, name: &str, place: Place) {
            table.entry(name.into()).or_insert(Declared {
                place,
                value: None,
                is_sound: false,
            });
        }
        match (kind, name.parse()) {
            ("issuer", _) => note(&mut self.declared.issuers, name, place),
            ("dns", _) => note(&mut self.declared.dns, name, place),
            ("service", _) => note(&mut self.declared.services, name, place),
            ("link", _) => note(&mut self.declared.links, name, place),
            ("template", _) => note(&mut self.declared.templates, name, place),
            ("certificate", Ok(name)) => drop(self.names.entry(name).or_insert(place)),
            _ => {}
        }
    }
}

/// TOML reads `[certificate.example.org]` as a table `org` inside a table `example`.
fn is_split_name(section: &Entry) -> bool {
    let inner = section.value.entries();
    let is_label = |entry: &Entry| {
        matches!(entry.value, Value::Table(_)) && !INNER_TABLES.contains(&&*entry.key)
    };
    !inner.is_empty() && inner.iter().all(is_label)
}

fn whole_names(section: &Entry) -> Vec<(String, usize)> {
    if !is_split_name(section) {
        return vec![(section.key.to_string(), section.at)];
    }
    let tails = section.value.entries().iter().flat_map(whole_names);
    tails
        .map(|(tail, at)| (format!("{}.{tail}", section.key), at))
        .collect()
}
