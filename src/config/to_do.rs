//! What an import left for the operator to do, as comments at the head of a certificate's file.
//!
//! They count only while the file's settings are as the import wrote them: an edit is taken as the answer.

use crate::model::Fingerprint;
use crate::model::text::one_line;

const FOR_RENEWAL: &str = "# To do: ";
const FOR_DELIVERY: &str = "# To do before --link: ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToDo {
    /// Until these are done, no certificate can be had.
    pub renewal: Vec<String>,
    /// Until these are done, a new certificate does not reach all that the old client gave it to.
    pub delivery: Vec<String>,
}

impl ToDo {
    pub(super) fn read(text: &str) -> Self {
        let head = || text.lines().take_while(|line| line.starts_with('#'));
        let items = |mark| {
            head()
                .filter_map(|line| line.strip_prefix(mark))
                .map(|item| one_line(item, 2000))
                .collect()
        };
        let is_unedited = |_: &Self| {
            let seal = seal(text);
            head().any(|line| line == seal)
        };
        let found = Self {
            renewal: items(FOR_RENEWAL),
            delivery: items(FOR_DELIVERY),
        };
        Some(found)
            .filter(|found| *found != Self::default())
            .filter(is_unedited)
            .unwrap_or_default()
    }

    /// The comment lines to put above `settings`.
    pub fn comments(&self, settings: &str) -> String {
        let items = [(FOR_RENEWAL, &self.renewal), (FOR_DELIVERY, &self.delivery)].into_iter();
        let lines = items.flat_map(|(mark, items)| {
            items
                .iter()
                .map(move |it| format!("{mark}{}\n", one_line(it, 2000)))
        });
        let lines: String = lines.collect();
        if lines.is_empty() {
            lines
        } else {
            format!("{lines}{}\n", seal(settings))
        }
    }
}

fn seal(text: &str) -> String {
    let settings: String = text.lines().filter(|line| !line.starts_with('#')).collect();
    let digest = Fingerprint::of(settings).to_string();
    format!(
        "# Editing a setting below, or deleting this line, marks that as done. ({})",
        digest.get(..8).unwrap_or("")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_open_until_a_setting_is_edited() {
        let settings = "[certificate.web]\nnames = ['a.test']\n";
        let open = ToDo {
            renewal: vec!["set `dns`".into()],
            delivery: vec!["add a hook".into()],
        };
        let text = format!("# Imported\n{}\n{settings}", open.comments(settings));
        assert_eq!(ToDo::read(&text), open);
        assert_eq!(
            ToDo::read(&format!("{text}# a remark\n").replace('\n', "\r\n")),
            open
        );
        assert_eq!(
            ToDo::read(&format!("{text}dns = 'zone'\n")),
            ToDo::default()
        );
        assert_eq!(
            ToDo::read(&format!("{FOR_RENEWAL}my own reminder\n{settings}")),
            ToDo::default()
        );
    }
}
