//! What an import left for the operator to do, as comments at the head of a certificate's file.
//!
//! They count only while the file's settings are as the import wrote them: an edit is taken as the
//! answer. A last comment, the seal, holds a digest of those settings. A hook that reads the old
//! client's files has a digest of its own, since no other edit cures that.

use crate::model::Fingerprint;
use crate::model::text::one_line;

const RENEWAL_PREFIX: &str = "# To do: ";
const DELIVERY_PREFIX: &str = "# To do before --link: ";
const HOOK_PREFIX: &str = "# To do without --link: ";
const MAX_ITEM_LENGTH: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToDo {
    /// Until these are done, no certificate can be had.
    pub renewal: Vec<String>,
    /// Until these are done, a new certificate does not reach all that the old client gave it to.
    pub delivery: Vec<String>,
    /// Deploy hooks that read the old client's files, which are renewed only if they are linked.
    pub stale_hooks: Vec<String>,
}

impl ToDo {
    pub(super) fn read(text: &str) -> Self {
        Self {
            stale_hooks: stale_hooks(text),
            ..Self::read_sealed(text)
        }
    }

    fn read_sealed(text: &str) -> Self {
        let head = text.lines().take_while(|line| line.starts_with('#'));

        let mut to_do = Self::default();
        for line in head.clone() {
            if let Some(item) = line.strip_prefix(RENEWAL_PREFIX) {
                to_do.renewal.push(one_line(item, MAX_ITEM_LENGTH));
            } else if let Some(item) = line.strip_prefix(DELIVERY_PREFIX) {
                to_do.delivery.push(one_line(item, MAX_ITEM_LENGTH));
            }
        }
        // Most files have none, and are spared the digest.
        if to_do == Self::default() {
            return to_do;
        }

        let seal = seal(text);
        let is_unedited = head.into_iter().any(|line| line == seal);
        if is_unedited { to_do } else { Self::default() }
    }

    /// The comment lines to put above `settings`.
    pub fn comments(&self, settings: &str) -> String {
        let line = |prefix, item| format!("{prefix}{}\n", one_line(item, MAX_ITEM_LENGTH));
        let mut comments = String::new();
        for item in &self.stale_hooks {
            let item = one_line(item, MAX_ITEM_LENGTH);
            comments += &format!("{HOOK_PREFIX}{item}{}\n", hook_seal(settings));
        }
        if self.renewal.is_empty() && self.delivery.is_empty() {
            return comments;
        }

        for item in &self.renewal {
            comments += &line(RENEWAL_PREFIX, item);
        }
        for item in &self.delivery {
            comments += &line(DELIVERY_PREFIX, item);
        }
        format!("{comments}{}\n", seal(settings))
    }
}

fn stale_hooks(text: &str) -> Vec<String> {
    let head = text.lines().take_while(|line| line.starts_with('#'));
    head.filter_map(|line| line.strip_prefix(HOOK_PREFIX))
        .filter_map(|item| item.strip_suffix(&hook_seal(text)))
        .map(|item| one_line(item, MAX_ITEM_LENGTH))
        .collect()
}

/// Stands for the deploy hooks of the file's certificates, whatever those are named.
fn hook_seal(text: &str) -> String {
    let file: toml::Table = text.replace("\r\n", "\n").parse().unwrap_or_default();
    let certificates = file.get("certificate").and_then(toml::Value::as_table);

    let mut lines = Vec::new();
    for section in certificates.into_iter().flat_map(toml::Table::values) {
        let several = section.get("deploy_hooks").and_then(toml::Value::as_array);
        let hooks = several
            .into_iter()
            .flatten()
            .chain(section.get("deploy_hook"));
        lines.extend(hooks.filter_map(toml::Value::as_str));
    }
    let digest = Fingerprint::of_parts(lines).to_string();
    format!(" ({digest:.8})")
}

fn seal(text: &str) -> String {
    let settings: String = text.lines().filter(|line| !line.starts_with('#')).collect();
    let digest = Fingerprint::of(settings).to_string();
    format!("# Editing a setting below, or deleting this line, marks that as done. ({digest:.8})")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &str = "[certificate.web]\nnames = ['a.test']\n";

    #[test]
    fn items_are_open_until_a_setting_is_edited() {
        let open = ToDo {
            renewal: vec!["set `dns`".into()],
            delivery: vec!["add a hook".into()],
            stale_hooks: Vec::new(),
        };
        let imported = format!("# Imported\n{}\n{SETTINGS}", open.comments(SETTINGS));
        assert_eq!(ToDo::read(&imported), open);

        let remarked = format!("{imported}# a remark\n").replace('\n', "\r\n");
        assert_eq!(ToDo::read(&remarked), open);

        let edited = format!("{imported}dns = 'zone'\n");
        assert_eq!(ToDo::read(&edited), ToDo::default());
    }

    #[test]
    fn a_stale_hook_is_open_until_a_deploy_hook_is_edited() {
        let settings = format!("{SETTINGS}deploy_hook = 'cp /old/key /srv'\n");
        let open = ToDo {
            stale_hooks: vec!["it reads /old".into()],
            ..ToDo::default()
        };
        let imported = format!("{}\n{settings}", open.comments(&settings));

        for (from, to, is_open) in [
            ("a.test", "b.test", true),
            ("certificate.web", "certificate.site", true),
            ("\n", "\r\n", true),
            ("/old/key", "$RENEWED_LINEAGE/privkey.pem", false),
            (HOOK_PREFIX, "# ", false),
        ] {
            let to_do = ToDo::read(&imported.replace(from, to));
            assert_eq!(to_do == open, is_open, "{to}");
        }
    }

    #[test]
    fn the_operators_own_reminder_is_no_item() {
        let text = format!("{RENEWAL_PREFIX}my own reminder\n{SETTINGS}");
        assert_eq!(ToDo::read(&text), ToDo::default());
    }
}
