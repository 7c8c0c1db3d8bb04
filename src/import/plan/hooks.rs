//! What becomes of the old client's hooks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::{Planner, Section};
use crate::config::draft::NewFile;
use crate::config::looks_secret;
use crate::import::shell;
use crate::import::tree::{Entry, Environment, Hook, Hooks, Note};
use crate::model::Problem;
use crate::model::text::one_line;
use crate::os::file;
use crate::os::file::At;
use crate::os::users::user_name;

/// Hooks are scripts; a larger one is a program, and is left where it is.
const LIMIT: u64 = 4 << 20;

impl Planner<'_> {
    /// Says whether there was any.
    pub(super) fn write_hooks(
        &mut self,
        entry: &Entry,
        hooks: &Hooks,
        section: &mut Section,
    ) -> Result<bool, Problem> {
        let Hooks {
            pre,
            post,
            deploy,
            environment,
            ..
        } = hooks;
        let (around_order, on_deploy) = (
            prelude(entry, environment, false)?,
            prelude(entry, environment, true)?,
        );
        for (keys, list, prelude, may_fail) in [
            (
                ["before_order", "before_orders"],
                pre,
                &around_order,
                hooks.pre_may_fail,
            ),
            (["after_order", "after_orders"], post, &around_order, false),
            (["deploy_hook", "deploy_hooks"], deploy, &on_deploy, false),
        ] {
            let mut lines = Vec::new();
            for hook in list {
                let line = self.hook_line(hook, prelude, environment, section)?;
                let line = if may_fail {
                    format!("(\n{line}\n) || true")
                } else {
                    line
                };
                lines.extend(Some(line).filter(|line| !lines.contains(line)));
            }
            match &lines[..] {
                [only] => section.text.set(keys[0], only.as_str()),
                _ => section.text.set_list(keys[1], &lines),
            }
        }
        let has_hooks = !(pre.is_empty() && post.is_empty() && deploy.is_empty());
        let owner = self.tree.folder.metadata().map_or(0, |found| found.uid());
        if has_hooks && owner != 0 && owner != geteuid().as_raw() {
            section.notes.push(Note::action(format!(
                "its hooks come from the folder of user {}, and will run as certkeeper's user; read them first",
                user_name(owner)
            )));
        }
        Ok(has_hooks)
    }

    /// A script as a line for `sh -c`. One that may hold a secret goes into a file, since all may read the config.
    pub(super) fn script_line(
        &mut self,
        script: &str,
        is_private: bool,
        section: &mut Section,
    ) -> Result<String, Problem> {
        if !is_private {
            return Ok(script.into());
        }
        let (path, owner) = (
            format!("secrets/{}.hook.sh", section.name),
            format!("certificate.{}", section.name),
        );
        let bytes = format!("{script}\n").into_bytes();
        let path = self.draft.place(NewFile {
            path: self.base.beside(path),
            bytes,
            mode: 0o600,
            owner,
        });
        section
            .text
            .comment("This hook is in a private file, since it may hold a secret.");
        Ok(format!("sh {}", shell::path(&path)?))
    }

    fn hook_line(
        &mut self,
        hook: &Hook,
        prelude: &str,
        environment: &Environment,
        section: &mut Section,
    ) -> Result<String, Problem> {
        let line = match hook {
            Hook::Program(path) => return shell::path(&self.copy(path, section)?),
            Hook::Shell(line) => line,
        };
        self.check_paths(&describe(line), line.as_bytes(), section);
        let script = format!("{prelude}{line}");
        if let Some(shared) = self.hook_lines.get(&script) {
            // The same command, so that it runs once for all that share it.
            return Ok(shared.clone());
        }
        let line = self.script_line(
            &script,
            looks_secret(line) || !environment.private.is_empty(),
            section,
        )?;
        self.hook_lines.insert(script, line.clone());
        Ok(line)
    }

    /// Copies a script out of the old client's folder, with the files beside it that it names.
    fn copy(&mut self, path: &Path, section: &mut Section) -> Result<PathBuf, Problem> {
        let real = path.canonicalize().at("read", path)?;
        if !real.starts_with(&self.tree.folder) {
            return Ok(real);
        }
        let (copy, script) = match self.copy_file(path) {
            Ok(copied) => copied,
            Err(error) => {
                let note = format!(
                    "a hook is used where it is, so it must outlive the old client: {error}"
                );
                section.notes.push(Note::action(note));
                return Ok(path.into());
            }
        };
        self.check_paths(&one_line(&path.to_string_lossy(), 300), &script, section);
        let script = String::from_utf8_lossy(&script);
        for other in path
            .with_file_name("")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            if other.path().is_file() && script.contains(&*other.file_name().to_string_lossy()) {
                self.copy_file(&other.path())?;
            }
        }
        section
            .text
            .comment(&format!("With a copy of {}", path.display()));
        Ok(copy)
    }

    fn copy_file(&mut self, path: &Path) -> Result<(PathBuf, Vec<u8>), Problem> {
        let bytes = file::read(path, LIMIT)?;
        let mode = path.metadata().map_or(0o700, |found| found.mode() & 0o700);
        let kind = path.parent().and_then(Path::file_name).unwrap_or_default();
        let wish = self
            .base
            .beside("hooks")
            .join(kind)
            .join(path.file_name().unwrap_or_default());
        let owner = format!("import.{}", self.tree.client);
        Ok((
            self.draft.place(NewFile {
                path: wish,
                bytes: bytes.clone(),
                mode,
                owner,
            }),
            bytes,
        ))
    }

    fn check_paths(&self, hook: &str, content: &[u8], section: &mut Section) {
        let folder = self.tree.folder.to_string_lossy();
        if String::from_utf8_lossy(content).contains(&format!("{folder}/")) {
            section.notes.push(Note::new(format!(
                "the hook `{hook}` names a path in {folder}; without --link, certificates there are no longer renewed"
            )));
        }
    }
}

/// Gives a hook the old client's folder and variables. A deploy hook finds out by itself whether the paths are linked.
fn prelude(entry: &Entry, environment: &Environment, is_deploy: bool) -> Result<String, Problem> {
    let variables = environment.exported.iter().chain(&environment.private);
    let mut script: String = variables
        .map(|(name, value)| shell::export(name, value))
        .collect();
    let (mut theirs, mut ours) = (String::new(), String::new());
    for (name, part) in &environment.paths {
        if let Some(path) = entry.path_of(*part) {
            theirs += &format!("export {name}={}\n", shell::path(path)?);
        }
        ours += &format!("export {name}=\"$RENEWED_LINEAGE/{}\"\n", part.file_name());
    }
    if let Some(folder) = &environment.folder {
        // The old client may have been purged.
        let enter = format!("[ ! -d {0} ] || cd {0}\n", shell::path(folder)?);
        // A file that is named without a folder would be stale in a folder that is not linked.
        if folder == entry.folder() && is_deploy {
            theirs += &enter;
        } else {
            script += &enter;
        }
    }
    Ok(match is_deploy && !theirs.is_empty() {
        true => {
            format!(
                "{script}if [ \"$RENEWED_LINEAGE\" = {} ]; then\n{theirs}else\n{ours}fi\n",
                shell::path(entry.folder())?
            )
        }
        false => script + &theirs,
    })
}

fn describe(line: &str) -> String {
    match line
        .split_whitespace()
        .next()
        .filter(|_| looks_secret(line))
    {
        Some(program) => format!(
            "{} …",
            one_line(if looks_secret(program) { "" } else { program }, 120)
        ),
        None => one_line(line, 300),
    }
}
