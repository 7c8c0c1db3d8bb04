//! The files that `add` writes, and whether each is new, the same as before, or replaces another.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::all_sites::{self, Abilities};
use super::section::Section;
use super::{AddOptions, IfDeclared};
use crate::command::{CommandError, Console, Request, Usage, printable};
use crate::config::draft::{BaseConfig, NewFile, NewFiles, TrialConfig};
use crate::config::{Certificate, Config, Diagnostic, WebServer, well_known};
use crate::daemon::owner::invocation::{Invocation, saving};
use crate::model::{CertificateName, Problem, text};
use crate::os::file;
use crate::setup::own_file::{self, owner};

/// Declarations that are known to load, and are not written yet.
pub(super) struct Declarations {
    /// The whole config as it will be.
    pub config: Config,
    pub items: Vec<Declaration>,
    /// Why a site of `--all` has none.
    pub problems: Vec<Problem>,
    /// The file of an issuer that is not declared yet.
    issuer: NewFiles,
}

pub(super) struct Declaration {
    pub certificate: Arc<Certificate>,
    pub change: FileChange,
    file: NewFile,
}

pub(super) enum FileChange {
    Create,
    Keep,
    Replace { old_text: String },
}

impl Declaration {
    fn unchanged(certificate: Arc<Certificate>) -> Self {
        let path = certificate.file.to_path_buf();
        Self {
            file: NewFile::config(path, String::new(), owner(&certificate.name)),
            certificate,
            change: FileChange::Keep,
        }
    }
}

impl Declarations {
    pub fn of_one(
        console: &dyn Console,
        options: &AddOptions,
        name: &CertificateName,
        base: &BaseConfig,
    ) -> Result<Self, CommandError> {
        let declared_in = file_declaring(&base.config, name);
        let mut issuer = NewFiles::default();
        let mut old_text = None;
        if let Some(path) = declared_in {
            old_text = own_file::read(&base.config, name, path)?;
        }

        let (path, text) = if options.if_declared == IfDeclared::Expand {
            let path = declared_in.ok_or_else(|| misuse(not_declared(name)))?;
            let old_text = old_text
                .as_deref()
                .ok_or_else(|| misuse(not_ours(name, path)))?;
            let section = Section::given(console, options, base, &mut issuer).map_err(misuse)?;
            let text = section.expand(old_text, name, &base.config);
            (
                path.to_owned(),
                text.ok_or_else(|| misuse(not_ours(name, path)))?,
            )
        } else {
            let path = base.file_for(name.as_str());
            check_place(name, &path, declared_in).map_err(misuse)?;
            let mut section = Section::new(console, options, base, &mut issuer).map_err(misuse)?;
            section.complete(name, old_text.as_deref(), options, &base.config);
            (path, section.to_toml(name))
        };

        let file = NewFile::config(path, text, owner(name));
        let trial = base.try_with(issuer.files.iter().chain([&file]));
        if !trial.problems.is_empty() {
            return Err(refusal(&trial.problems));
        }
        let certificate = loaded(&trial, name, &file.path).map_err(refusal)?;

        let change = match base.config.certificates.get(name) {
            _ if declared_in.is_none() => FileChange::Create,
            Some(old) if *old == certificate => FileChange::Keep,
            old => replacement(options, old.map(Arc::as_ref), &certificate, old_text)
                .map_err(misuse)?,
        };
        Ok(Self {
            config: trial.config,
            items: vec![Declaration {
                certificate,
                change,
                file,
            }],
            problems: Vec::new(),
            issuer,
        })
    }

    pub fn of_all_sites(
        console: &dyn Console,
        options: &AddOptions,
        server: WebServer,
        base: &BaseConfig,
    ) -> Result<Self, CommandError> {
        let mut issuer = NewFiles::default();
        let common = Section::new(console, options, base, &mut issuer).map_err(misuse)?;
        let abilities = abilities(&common, base, &issuer)?;

        let mut problems = Vec::new();
        let mut files = Vec::new();
        let found = all_sites::find(console, &base.config, server, abilities)?;
        for site in found.candidates {
            let name = site.name;
            let path = base.file_for(name.as_str());
            if file_declaring(&base.config, &name).is_some() || path.symlink_metadata().is_ok() {
                let domains: Vec<_> = site.domains.iter().map(ToString::to_string).collect();
                let fix = format!(
                    "run: certkeeper add {name}-site {} --{}",
                    domains.join(" "),
                    server.name()
                );
                problems.push(
                    Problem::new(format!("{name}: another certificate has this name"))
                        .with_fix(fix),
                );
                continue;
            }

            let mut section = common.for_names(&site.domains);
            section.complete(&name, None, options, &base.config);
            files.push((
                NewFile::config(path, section.to_toml(&name), owner(&name)),
                name,
            ));
        }

        let trial = base.try_with(
            issuer
                .files
                .iter()
                .chain(files.iter().map(|(file, _)| file)),
        );
        let mut items: Vec<_> = found
            .unfinished
            .into_iter()
            .map(Declaration::unchanged)
            .collect();
        for (file, name) in files {
            match loaded(&trial, &name, &file.path) {
                Ok(certificate) => items.push(Declaration {
                    certificate,
                    change: FileChange::Create,
                    file,
                }),
                Err(found) => problems.extend(
                    found
                        .into_iter()
                        .map(|found| as_problem(found).context(&name)),
                ),
            }
        }
        Ok(Self {
            config: trial.config,
            items,
            problems,
            issuer,
        })
    }

    pub fn names(&self) -> Vec<CertificateName> {
        self.items
            .iter()
            .map(|item| item.certificate.name.clone())
            .collect()
    }

    fn chosen(&self, names: &[CertificateName]) -> Vec<&Declaration> {
        let names: HashSet<_> = names.iter().collect();
        let items = self.items.iter();
        items
            .filter(|item| names.contains(&item.certificate.name))
            .collect()
    }

    fn created(&self, names: &[CertificateName]) -> impl Iterator<Item = &NewFile> {
        let items = self.chosen(names).into_iter();
        let created = items.filter(|item| matches!(item.change, FileChange::Create));
        created.map(|item| &item.file)
    }

    fn new_files(&self, names: &[CertificateName]) -> NewFiles {
        let files = self.issuer.files.iter().chain(self.created(names));
        NewFiles {
            files: files.cloned().collect(),
        }
    }

    /// Each file that would be written, under a comment with its path.
    pub fn print(&self, console: &dyn Console, names: &[CertificateName]) {
        let chosen = self.chosen(names).into_iter().map(|item| &item.file);
        for file in self.issuer.files.iter().chain(chosen) {
            let text = String::from_utf8_lossy(&file.bytes);
            let mut lines = vec![printable(format!("# {}", file.path.display()))];
            lines.extend(text.lines().map(text::escaped));
            lines.push(String::new());
            console.print(&lines);
        }
    }

    /// Registers the new files. On a fresh host, this also makes the main config and the state.
    pub async fn register(
        &self,
        invocation: &Invocation,
        base: &BaseConfig,
        names: &[CertificateName],
    ) -> Result<(), CommandError> {
        let paths = self.new_files(names).owners();
        if paths.is_empty() {
            return Ok(());
        }
        let outcome = saving::begin(invocation, base, Request::Register { paths }).await?;
        outcome.require_success()
    }

    pub async fn write(
        &self,
        invocation: &Invocation,
        base: &BaseConfig,
        names: &[CertificateName],
    ) -> Result<(), CommandError> {
        let console = invocation.console;
        let new_files = self.new_files(names);
        saving::write(invocation, base, &new_files).await?;
        for file in &new_files.files {
            console.say(format!("Wrote {}", file.path.display()));
        }

        for item in self.chosen(names) {
            let name = &item.certificate.name;
            let path = &item.file.path;
            match &item.change {
                FileChange::Create => {}
                FileChange::Keep => console.say(format!(
                    "{} already declares {name} like this",
                    path.display()
                )),
                FileChange::Replace { .. } => {
                    own_file::replace(path, &String::from_utf8_lossy(&item.file.bytes))?;
                    console.say(format!("Replaced {}", path.display()));
                    warn_of_stale_edits(console, &base.config, &item.certificate);
                }
            }
        }
        Ok(())
    }

    /// Leaves the files of `names` as they were, whether or not they were written. A new issuer stays
    /// if there are `others`.
    pub async fn put_back(
        &self,
        invocation: &Invocation,
        names: &[CertificateName],
        others: &[CertificateName],
    ) -> Result<(), CommandError> {
        let mut created = Vec::from_iter(self.created(names));
        if others.is_empty() {
            created.extend(&self.issuer.files);
        }
        for item in self.chosen(names) {
            if let FileChange::Replace { old_text } = &item.change
                && item.file.is_written()
            {
                own_file::replace(&item.file.path, old_text)?;
            }
        }

        let mut gone = Vec::new();
        for NewFile { path, .. } in created
            .into_iter()
            .filter(|file| file.is_written() || !file.path.exists())
        {
            if file::remove(path)? {
                file::sync_parent(path)?;
            }
            gone.push(path.clone());
        }
        // This also makes a daemon read its config again.
        saving::unregister(invocation, gone).await
    }
}

/// Tries the section with a wildcard, to learn its issuer and its challenges.
fn abilities(
    common: &Section,
    base: &BaseConfig,
    issuer: &NewFiles,
) -> Result<Abilities, CommandError> {
    let name: CertificateName = "certkeeper-trial".parse().map_err(Problem::new)?;
    let try_with = |domain: &str| {
        let section = common.for_names(&Vec::from_iter(domain.parse().ok()));
        let file = NewFile::config(
            base.file_for(name.as_str()),
            section.to_toml(&name),
            owner(&name),
        );
        base.try_with(issuer.files.iter().chain([&file]))
    };

    let plain = try_with("www.example.org");
    let certificate = plain.config.certificates.get(&name);
    let certificate = certificate.ok_or_else(|| refusal(&plain.problems))?;
    let mut issuers = certificate.issuers.iter();
    Ok(Abilities {
        is_public: issuers.any(|issuer| well_known::by_directory(&issuer.directory()).is_some()),
        has_dns: try_with("*.example.org")
            .config
            .certificates
            .contains_key(&name),
    })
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
) -> Result<(), Problem> {
    match declared_in {
        Some(other) if other != path => {
            let what = format!("{name} is already declared in {}", other.display());
            Err(Problem::new(what).with_fix("edit it there, or choose another name"))
        }
        None if path.symlink_metadata().is_ok() => {
            let what = format!("{} exists, and is left as it is", path.display());
            Err(Problem::new(what).with_fix("move it away, or choose another name"))
        }
        _ => Ok(()),
    }
}

/// The errors include those that the file had before, which the trial does not count as new.
fn loaded<'a>(
    trial: &'a TrialConfig,
    name: &CertificateName,
    path: &Path,
) -> Result<Arc<Certificate>, Vec<&'a Diagnostic>> {
    if let Some(certificate) = trial.config.certificates.get(name) {
        return Ok(certificate.clone());
    }
    let own = trial
        .config
        .set_aside
        .iter()
        .filter(|file| file.file == path);
    Err(own.flat_map(|file| &file.problems).collect())
}

/// Leaves the place out, since that lies in a file that is not written.
fn as_problem(diagnostic: &Diagnostic) -> Problem {
    Problem::new(&diagnostic.message).with_fix(&diagnostic.fix)
}

fn refusal<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> CommandError {
    let mut problems: Vec<_> = diagnostics.into_iter().map(as_problem).collect();
    problems.push(Problem::new("nothing was written"));

    let usage = Usage::Misuse;
    CommandError { usage, problems }.escaped()
}

/// `old` is `None` if its file has errors.
fn replacement(
    options: &AddOptions,
    old: Option<&Certificate>,
    new: &Certificate,
    old_text: Option<String>,
) -> Result<FileChange, Problem> {
    let name = &new.name;
    let path = new.file.display();
    let is_expanded = options.if_declared == IfDeclared::Expand;
    let Some(old_text) =
        old_text.filter(|text| is_expanded || Section::of_whole_file(text, name).is_some())
    else {
        let problem = Problem::new(format!(
            "{name} is already declared in {path}, which has lines that `certkeeper add` did not \
             write"
        ));
        return Err(problem.with_fix("edit it there, or choose another name"));
    };

    let only_gains_redirect = old.is_some_and(|old| {
        let redirected = Certificate {
            redirect: Some(true),
            ..old.clone()
        };
        redirected == *new
    });
    if options.if_declared == IfDeclared::Refuse && !only_gains_redirect {
        let what = format!("{name} is already declared in {path}, with other settings");
        return Err(
            Problem::new(what).with_fix("to replace them, add --replace; to add names, --expand")
        );
    }
    Ok(FileChange::Replace { old_text })
}

fn not_declared(name: &CertificateName) -> Problem {
    Problem::new(format!("no certificate is named {name}"))
        .with_fix("for a new one, leave out --expand")
}

fn not_ours(name: &CertificateName, path: &Path) -> Problem {
    let what = format!(
        "{name} is declared in {}, which certkeeper did not write",
        path.display()
    );
    Problem::new(what).with_fix("add the names there")
}

fn warn_of_stale_edits(console: &dyn Console, config: &Config, new: &Certificate) {
    let name = &new.name;
    let old_server = config.certificates.get(name).and_then(|old| old.web_server);
    if let Some(server) = old_server
        && new.web_server != old_server
    {
        let mut command = format!("certkeeper detach {name}");
        if new.web_server.is_some() {
            command += &format!(" && certkeeper attach {name}");
        }
        console.warning(&format!(
            "the config of {server} may still have the edits for the earlier {name}. \
             To remove them, run: {command}"
        ));
    }
}

fn misuse(problem: Problem) -> CommandError {
    CommandError::misuse(problem).escaped()
}
