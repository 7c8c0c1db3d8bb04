//! The file that `add` writes, and whether it is new, the same as before, or replaces another.

use std::path::Path;
use std::sync::Arc;

use super::AddOptions;
use super::section::Section;
use crate::command::{CommandError, Console, Request, Usage};
use crate::config::draft::{BaseConfig, NewFile, NewFiles, TrialConfig};
use crate::config::{Certificate, Config, Diagnostic};
use crate::daemon::owner::invocation::{Invocation, saving};
use crate::model::{CertificateName, Problem};
use crate::os::file::{self, Access};
use crate::pki;
use crate::store::files::{StateDir, registry};

/// Far more than a thousand names need.
const FILE_LIMIT: u64 = 1 << 20;

/// A declaration that is known to load, and is not written yet.
pub(super) struct NewDeclaration {
    /// The whole config as it will be.
    pub config: Config,
    pub certificate: Arc<Certificate>,
    pub change: FileChange,
    /// The files that do not exist yet.
    draft: NewFiles,
}

pub(super) enum FileChange {
    Create,
    Keep,
    Replace { text: String },
}

impl NewDeclaration {
    pub fn draft(
        console: &dyn Console,
        options: &AddOptions,
        base: &BaseConfig,
    ) -> Result<Self, CommandError> {
        let name = options.name();
        let path = base.file_for(name.as_str());
        let mut draft = NewFiles::default();
        let declared_in = file_declaring(&base.config, name);
        check_place(name, &path, declared_in, &draft).map_err(misuse)?;

        let section = Section::new(console, options, base, &mut draft).map_err(misuse)?;
        let text = section.to_toml(name);
        let new_file = NewFile::config(path.clone(), text.clone(), owner(name));
        let trial = base.try_with(draft.files.iter().chain([&new_file]));
        let certificate = loaded_certificate(&trial, name, &path)?;

        let change = if declared_in.is_none() {
            draft.files.push(new_file);
            FileChange::Create
        } else if base.config.certificates.get(name) == Some(&certificate) {
            FileChange::Keep
        } else {
            check_replaceable(options, &path, &base.config)?;
            FileChange::Replace { text }
        };

        Ok(Self {
            config: trial.config,
            certificate,
            change,
            draft,
        })
    }

    /// Registers the new files. On a fresh host, this also makes the main config and the state.
    pub async fn register(
        &self,
        invocation: &Invocation,
        base: &BaseConfig,
    ) -> Result<(), CommandError> {
        if matches!(self.change, FileChange::Keep) {
            return Ok(());
        }

        let paths = self.draft.owners();
        let outcome = saving::begin(invocation, base, Request::Register { paths }).await?;
        outcome.require_success()
    }

    /// For files that will not be written after all.
    pub async fn unregister(&self, invocation: &Invocation) {
        let paths = self.draft.files.iter().map(|file| file.path.clone());
        // A path that stays registered is only listed as missing.
        let _ = saving::unregister(invocation, paths.collect()).await;
    }

    pub async fn write(
        &self,
        invocation: &Invocation,
        base: &BaseConfig,
    ) -> Result<(), CommandError> {
        let console = invocation.console;
        saving::write(invocation, base, &self.draft).await?;
        for file in &self.draft.files {
            console.say(format!("Wrote {}", file.path.display()));
        }

        let name = &self.certificate.name;
        let path = &self.certificate.file;
        match &self.change {
            FileChange::Create => {}
            FileChange::Keep => {
                console.say(format!(
                    "{} already declares {name} like this",
                    path.display()
                ));
            }
            FileChange::Replace { text } => {
                file::replace(path, text.as_bytes(), Access::PUBLIC)?;
                console.say(format!("Replaced {}", path.display()));
                if let Some(old) = base.config.certificates.get(name) {
                    warn_of_stale_edits(console, old, &self.certificate);
                }
            }
        }
        Ok(())
    }
}

/// A file with errors counts too.
fn file_declaring<'a>(config: &'a Config, name: &CertificateName) -> Option<&'a Path> {
    if let Some(certificate) = config.certificates.get(name) {
        return Some(&certificate.file);
    }
    let mut bad_files = config.set_aside.iter();
    let bad_file = bad_files.find(|file| file.certificates.contains(name))?;
    Some(&bad_file.file)
}

/// `add` writes only to `path`, and only if that is free or declares this very certificate.
fn check_place(
    name: &CertificateName,
    path: &Path,
    declared_in: Option<&Path>,
    draft: &NewFiles,
) -> Result<(), Problem> {
    match declared_in {
        Some(other) if other != path => {
            let what = format!("{name} is already declared in {}", other.display());
            Err(Problem::new(what).with_fix("edit it there, or choose another name"))
        }
        None if !draft.is_free(path) => {
            let what = format!("{} exists, and is left as it is", path.display());
            Err(Problem::new(what).with_fix("move it away, or choose another name"))
        }
        _ => Ok(()),
    }
}

fn loaded_certificate(
    trial: &TrialConfig,
    name: &CertificateName,
    path: &Path,
) -> Result<Arc<Certificate>, CommandError> {
    if !trial.problems.is_empty() {
        return Err(refusal(&trial.problems));
    }
    if let Some(certificate) = trial.config.certificates.get(name) {
        return Ok(certificate.clone());
    }

    // The file had these errors before, so the trial does not count them as new.
    let own = trial
        .config
        .set_aside
        .iter()
        .filter(|file| file.file == path);
    Err(refusal(own.flat_map(|file| &file.problems)))
}

/// Leaves the places out, since those lie in files that are not written.
fn refusal<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> CommandError {
    let mut problems: Vec<_> = diagnostics
        .into_iter()
        .map(|diagnostic| Problem::new(&diagnostic.message).with_fix(&diagnostic.fix))
        .collect();
    problems.push(Problem::new("nothing was written"));

    let usage = Usage::Misuse;
    CommandError { usage, problems }.escaped()
}

fn check_replaceable(
    options: &AddOptions,
    path: &Path,
    config: &Config,
) -> Result<(), CommandError> {
    let name = options.name();
    let registered = registry::read(&StateDir::new(&config.state_dir))?;
    let is_ours = registered.get(path) == Some(&owner(name));
    // Compared byte for byte, so it is not decoded as other text files are.
    let text = String::from_utf8(file::read(path, FILE_LIMIT)?).unwrap_or_default();
    let path = path.display();

    if !is_ours || !Section::is_whole_file(&text, name) {
        let problem = Problem::new(format!(
            "{name} is already declared in {path}, which has lines that `certkeeper add` did not \
             write"
        ));
        return Err(misuse(
            problem.with_fix("edit it there, or choose another name"),
        ));
    }
    if !options.replace {
        let what = format!("{name} is already declared in {path}, with other settings");
        return Err(misuse(
            Problem::new(what).with_fix("to replace them, add --replace"),
        ));
    }
    Ok(())
}

fn warn_of_stale_edits(console: &dyn Console, old: &Certificate, new: &Certificate) {
    let Some(server) = old.web_server else {
        return;
    };
    let mut old_names = old.request.names.iter();
    let keeps_all_names = old_names.all(|domain| pki::covers(&new.request.names, domain));
    if new.web_server == Some(server) && keeps_all_names {
        return;
    }

    let name = &new.name;
    let mut command = format!("certkeeper detach {name}");
    if new.web_server.is_some() {
        command += &format!(" && certkeeper attach {name}");
    }
    console.warning(&format!(
        "the config of {server} may still have the edits for the earlier {name}. \
         To remove them, run: {command}"
    ));
}

/// As `certkeeper files` names it.
fn owner(name: &CertificateName) -> String {
    format!("certificate.{name}")
}

fn misuse(problem: Problem) -> CommandError {
    CommandError::misuse(problem).escaped()
}
