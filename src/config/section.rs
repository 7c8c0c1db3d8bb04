//! A table of a config file, with the keys that it may hold.

use super::field::Field;
use super::problem::looks_secret;
use super::suggest::quote;
use super::tree::Value;
use super::{limits, suggest};
use crate::model::{Command, Secret};

const SECRET_SUFFIXES: [&str; 3] = ["_file", "_env", "_credential"];

/// What other programs call our keys.
const SYNONYMS: [(&str, &str); 14] = [
    ("domain", "names"),
    ("domains", "names"),
    ("hosts", "names"),
    ("email", "contact"),
    ("url", "directory"),
    ("server", "directory"),
    ("agree_tos", "accept_terms"),
    ("kid", "key_id"),
    ("user", "owner"),
    ("pre_hook", "before_order"),
    ("post_hook", "after_order"),
    ("pre_hook", "before"),
    ("post_hook", "after"),
    ("cert", "certificate"),
];

pub struct Section<'a> {
    pub header: Field<'a>,
    /// A template, for the keys that are missing here.
    defaults: Option<Field<'a>>,
    /// The keys that its unknown keys were probably meant to be.
    misspelt: Vec<String>,
}

impl<'a> Section<'a> {
    /// Reports every key that is not one of `keys`, or one of `secrets` with its suffix.
    pub fn open(header: Field<'a>, keys: &[&str], secrets: &[&str]) -> Option<Self> {
        let mut section = Self::unchecked(header)?;
        let is_known = |key| {
            keys.contains(&key)
                || secrets
                    .iter()
                    .any(|stem| secret_suffix(key, stem).is_some())
        };
        for field in section
            .fields()
            .filter(|field| !is_known(field.key))
            .take(limits::MISTAKES)
        {
            section
                .misspelt
                .extend(report_unknown(field, keys, secrets));
        }
        Some(section)
    }

    /// For a table whose keys are not known yet.
    pub fn unchecked(header: Field<'a>) -> Option<Self> {
        let fix = "write it as a [section] of its own, or as { key = value }";
        match header.value {
            Value::Table(_) => Some(Self {
                header,
                defaults: None,
                misspelt: Vec::new(),
            }),
            Value::List(_) => header.wrong_type("a table", "write its header with single brackets"),
            _ => header.wrong_type("a table", fix),
        }
    }

    pub fn inherit(&mut self, template: Field<'a>) {
        self.defaults = Some(template);
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        fields_of(self.header)
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let find = |table| fields_of(table).find(|field| field.key == key);
        find(self.header).or_else(|| self.defaults.and_then(find))
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(Field<'a>) -> Option<T>) -> Option<T> {
        self.get(key).and_then(read)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.read(key, Field::bool).unwrap_or(false)
    }

    pub fn list<T: PartialEq>(
        &self,
        key: &str,
        read: impl FnMut(Field<'a>) -> Option<T>,
    ) -> Vec<T> {
        self.get(key)
            .map(|field| field.list(read))
            .unwrap_or_default()
    }

    /// The command of key `one`, then the list of key `several`. Either key of its own replaces both of a template's.
    pub fn commands(&self, one: &str, several: &str) -> Vec<Command> {
        let (one, several) = (self.get(one), self.get(several));
        let has_own = one
            .iter()
            .chain(&several)
            .any(|field| !field.is_inherited());
        let counts = |field: &Field| !(field.is_off() || has_own && field.is_inherited());
        let mut commands = Vec::from_iter(one.filter(counts).and_then(Field::command));
        let more = several
            .filter(counts)
            .map(|field| field.list(Field::command))
            .unwrap_or_default();
        let first = commands.first().cloned();
        commands.extend(
            more.into_iter()
                .filter(|command| Some(command) != first.as_ref()),
        );
        commands
    }

    /// Whether the operator wrote this key, or tried to. A misspelt key is not also reported as missing.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some() || self.misspelt.iter().any(|meant| meant == key)
    }

    pub fn require(&self, key: &str, fix: &str) -> Option<Field<'a>> {
        if !self.has(key) {
            self.header
                .report(format!("{} has no `{key}`", quote(self.header.key)), fix);
        }
        self.get(key)
    }

    /// Reports those of `keys` that are given, since they would have no effect.
    pub fn refuse(&self, keys: &[&str], reason: &str, fix: &str) {
        keys.iter()
            .filter_map(|key| self.get(key))
            .for_each(|field| field.refuse(reason, fix));
    }

    pub fn secret_fields(&self, stem: &str) -> impl Iterator<Item = Field<'a>> {
        self.fields()
            .filter(move |field| secret_suffix(field.key, stem).is_some())
    }

    pub fn has_secret(&self, stem: &str) -> bool {
        self.secret_fields(stem).next().is_some() || self.has(stem)
    }

    pub fn secret(&self, stem: &str) -> Option<Secret> {
        let mut fields = self.secret_fields(stem);
        let field = fields.next()?;
        for other in fields {
            other.report(
                format!("`{}` and `{}` are both given", field.key, other.key),
                "keep one of them",
            );
        }
        let named = |what: &str, is_valid: fn(&str) -> bool| {
            let name = field.string()?;
            if !is_valid(&name) {
                field.report_hidden(
                    format!("`{}` is not the name of {what}", field.key),
                    "give its name, not its value",
                );
                return None;
            }
            Some(name)
        };
        let secret = match secret_suffix(field.key, stem)? {
            "_file" => field.path().map(Secret::File),
            "_env" => named("an environment variable", is_variable_name).map(Secret::Env),
            _ => named("a systemd credential", is_credential_name).map(Secret::Credential),
        };
        secret.inspect(crate::os::secret::declare)
    }

    pub fn require_secret(&self, stem: &str) -> Option<Secret> {
        if !self.has_secret(stem) {
            let message = format!("{} has no `{stem}_file`", quote(self.header.key));
            self.header.report(
                message,
                format!("add `{stem}_file`, `{stem}_env` or `{stem}_credential`"),
            );
        }
        self.secret(stem)
    }
}

/// The one of `keys` that an unknown key was probably meant to be.
pub fn meant<'k>(key: &str, keys: &[&'k str]) -> Option<&'k str> {
    let synonym = SYNONYMS
        .iter()
        .find(|(other, ours)| *other == key && keys.contains(ours));
    synonym
        .map(|(_, ours)| *ours)
        .or_else(|| suggest::closest(key, keys.iter().copied()))
}

fn fields_of(table: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    table
        .value
        .entries()
        .iter()
        .map(|entry| table.scope.field(entry))
}

/// Returns the key, or the secret's stem, that was probably meant.
fn report_unknown(field: Field, keys: &[&str], secrets: &[&str]) -> Option<String> {
    if looks_secret(field.key) {
        field.report_hidden(
            "unknown key",
            "remove the line; a secret belongs in a file of its own",
        );
        return None;
    }
    let message = format!("unknown key {}", quote(field.key));
    if ["state_dir", "watch", "preflight"].contains(&field.key) {
        field.report(
            message,
            "move it to the top of the main file, above the first [section]",
        );
        return None;
    }
    let suffix = SECRET_SUFFIXES
        .into_iter()
        .find(|suffix| field.key.ends_with(suffix));
    let stem = field
        .key
        .strip_suffix(suffix.unwrap_or(""))
        .unwrap_or(field.key);
    let key = meant(field.key, keys);
    if let Some(secret) = meant(stem, secrets).filter(|secret| key.is_none() || *secret == stem) {
        match suffix {
            Some(suffix) => field.report(message, format!("did you mean `{secret}{suffix}`?")),
            None => field.report_hidden(
                format!("{message}: a secret is never written in the config"),
                format!(
                    "put it in a file and name that in `{secret}_file`, or use `{secret}_env` or `{secret}_credential`"
                ),
            ),
        }
        return Some(secret.into());
    }
    let all = keys
        .iter()
        .map(|key| key.to_string())
        .chain(secrets.iter().map(|stem| format!("{stem}_file")));
    let fix = match key {
        Some(key) => format!("did you mean `{key}`?"),
        None => format!(
            "remove it, or use one of: {}",
            all.collect::<Vec<_>>().join(", ")
        ),
    };
    field.report(message, fix);
    key.map(Into::into)
}

fn secret_suffix<'k>(key: &'k str, stem: &str) -> Option<&'k str> {
    key.strip_prefix(stem)
        .filter(|suffix| SECRET_SUFFIXES.contains(suffix))
}

fn is_variable_name(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// It becomes a file's name under `$CREDENTIALS_DIRECTORY`.
fn is_credential_name(name: &str) -> bool {
    name.len() <= 255
        && !matches!(name, "." | "..")
        && name
            .chars()
            .all(|c| c.is_ascii_graphic() && !"/:".contains(c))
}
