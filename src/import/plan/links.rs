//! The file that declares an entry's linked paths.

use std::path::Path;

use super::certificate::write_output;
use super::origin::{first_line, link_origin};
use super::planner::Imported;
use crate::config::draft::{BaseConfig, NewFile, NewFiles};
use crate::config::toml_text::{self, TomlText};
use crate::config::{Certificate, Config};
use crate::import::link;
use crate::import::tree::{Layout, Tree, TreeEntry};
use crate::model::{Problem, Program};

/// Adds the file to `draft`, with the passwords that it refers to, unless the certificate is linked
/// already.
pub fn draft_link(
    (tree, entry): (&Tree, &TreeEntry),
    imported: &Imported,
    (base, config): (&BaseConfig, &Config),
    draft: &mut NewFiles,
) -> Result<(), Problem> {
    let name = imported.name.as_str();
    let path = base.file_for(&format!("link.{name}"));
    let origin = link_origin(tree, entry);
    if path.symlink_metadata().is_ok() {
        if first_line(&path) == Some(toml_text::comment_line(&origin)) {
            return Ok(());
        }
        let what = format!("{} is in the way", path.display());
        return Err(Problem::new(what).with_fix("rename it"));
    }

    let certificate = config.certificates.get(&imported.name);
    let mut text = TomlText::default();
    text.comment_line(&origin);
    text.comment("`certkeeper import --undo` deletes this file.");
    text.section("link", name);
    if !certificate.is_some_and(|certificate| expects_our_folder(certificate, entry)) {
        text.set("folder", toml_text::path(entry.folder())?);
    }

    let owner = format!("certificate.{name}");
    for output in link::outputs(entry) {
        if certificate.is_some_and(|certificate| has_output(certificate, &output.path)) {
            continue;
        }
        text.table_item("link", name, "output");
        write_output(&output, &mut text)?;

        if let Some(password) = password_of(entry, &output.path) {
            let password_file = draft.place(NewFile {
                path: base.beside(format!("secrets/{name}.pfx-password")),
                bytes: format!("{password}\n").into_bytes(),
                mode: 0o600,
                owner: owner.clone(),
            });
            text.set("password_file", toml_text::path(&password_file)?);
        }
    }

    draft
        .files
        .push(NewFile::config(path, text.finish(), owner));
    Ok(())
}

/// Hooks that were written by hand, or by an earlier release, look for our file names in
/// `RENEWED_LINEAGE`. Only certbot's folder has those.
fn expects_our_folder(certificate: &Certificate, entry: &TreeEntry) -> bool {
    if matches!(entry.layout, Layout::Archive(_)) {
        return false;
    }

    let old_folder = entry.folder().to_string_lossy();
    certificate.deploy_hooks.iter().any(|hook| {
        let Program::Shell(script) = &hook.program else {
            return false;
        };
        script.contains("RENEWED_LINEAGE") && !script.contains(&*old_folder)
    })
}

fn has_output(certificate: &Certificate, path: &Path) -> bool {
    certificate.outputs.iter().any(|output| output.path == path)
}

fn password_of<'a>(entry: &'a TreeEntry, path: &Path) -> Option<&'a str> {
    let bundle = entry.bundles().iter().find(|bundle| bundle.path == path)?;
    bundle.password.as_deref()
}
