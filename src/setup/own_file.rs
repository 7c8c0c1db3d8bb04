//! Changing a key in a file that `add` or `import` wrote. All else in it stays, comments too.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use toml::Value;
use toml::de::{DeTable, DeValue};

use crate::config::Config;
use crate::model::{CertificateName, Problem};
use crate::os::file::{self, Access, At};
use crate::store::files::{StateDir, registry};

/// Far more than a thousand names need.
const FILE_LIMIT: u64 = 1 << 20;

/// As `certkeeper files` names it.
pub(super) fn owner(name: &CertificateName) -> String {
    format!("certificate.{name}")
}

/// `None` unless we wrote the file for this certificate, and it is still UTF-8.
pub(super) fn read(
    config: &Config,
    name: &CertificateName,
    path: &Path,
) -> Result<Option<String>, Problem> {
    let registered = registry::read(&StateDir::new(&config.state_dir))?;
    if registered.get(path) != Some(&owner(name)) {
        return Ok(None);
    }
    // It is put back byte for byte, so it is not decoded as other text files are.
    Ok(String::from_utf8(file::read(path, FILE_LIMIT)?).ok())
}

/// Keeps the mode and the group, which the operator may have narrowed.
pub(super) fn replace(path: &Path, text: &str) -> Result<(), Problem> {
    let metadata = path.metadata().at("read", path)?;
    let access = Access {
        mode: metadata.mode() & 0o777,
        group: Some(metadata.gid()),
    };
    Ok(file::replace(path, text.as_bytes(), access)?)
}

/// `None` unless the text has a `[certificate.NAME]` section.
pub(super) fn set(text: &str, name: &CertificateName, key: &str, value: &Value) -> Option<String> {
    let (span, new) = match locate(text, name, key)? {
        Place::Value { span, .. } => (span, value.to_string()),
        Place::Line(at) => {
            let eol = if text.contains("\r\n") { "\r\n" } else { "\n" };
            (at..at, format!("{eol}{key} = {value}"))
        }
    };

    let mut text = text.to_owned();
    text.replace_range(span, &new);
    Some(text)
}

/// Appends to the section's own `names`. Without those, it gets `all`.
pub(super) fn add_names(
    text: &str,
    name: &CertificateName,
    new: &[String],
    all: &[String],
) -> Option<String> {
    let Place::Value {
        last_item: Some(end),
        ..
    } = locate(text, name, "names")?
    else {
        return set(text, name, "names", &Value::from(all.to_vec()));
    };

    let items = new
        .iter()
        .map(|name| format!(", {}", Value::from(name.as_str())));
    Some(format!(
        "{}{}{}",
        &text[..end],
        items.collect::<String>(),
        &text[end..]
    ))
}

enum Place {
    Value {
        span: Range<usize>,
        /// Where the last item of a list ends.
        last_item: Option<usize>,
    },
    /// The end of the line after which a new key goes.
    Line(usize),
}

fn locate(text: &str, name: &CertificateName, key: &str) -> Option<Place> {
    let document = DeTable::parse(text).ok()?.into_inner();
    let sections = document.get("certificate")?.get_ref().as_table()?;
    let section = sections.get(name.as_str())?;
    let keys = section.get_ref().as_table()?;

    if let Some(value) = keys.get(key) {
        let last_item = match value.get_ref() {
            DeValue::Array(items) => items.last().map(|item| item.span().end),
            _ => None,
        };
        return Some(Place::Value {
            span: value.span(),
            last_item,
        });
    }

    if !text[section.span()].starts_with('[') {
        return None;
    }
    let after = keys
        .get("names")
        .map_or(section.span().end, |names| names.span().end);
    let rest = &text[after..];
    Some(Place::Line(
        after + rest.find(['\r', '\n']).unwrap_or(rest.len()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_changes() {
        let name = "a.test".parse().unwrap();
        let text =
            "# mine\n[certificate.\"a.test\"]\nnames = [\n  'a', # one\n] # all\ngroup = 'g'";
        let more = ["b".to_owned()];

        assert_eq!(
            add_names(text, &name, &more, &[]).unwrap(),
            text.replace("'a',", "'a', \"b\",")
        );
        assert_eq!(
            set(text, &name, "redirect", &true.into()).unwrap(),
            text.replace("# all\n", "# all\nredirect = true\n")
        );
        assert_eq!(
            set(text, &name, "group", &"h".into()).unwrap(),
            text.replace("'g'", "\"h\"")
        );
        assert_eq!(
            add_names("[certificate.'a.test']\n", &name, &[], &more).unwrap(),
            "[certificate.'a.test']\nnames = [\"b\"]\n"
        );
    }
}
