//! The text of an imported certificate's file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid};

use super::{Imported, Planner};
use crate::config::{Format, well_known};
use crate::import::toml_text::{self, TomlText};
use crate::import::tree::{Entry, Found, Note};
use crate::model::text::relative;

impl Planner<'_> {
    /// Adds the files that it refers to to the draft, and its notes to `imported`.
    pub(super) fn certificate_text(
        &mut self,
        entry: &Entry,
        found: &Found,
        imported: &mut Imported,
    ) -> Result<String, String> {
        let (settings, name) = (&found.settings, imported.name.as_str());
        let notes = &mut imported.notes;
        notes.extend(settings.notes.iter().cloned());
        let (now, not_after) = (crate::host::now(), found.chain.leaf().not_after);
        if not_after <= now {
            notes.push(Note::new(format!(
                "it expired {}, so certkeeper's next pass renews it",
                relative(not_after, now)
            )));
        }
        if found.key.key_type().is_none() {
            notes.push(Note::new("certkeeper makes no keys of this size, so the next renewal gets one of `key_type`"));
        }

        let mut text = TomlText::default();
        text.section("certificate", name);
        text.set_list("names", &found.names);
        text.set("issuer", imported.issuer.as_str());
        text.set("key_type", found.key.key_type().unwrap_or_default().name());
        text.set_some("reuse_key", (settings.reuse_key && found.key.key_type().is_some()).then_some(true));
        text.set_some("profile", settings.profile.as_deref().or_else(|| evident_profile(found, &imported.directory)));
        text.set_some("preferred_chain", settings.preferred_chain.as_deref());
        text.set_some("renew_before", settings.renew_before_seconds.map(duration));
        text.set_some("group", settings.group.as_deref());
        let proved = self.write_challenge(found, name, &mut text, notes)?;
        self.write_hooks(settings, name, proved.by_listener, &mut text, notes)?;
        text.set_list("services", &settings.services);
        settings.suggestions.iter().for_each(|line| text.comment_line(line));
        if !proved.webroots.is_empty() {
            text.webroots(name);
            for (domain, folder) in &proved.webroots {
                text.set(&toml_text::key(&domain.to_string()), toml_text::path(folder)?);
            }
        }
        for output in &settings.outputs {
            self.write_output(name, output, &mut text, notes)?;
        }

        let mut head = TomlText::default();
        head.comment_line(&self.names.origin(entry));
        notes.iter().for_each(|note| head.comment(&format!("Note: {}", note.text)));
        head.blank_line();
        Ok(head.finish() + &text.finish())
    }

    /// With the owner and mode that the file has now.
    fn write_output(
        &mut self,
        name: &str,
        (path, format): &(PathBuf, Format),
        text: &mut TomlText,
        notes: &mut Vec<Note>,
    ) -> Result<(), String> {
        if !self.outputs.insert(path.clone()) {
            notes.push(Note::new(format!(
                "{} is left to another certificate, which is installed there too",
                path.display()
            )));
            return Ok(());
        }
        text.output(name);
        text.set("path", toml_text::path(path)?);
        text.set("format", format.name());
        if let Ok(found) = fs::metadata(path) {
            let (user, group) = (Uid::from_raw(found.uid()), Gid::from_raw(found.gid()));
            let owner = User::from_uid(user).ok().flatten().map_or_else(|| user.to_string(), |user| user.name);
            let group_name =
                Group::from_gid(group).ok().flatten().map_or_else(|| group.to_string(), |group| group.name);
            text.set_some("owner", (user != geteuid()).then_some(owner));
            text.set_some("group", (group != getegid()).then_some(group_name));
            text.set("mode", format!("{:04o}", found.mode() & 0o777));
        }
        text.set("adopt", true);
        Ok(())
    }
}

/// lego 4 does not record a profile, but at Let's Encrypt only one gives a lifetime of under a week.
fn evident_profile(found: &Found, directory: &str) -> Option<&'static str> {
    let leaf = found.chain.leaf();
    let is_short = leaf.not_after.since(leaf.not_before) < Duration::from_secs(7 * 86_400);
    well_known::by_directory(directory)?.profile(Some("shortlived")).filter(|_| is_short).map(|profile| profile.name)
}

fn duration(seconds: u64) -> String {
    let (size, unit) =
        [(86_400, "d"), (3600, "h")].into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
