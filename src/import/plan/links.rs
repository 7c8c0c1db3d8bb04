//! The file that declares an entry's linked paths.

use std::path::PathBuf;

use super::Imported;
use super::certificate::write_output;
use super::origin::{first_line, link_origin};
use crate::config::draft::{Base, Draft, NewFile};
use crate::config::toml_text::TomlText;
use crate::config::{Config, toml_text};
use crate::import::link;
use crate::import::tree::{Entry, Layout, Tree};
use crate::model::{Problem, Program};

/// Adds it to `draft`, with the passwords that it refers to, unless the certificate is linked already.
pub fn draft_link(
    (tree, entry): (&Tree, &Entry),
    imported: &Imported,
    (base, config): (&Base, &Config),
    draft: &mut Draft,
) -> Result<(), Problem> {
    let (name, owner) = (
        imported.name.as_str(),
        format!("certificate.{}", imported.name),
    );
    let (path, origin) = (
        base.file_for(&format!("link.{name}")),
        link_origin(tree, entry),
    );
    if path.symlink_metadata().is_ok() {
        return match first_line(&path) == Some(toml_text::comment_line(&origin)) {
            true => Ok(()),
            false => Err(Problem::from(format!(
                "{} is in the way; rename it",
                path.display()
            ))),
        };
    }
    let mut text = TomlText::default();
    text.comment_line(&origin);
    text.comment("`certkeeper import --undo` deletes this file.");
    text.section("link", name);
    if !expects_our_folder(entry, imported, config) {
        text.set("folder", toml_text::path(entry.folder())?);
    }
    let own: Vec<&PathBuf> = config
        .certificates
        .get(&imported.name)
        .iter()
        .flat_map(|it| &it.outputs)
        .map(|it| &it.path)
        .collect();
    for output in link::outputs(entry).filter(|output| !own.contains(&&output.path)) {
        text.table_item("link", name, "output");
        write_output(&output, &mut text)?;
        if let Some(password) = entry
            .bundles()
            .iter()
            .find(|it| it.path == output.path)
            .and_then(|it| it.password.as_ref())
        {
            let (path, bytes) = (
                base.beside(format!("secrets/{name}.pfx-password")),
                format!("{password}\n").into(),
            );
            let path = draft.place(NewFile {
                path,
                bytes,
                mode: 0o600,
                owner: owner.clone(),
            });
            text.set("password_file", toml_text::path(&path)?);
        }
    }
    draft
        .files
        .push(NewFile::config(path, text.finish(), owner));
    Ok(())
}

/// Hooks that were written by hand, or by an earlier release, look for our file names in `RENEWED_LINEAGE`.
/// Only certbot's folder has those.
fn expects_our_folder(entry: &Entry, imported: &Imported, config: &Config) -> bool {
    let folder = entry.folder().to_string_lossy();
    let hooks = config
        .certificates
        .get(&imported.name)
        .into_iter()
        .flat_map(|it| &it.deploy_hooks);
    let mut scripts = hooks.filter_map(|hook| match &hook.program {
        Program::Shell(script) => Some(script),
        _ => None,
    });
    matches!(entry.layout, Layout::InPlace { .. })
        && scripts.any(|script| script.contains("RENEWED_LINEAGE") && !script.contains(&*folder))
}
