//! The text of an imported certificate's file.

use std::time::Duration;

use super::origin::origin;
use super::{Imported, Planner, Section};
use crate::config::toml_text::TomlText;
use crate::config::{Format, Output, ToDo, toml_text, well_known};
use crate::import::copy;
use crate::import::tree::{Entry, Found, Note};
use crate::model::Problem;
use crate::model::text::relative;

impl Planner<'_> {
    /// Adds the files that it refers to to the draft, and its notes to `imported`.
    pub(super) fn certificate_text(
        &mut self,
        entry: &Entry,
        found: &Found,
        imported: &mut Imported,
    ) -> Result<String, Problem> {
        let (settings, name) = (&found.settings, imported.name.to_string());
        let notes = imported
            .notes
            .drain(..)
            .chain(settings.notes.iter().cloned())
            .collect();
        let mut section = Section {
            name: &name,
            text: TomlText::default(),
            notes,
            to_do: settings.missing_for_dns.clone(),
        };
        write_request(found, &imported.issuer, &imported.directory, &mut section);
        if let Some(path) = settings.csr.clone() {
            // The config is tried before anything is written, so it names the request where it is.
            section.text.set("csr_file", toml_text::path(&path)?);
            section.notes.push(Note::new(format!(
                "its request stays at {}; copy it elsewhere before you delete that folder",
                path.display()
            )));
        }
        let validation = self.write_challenge(found, &mut section)?;
        if self.write_hooks(entry, &settings.hooks, &mut section)? || validation.runs_script {
            section
                .text
                .set_some("hook_timeout", settings.hooks.timeout_seconds.map(duration));
        }
        section.text.set_list("services", &settings.services);
        if !validation.webroots.is_empty() {
            section.text.webroots(&name);
            for (domain, folder) in &validation.webroots {
                section.text.set(
                    &toml_text::key(&domain.to_string()),
                    toml_text::path(folder)?,
                );
            }
        }
        for (path, format) in &settings.outputs {
            let is_anothers = self
                .installed
                .get(path)
                .is_some_and(|holder| *holder != entry.source);
            if is_anothers || !self.outputs.insert(path.clone()) {
                let note = format!(
                    "{} is left to another certificate, which is installed there",
                    path.display()
                );
                section.notes.push(Note::new(note));
            } else {
                section.text.output(&name);
                write_output(&copy::like(path, path, *format), &mut section.text)?;
            }
        }

        let mut head = TomlText::default();
        head.comment_line(&origin(self.tree, entry));
        section
            .notes
            .iter()
            .for_each(|note| head.comment(&format!("Note: {}", note.text)));
        let body = section.text.finish();
        imported.notes = section.notes;
        let to_do = ToDo {
            renewal: section.to_do,
            delivery: settings.missing.clone(),
        };
        Ok(format!(
            "{}{}\n{body}",
            head.finish(),
            to_do.comments(&body)
        ))
    }
}

fn write_request(
    found: &Found,
    issuer: &str,
    directory: &str,
    Section {
        name, text, notes, ..
    }: &mut Section,
) {
    let (settings, now, not_after) = (
        &found.settings,
        crate::os::now(),
        found.chain.leaf().not_after,
    );
    if not_after <= now {
        notes.push(Note::new(format!(
            "it expired {}, so certkeeper's next pass renews it",
            relative(not_after, now)
        )));
    }
    let key_type = found.chain.leaf().key_type;
    if key_type.is_none() && found.key.is_some() {
        notes.push(Note::new(
            "certkeeper makes no keys of this size, so the next renewal gets one of `key_type`",
        ));
    }
    text.section("certificate", name);
    text.set_list("names", &found.names);
    text.set("issuer", issuer);
    if found.key.is_some() {
        text.set("key_type", key_type.unwrap_or_default().name());
        text.set_some(
            "reuse_key",
            (settings.reuse_key && key_type.is_some()).then_some(true),
        );
        text.set_some("optional", settings.allows_subset.then_some(true));
    }
    match &settings.preferred_profile {
        Some(preferred) => text.set("preferred_profile", preferred.as_str()),
        None => text.set_some(
            "profile",
            settings
                .profile
                .as_deref()
                .or_else(|| evident_profile(found, directory)),
        ),
    }
    text.set_some("preferred_chain", settings.preferred_chain.as_deref());
    text.set_some("renew_before", settings.renew_before_seconds.map(duration));
    text.set_some("group", settings.group.as_deref());
}

/// The keys of an output, below its header.
pub(super) fn write_output(output: &Output, text: &mut TomlText) -> Result<(), Problem> {
    text.set("path", toml_text::path(&output.path)?);
    text.set("format", output.format.name());
    text.set_some("owner", output.owner.as_deref());
    text.set_some("group", output.group.as_deref());
    text.set("mode", format!("{:04o}", output.mode));
    text.set_some("in_place", output.in_place.then_some(true));
    text.set("adopt", true);
    Ok(())
}

/// The installed paths that hold this certificate, or its key. Twins share a chain, so that tells nothing.
pub(super) fn installed(found: &Found) -> impl Iterator<Item = &std::path::PathBuf> {
    let telling = found
        .settings
        .outputs
        .iter()
        .filter(|(_, format)| *format != Format::Chain);
    telling
        .filter(|(path, format)| copy::holds(path, *format, &found.chain))
        .map(|(path, _)| path)
}

/// lego 4 does not record a profile, but at Let's Encrypt only one gives a lifetime of under a week.
fn evident_profile(found: &Found, directory: &str) -> Option<&'static str> {
    let leaf = found.chain.leaf();
    let is_short = leaf.not_after.since(leaf.not_before) < Duration::from_secs(7 * 86_400);
    well_known::by_directory(directory)?
        .profile(Some("shortlived"))
        .filter(|_| is_short)
        .map(|profile| profile.name)
}

fn duration(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds.is_multiple_of(*size))
        .unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
