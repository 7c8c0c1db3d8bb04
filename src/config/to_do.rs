//! What an import left for the operator to do, as comments at the head of a certificate's file.
//!
//! They count only while the file's settings are as the import wrote them: an edit is taken as the
//! answer. A last comment, the seal, holds a digest of those settings.

use crate::model::Fingerprint;
use crate::model::text::one_line;

const RENEWAL_PREFIX: &str = "# To do: ";
const DELIVERY_PREFIX: &str = "# To do before --link: ";
const MAX_ITEM_LENGTH: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToDo {
    /// Until these are done, no certificate can be had.
    pub renewal: Vec<String>,
    /// Until these are done, a new certificate does not reach all that the old client gave it to.
    pub delivery: Vec<String>,
}

impl ToDo {
    pub(super) fn read(text: &str) -> Self {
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
        if *self == Self::default() {
            return String::new();
        }

        let line = |prefix, item| format!("{prefix}{}\n", one_line(item, MAX_ITEM_LENGTH));
        let mut comments = String::new();
        for item in &self.renewal {
            comments += &line(RENEWAL_PREFIX, item);
        }
        for item in &self.delivery {
            comments += &line(DELIVERY_PREFIX, item);
        }
        format!("{comments}{}\n", seal(settings))
    }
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
        };
        let imported = format!("# Imported\n{}\n{SETTINGS}", open.comments(SETTINGS));
        assert_eq!(ToDo::read(&imported), open);

        let remarked = format!("{imported}# a remark\n").replace('\n', "\r\n");
        assert_eq!(ToDo::read(&remarked), open);

        let edited = format!("{imported}dns = 'zone'\n");
        assert_eq!(ToDo::read(&edited), ToDo::default());
    }

    #[test]
    fn the_operators_own_reminder_is_no_item() {
        let text = format!("{RENEWAL_PREFIX}my own reminder\n{SETTINGS}");
        assert_eq!(ToDo::read(&text), ToDo::default());
    }
}
