//! The last pass: which files stand, and the config that they make.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Assembly, File, Resolved};
use crate::config::declarations::{Dependency, FileId, MAIN, Table};
use crate::config::tree::Entry;
use crate::config::{AcmeIssuer, Config, Diagnostic, Rejected, SetAside, limits, well_known};
use crate::model::CertificateName;

impl Assembly {
    pub(super) fn verdict(mut self, mut resolved: Vec<Resolved>) -> Result<Config, Rejected> {
        if self.is_bad(MAIN) {
            self.blame(
                MAIN,
                resolved
                    .into_iter()
                    .filter_map(|certificate| Some(*certificate.ambiguity?)),
            );
            let problems = self
                .files
                .into_iter()
                .flat_map(File::into_problems)
                .collect();
            return Err(Rejected {
                problems,
                state_dir: self.host.state_dir,
            });
        }
        self.set_aside_dependants(&resolved);
        let mut set_aside = Vec::from_iter(self.take_stranded(&mut resolved));

        let is_bad: Vec<bool> = (0..self.files.len())
            .map(|file| self.is_bad(file))
            .collect();
        let stands = |file: FileId| is_bad.get(file) == Some(&false);
        let path = self.source(MAIN).path.to_path_buf();
        let mut names: HashMap<FileId, Vec<CertificateName>> = HashMap::new();
        for (name, place) in self
            .names
            .into_iter()
            .filter(|(_, place)| !stands(place.file))
        {
            names.entry(place.file).or_default().push(name);
        }
        for (id, file) in self
            .files
            .into_iter()
            .enumerate()
            .filter(|(id, _)| !stands(*id))
        {
            let mut certificates = names.remove(&id).unwrap_or_default();
            certificates.sort();
            let path = file.source.path.to_path_buf();
            set_aside.push(SetAside {
                file: path,
                certificates,
                problems: file.into_problems(),
            });
        }

        let resolved = resolved
            .into_iter()
            .filter(|resolved| stands(resolved.file));
        let services = config_status(self.declared.services, stands);
        let keys = |template: Entry| {
            template
                .value
                .entries()
                .iter()
                .map(|entry| entry.key.to_string())
                .collect()
        };
        let templates = config_status(self.declared.templates, stands).into_iter();
        let issuers = config_status(self.declared.issuers, stands);
        let is_unknown =
            |acme: &AcmeIssuer| well_known::by_directory(&acme.endpoint.directory).is_none();
        let levelled = issuers
            .values()
            .filter(|it| it.acme().is_some_and(is_unknown) && !self.capped.contains(&it.name));
        Ok(Config {
            levelled_issuers: levelled.map(|issuer| issuer.name.clone()).collect(),
            templates: templates
                .map(|(name, template)| (name, keys(template)))
                .collect(),
            path,
            state_dir: self.host.state_dir(),
            default_issuer: self.default_issuer,
            default_webroot: self.host.webroot,
            watch: self.host.watch,
            preflight: self.host.preflight,
            http01: self.host.http01,
            tlsalpn01: self.host.tlsalpn01,
            metrics: self.host.metrics,
            alert: self.host.alert,
            issuers,
            fleet: self.host.fleet.map(Into::into),
            dns: config_status(self.declared.dns, stands),
            services: services
                .into_iter()
                .map(|(name, section)| (name, section.service.clone()))
                .collect(),
            certificates: resolved
                .filter_map(|resolved| Some((resolved.name, resolved.certificate?)))
                .collect(),
            set_aside,
            warnings: self.host.warnings,
        })
    }

    /// A file that needs a section of a bad file follows it, and so on.
    fn set_aside_dependants(&mut self, resolved: &[Resolved]) {
        let mut dependants: HashMap<FileId, Vec<(FileId, &Dependency)>> = HashMap::new();
        for certificate in resolved
            .iter()
            .filter(|certificate| certificate.file != MAIN)
        {
            for dependency in &certificate.dependencies {
                dependants
                    .entry(dependency.on)
                    .or_default()
                    .push((certificate.file, dependency));
            }
        }
        let mut bad: Vec<FileId> = (0..self.files.len())
            .filter(|file| self.is_bad(*file))
            .collect();
        while let Some(file) = bad.pop() {
            for (dependant, dependency) in dependants.remove(&file).unwrap_or_default() {
                if !self.is_bad(dependant) {
                    self.blame(dependant, [self.follows(dependant, dependency)]);
                    bad.push(dependant);
                }
            }
        }
    }

    /// The main file's certificates that `conf.d/` lets down. They go alone: a bad file there rejects no main file.
    fn take_stranded(&self, resolved: &mut Vec<Resolved>) -> Option<SetAside> {
        let file = self.source(MAIN).path.to_path_buf();
        let mut stranded = SetAside {
            file,
            certificates: Vec::new(),
            problems: Vec::new(),
        };
        resolved.retain_mut(|certificate| {
            let broken = certificate
                .dependencies
                .iter()
                .find(|dependency| self.is_bad(dependency.on));
            let problem = match (certificate.file, certificate.ambiguity.take(), broken) {
                (MAIN, Some(ambiguity), _) => *ambiguity,
                (MAIN, None, Some(dependency)) => self.follows(MAIN, dependency),
                _ => return true,
            };
            stranded.certificates.push(certificate.name.clone());
            stranded.problems.push(problem);
            false
        });
        stranded.certificates.sort();
        Some(stranded).filter(|stranded| !stranded.problems.is_empty())
    }

    fn follows(&self, file: FileId, dependency: &Dependency) -> Diagnostic {
        let other = self.source(dependency.on).path.display();
        let message = format!("{} {other}, which is set aside", dependency.words);
        self.source(file)
            .problem(dependency.at, message, format!("fix {other}"))
    }
}

impl File {
    /// In the order of their lines, each once.
    fn into_problems(mut self) -> Vec<Diagnostic> {
        let number = |problem: &Diagnostic| problem.line.as_ref().map(|(number, _)| *number);
        self.problems.sort_by_key(number);
        let mut seen = HashSet::new();
        self.problems
            .retain(|problem| seen.insert((number(problem), problem.message.clone())));
        if self.problems.len() >= limits::MISTAKES {
            self.problems.truncate(limits::MISTAKES);
            let message = format!("only its first {} mistakes are shown", limits::MISTAKES);
            self.problems.push(Diagnostic::in_file(
                &self.source.path,
                message,
                "fix these, and check it again",
            ));
        }
        self.problems
    }
}

fn config_status<T>(table: Table<T>, stands: impl Fn(FileId) -> bool) -> BTreeMap<String, T> {
    let config_status = table
        .into_iter()
        .filter(|(_, declared)| stands(declared.place.file));
    config_status
        .filter_map(|(name, declared)| Some((name, declared.value?)))
        .collect()
}
