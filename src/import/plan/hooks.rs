//! What becomes of the old client's hooks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::Planner;
use crate::config::looks_secret;
use crate::host::file::{self, At};
use crate::import::draft::NewFile;
use crate::import::toml_text::{self, TomlText};
use crate::import::tree::{Hook, Note, Settings};
use crate::model::text::one_line;

/// Hooks are scripts; a larger one is a program, and is left where it is.
const LIMIT: u64 = 4 << 20;

impl Planner<'_> {
    /// Pre and post hooks can only free the listener's port. Any other post hook is most likely a reload.
    pub(super) fn write_hooks(
        &mut self,
        settings: &Settings,
        name: &str,
        by_listener: bool,
        text: &mut TomlText,
        notes: &mut Vec<Note>,
    ) -> Result<(), String> {
        let Settings { pre_hooks, post_hooks, deploy_hooks, .. } = settings;
        let mut after_renewal: Vec<_> = deploy_hooks.iter().collect();
        if by_listener && !pre_hooks.is_empty() {
            for (key, hooks) in [("before", pre_hooks), ("after", post_hooks)] {
                let lines =
                    hooks.iter().map(|hook| self.command(hook, name, text, notes)).collect::<Result<Vec<_>, _>>()?;
                text.set(key, if lines.is_empty() { "true".into() } else { lines.join("\n") });
            }
            notes.push(Note::new("the pre and post hooks are now `before` and `after`, which run only when the port is taken; a firewall that they opened must stay open"));
        } else {
            for hook in pre_hooks {
                notes.push(Note::action(format!(
                    "the pre hook `{}` is not carried over: `before` only frees the port of certkeeper's own listener",
                    describe(hook)
                )));
            }
            if !post_hooks.is_empty() {
                notes.push(Note::new(
                    "the post hook is now a deploy hook: it runs after each renewal, but not after a failed one",
                ));
            }
            after_renewal.extend(post_hooks);
        }

        let mut lines = Vec::new();
        for hook in &after_renewal {
            lines.extend(Some(self.command(hook, name, text, notes)?).filter(|line| !lines.contains(line)));
        }
        match &lines[..] {
            [only] => text.set("deploy_hook", only.as_str()),
            _ => text.set_list("deploy_hooks", &lines),
        }
        let owner = self.tree.folder.metadata().map_or(0, |found| found.uid());
        if owner != 0 && owner != geteuid().as_raw() && !(lines.is_empty() && pre_hooks.is_empty()) {
            notes.push(Note::action(format!(
                "its hooks come from the folder of user {owner}, and will run as certkeeper's user; read them first"
            )));
        }
        Ok(())
    }

    /// The hook as a line for `sh -c`.
    fn command(
        &mut self,
        hook: &Hook,
        name: &str,
        text: &mut TomlText,
        notes: &mut Vec<Note>,
    ) -> Result<String, String> {
        let path = match hook {
            Hook::Script(path) => self.copy(path, text, notes)?,
            Hook::Shell { prelude, line } => {
                self.check_paths(hook, line.as_bytes(), notes);
                if !looks_secret(line) {
                    return Ok(format!("{prelude}{line}"));
                }
                // The config is readable by all.
                let bytes = format!("{prelude}{line}\n").into_bytes();
                let path = self.base.beside(format!("secrets/{name}.hook.sh"));
                let path = self.draft.place(NewFile { path, bytes, mode: 0o600, owner: format!("certificate.{name}") });
                text.comment("This hook is in a private file, since it may hold a secret.");
                return Ok(format!("sh {}", quote(&path)?));
            }
        };
        quote(&path)
    }

    /// Copies a script out of the old client's folder, with the files beside it that it names.
    fn copy(&mut self, path: &Path, text: &mut TomlText, notes: &mut Vec<Note>) -> Result<PathBuf, String> {
        let real = path.canonicalize().at("read", path).map_err(|error| error.to_string())?;
        if !real.starts_with(&self.tree.folder) {
            return Ok(real);
        }
        let (copy, script) = match self.copy_file(path) {
            Ok(copied) => copied,
            Err(error) => {
                notes.push(Note::action(format!(
                    "a hook is used where it is, so it must outlive the old client: {error}"
                )));
                return Ok(path.into());
            }
        };
        self.check_paths(&Hook::Script(path.into()), &script, notes);
        let script = String::from_utf8_lossy(&script);
        for other in path.with_file_name("").read_dir().into_iter().flatten().flatten() {
            if other.path().is_file() && script.contains(&*other.file_name().to_string_lossy()) {
                self.copy_file(&other.path())?;
            }
        }
        text.comment(&format!("With a copy of {}", path.display()));
        Ok(copy)
    }

    fn copy_file(&mut self, path: &Path) -> Result<(PathBuf, Vec<u8>), String> {
        let bytes = file::read(path, LIMIT).map_err(|error| error.to_string())?;
        let mode = path.metadata().map_or(0o700, |found| found.mode() & 0o700);
        let kind = path.parent().and_then(Path::file_name).unwrap_or_default();
        let wish = self.base.beside("hooks").join(kind).join(path.file_name().unwrap_or_default());
        let owner = format!("import.{}", self.tree.client);
        Ok((self.draft.place(NewFile { path: wish, bytes: bytes.clone(), mode, owner }), bytes))
    }

    fn check_paths(&self, hook: &Hook, content: &[u8], notes: &mut Vec<Note>) {
        let folder = self.tree.folder.to_string_lossy();
        if String::from_utf8_lossy(content).contains(&format!("{folder}/")) {
            let hook = describe(hook);
            notes.push(Note::new(format!(
                "the hook `{hook}` names a path in {folder}; without --link, certificates there are no longer renewed"
            )));
        }
    }
}

fn describe(hook: &Hook) -> String {
    match hook {
        Hook::Script(path) => one_line(&path.to_string_lossy(), 300),
        Hook::Shell { line, .. } if looks_secret(line) => {
            format!(
                "{} …",
                one_line(line.split_whitespace().next().filter(|word| !looks_secret(word)).unwrap_or_default(), 120)
            )
        }
        Hook::Shell { line, .. } => one_line(line, 300),
    }
}

fn quote(path: &Path) -> Result<String, String> {
    shlex::try_quote(toml_text::path(path)?).map(Into::into).map_err(|error| error.to_string())
}
