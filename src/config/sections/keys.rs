//! The keys of a certificate that say where its key comes from, and which of its names it can do without.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::tree::Value;
use crate::model::text::some_of;
use crate::model::{Identifier, Request};
use crate::os::file;
use crate::pki::{Csr, csr};

pub struct KeyDraft<'a> {
    pub next_key: bool,
    pub tlsa: Vec<String>,
    pub key_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub csr: Option<Arc<Csr>>,
    all_optional: bool,
    optional: Vec<(Identifier, Field<'a>)>,
}

impl<'a> KeyDraft<'a> {
    pub fn read(section: &Section<'a>) -> Self {
        let tlsa = section.list("tlsa", tlsa_name);
        let (flag, list): (Vec<_>, Vec<_>) = section
            .get("optional")
            .into_iter()
            .partition(|field| matches!(field.value, Value::Bool(_)));
        let names = list.into_iter().flat_map(Field::items);
        Self {
            next_key: section.flag("next_key") || !tlsa.is_empty(),
            tlsa,
            key_file: section.read("key_file", Field::path),
            cert_file: section.read("cert_file", Field::path),
            csr: section.read("csr_file", request).map(Arc::new),
            all_optional: flag.into_iter().any(|field| field.bool() == Some(true)),
            optional: names
                .filter_map(|field| Some((super::address::identifier(field)?, field)))
                .collect(),
        }
    }

    /// Takes the names and the key from a `csr_file`, and refuses keys that contradict each other.
    pub fn apply(&self, section: &Section, request: &mut Request) {
        let own_key = ["key_type", "reuse_key", "next_key", "tlsa"];
        if section.has("csr_file") {
            for keys in [
                &own_key[..],
                &["key_file", "optional", "placeholder", "web_server", "group"],
            ] {
                section.refuse(
                    keys,
                    "cannot go with `csr_file`, which fixes the names, and whose key is elsewhere",
                    "remove it",
                );
            }
        } else if section.has("key_file") {
            section.refuse(
                &own_key,
                "cannot go with `key_file`, whose key is never replaced",
                "remove it",
            );
        } else if self.next_key && section.flag("reuse_key") {
            section.refuse(
                &["reuse_key"],
                "cannot go with `next_key` or `tlsa`, which change the key",
                "remove one of the two",
            );
        }
        let (Some(csr), Some(field)) = (&self.csr, section.get("csr_file")) else {
            return;
        };
        if section.has("names") && request.name_set() != csr.names.iter().collect() {
            let message = format!(
                "the request is for {}, which is not what `names` lists",
                some_of(&csr.names, 5)
            );
            field.report(message, "remove `names`, or make a request for those names");
        }
        request.names.clone_from(&csr.names);
        (request.key_type, request.external_key) =
            (csr.key_type.unwrap_or_default(), Some(csr.key));
    }

    pub fn optional_among(&self, names: &[Identifier]) -> BTreeSet<Identifier> {
        for (name, field) in self
            .optional
            .iter()
            .filter(|(name, _)| !names.contains(name) && !names.is_empty())
        {
            field.report(
                format!("{name} in `optional` is not one of the certificate's names"),
                "add it to `names`, or remove it",
            );
        }
        names
            .iter()
            .filter(|name| self.all_optional || self.optional.iter().any(|(it, _)| it == *name))
            .cloned()
            .collect()
    }
}

/// A request holds no secret, and its names are part of the config.
fn request(field: Field) -> Option<Csr> {
    let (path, fix) = (
        field.path()?,
        "make one with `openssl req -new -key KEY -addext subjectAltName=DNS:NAME`",
    );
    let read = file::read(&path, csr::LIMIT as u64)
        .map_err(String::from)
        .and_then(|bytes| Csr::read(&bytes).map_err(String::from));
    match read {
        Ok(csr) if csr.names.is_empty() => field.fail(
            format!("the request {} is for no name", path.display()),
            fix,
        ),
        Ok(csr) => Some(csr),
        Err(reason) => field.fail(
            format!("the request {} is of no use: {reason}", path.display()),
            fix,
        ),
    }
}

fn tlsa_name(field: Field) -> Option<String> {
    let text = field.text()?;
    let name = idna::domain_to_ascii(text.trim_end_matches('.')).unwrap_or_default();
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    match name.contains('.') && name.len() < 254 && name.split('.').all(is_label) {
        true => Some(name),
        false => field.fail(
            format!("{} is not a record's name", quote(&text)),
            "write it as \"_25._tcp.mail.example.org\"",
        ),
    }
}
