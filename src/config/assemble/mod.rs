//! Joins the files into one config, in three passes: `declare` as each file is read, `resolve` once every name is
//! known, and `verdict` on which files stand.

mod declare;
mod resolve;
mod verdict;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::declarations::{Declarations, Dependency, FileId, Place};
use super::sections::host::Host;
use super::source::Source;
use super::tree::Entry;
use super::{Certificate, Config, Diagnostic, Rejected, limits};
use crate::model::CertificateName;

#[derive(Default)]
pub struct Assembly {
    files: Vec<File>,
    host: Host,
    declared: Declarations,
    /// Where each certificate is first declared, in a good section or not.
    names: HashMap<CertificateName, Place>,
    unread: Vec<Unread>,
    /// The issuers with `default = false`.
    named_only: HashSet<String>,
    /// The issuers that set `concurrency`.
    capped: HashSet<String>,
    default_issuer: Option<String>,
}

struct File {
    source: Source,
    problems: Vec<Diagnostic>,
}

/// A certificate's section, waiting for the files after its own.
struct Unread {
    name: CertificateName,
    file: FileId,
    entry: Entry,
}

/// A certificate's section, read. It counts only if its file and those that it depends on stand.
struct Resolved {
    name: CertificateName,
    file: FileId,
    certificate: Option<Arc<Certificate>>,
    dependencies: Vec<Dependency>,
    /// A mistake that other files cause, which must not reject the main file.
    ambiguity: Option<Box<Diagnostic>>,
}

impl Assembly {
    pub fn new(main: &Path, bytes: Vec<u8>) -> Self {
        let mut assembly = Self::default();
        assembly.add(main, bytes);
        assembly
    }

    pub fn add_unreadable(&mut self, problem: Diagnostic) {
        self.declared.unreadable.get_or_insert(self.files.len());
        self.files.push(File {
            source: Source::new(&problem.file, String::new()),
            problems: vec![problem],
        });
    }

    pub fn finish(mut self) -> Result<Config, Rejected> {
        let resolved = self.resolve();
        self.verdict(resolved)
    }

    // Every `FileId` is made by pushing to `files`.
    fn source(&self, file: FileId) -> &Source {
        &self.files[file].source
    }

    fn is_bad(&self, file: FileId) -> bool {
        !self.files[file].problems.is_empty()
    }

    /// Whether it has so many mistakes that looking for more is not worth the time.
    fn is_hopeless(&self, file: FileId) -> bool {
        self.files[file].problems.len() >= limits::MISTAKES
    }

    fn blame(&mut self, file: FileId, problems: impl IntoIterator<Item = Diagnostic>) {
        self.files[file].problems.extend(problems);
    }

    fn report(&mut self, place: Place, message: impl Into<String>, fix: impl Into<String>) {
        self.blame(
            place.file,
            [self.source(place.file).problem(place.at, message, fix)],
        );
    }

    fn describe(&self, place: Place) -> String {
        self.source(place.file).place(place.at)
    }
}
