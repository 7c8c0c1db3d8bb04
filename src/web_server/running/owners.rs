//! Which certificate a path in a server's config belongs to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::index::{Index, Line, NamedFile};
use crate::config::{Config, FileUse};
use crate::model::{CertificateName, Fingerprint, OwnedOutput, Record};
use crate::os::{file, users};
use crate::store::files::StateDir;

/// The longest chain of links that is followed. A limit also ends a loop of links.
const LINK_LIMIT: usize = 8;
/// Far above the size of any output.
const OUTPUT_LIMIT: u64 = 4 << 20;

/// The certificates of the state, for one survey. What takes I/O is found when it is first needed,
/// since most hosts run no server that would need it.
pub(super) struct Owners {
    pub config: Arc<Config>,
    undeclared: BTreeMap<CertificateName, Arc<Record>>,
    state_owner: OnceLock<u32>,
    certs: PathBuf,
    real_certs: OnceLock<Option<PathBuf>>,
    /// As they are declared.
    outputs: OnceLock<HashMap<PathBuf, CertificateName>>,
}

/// Follows the links in paths, and those of each folder only once.
struct Resolver<'a> {
    owners: &'a Owners,
    real_folders: HashMap<PathBuf, Option<PathBuf>>,
    /// By file name, so that only an output that may be meant has its folder resolved: another may
    /// lie on a mount that hangs.
    outputs: Option<HashMap<&'a std::ffi::OsStr, Vec<&'a Path>>>,
    real_outputs: HashMap<PathBuf, &'a Path>,
}

impl Owners {
    pub fn new(config: Arc<Config>, undeclared: Vec<(CertificateName, Arc<Record>)>) -> Self {
        Self {
            certs: StateDir::new(&config.state_dir).certs(),
            config,
            undeclared: undeclared.into_iter().collect(),
            state_owner: OnceLock::new(),
            real_certs: OnceLock::new(),
            outputs: OnceLock::new(),
        }
    }

    /// The user who reloads the services. It blocks.
    pub fn state_owner(&self) -> u32 {
        *self.state_owner.get_or_init(|| {
            let state = fs::metadata(&self.config.state_dir);
            state.map_or_else(|_| users::effective_user_id(), |state| state.uid())
        })
    }

    pub fn is_state_owner(&self) -> bool {
        self.state_owner() == users::effective_user_id()
    }

    pub fn may_share_keys(&self) -> bool {
        let mut certificates = self.config.certificates.values();
        certificates.any(|certificate| certificate.may_share_key())
    }

    /// How a server's config names each certificate. It blocks.
    pub fn uses_in(&self, index: &Index) -> BTreeMap<CertificateName, FileUse> {
        let mut resolver = Resolver {
            owners: self,
            real_folders: HashMap::new(),
            outputs: None,
            real_outputs: HashMap::new(),
        };

        let mut files = BTreeMap::<CertificateName, Vec<&NamedFile>>::new();
        for (path, file) in &index.files {
            if let Some(name) = resolver.owner_of(path) {
                files.entry(name).or_default().push(file);
            }
        }

        let mut uses = BTreeMap::new();
        for (name, files) in files {
            let file_use = self.use_of(&name, &files, index);
            uses.insert(name, file_use);
        }
        uses
    }

    fn use_of(&self, name: &CertificateName, files: &[&NamedFile], index: &Index) -> FileUse {
        let Some(certificate) = self.config.certificates.get(name) else {
            let lines = files.iter().flat_map(|file| &file.lines);
            let lines: BTreeSet<Line> = lines.copied().collect();
            let record = self.undeclared.get(name);
            let successor = record.and_then(|record| record.owned.renamed_to.clone());
            return FileUse {
                successor: successor.filter(|name| self.config.certificates.contains_key(name)),
                places: lines.into_iter().map(|line| index.place(line)).collect(),
                ..FileUse::default()
            };
        };

        let sites = files.iter().flat_map(|file| &file.sites);
        let addresses =
            sites.flat_map(|site| index.sites[*site].addresses(&certificate.request.names));
        let mut seen = HashSet::new();
        FileUse {
            addresses: addresses
                .filter(|address| seen.insert(address.target.clone()))
                .collect(),
            ..FileUse::default()
        }
    }

    /// The certificate whose folder the path lies in.
    fn folder_owner(&self, path: &Path, certs: &Path) -> Option<CertificateName> {
        let mut parts = path.strip_prefix(certs).ok()?.components();
        let name = parts.next()?.as_os_str().to_str()?.parse().ok()?;
        if parts.any(|part| part == Component::ParentDir) {
            return None;
        }

        let is_known =
            self.config.certificates.contains_key(&name) || self.undeclared.contains_key(&name);
        is_known.then_some(name)
    }

    fn output_owner(&self, path: &Path) -> Option<CertificateName> {
        let name = self.outputs().get(path)?;
        let record = self.undeclared.get(name);
        match record.and_then(|record| record.owned.outputs.get(path)) {
            // Another program may have taken over what a retired certificate has left behind.
            Some(left_behind) if !is_still_ours(path, left_behind) => None,
            _ => Some(name.clone()),
        }
    }

    fn outputs(&self) -> &HashMap<PathBuf, CertificateName> {
        self.outputs.get_or_init(|| {
            let mut outputs = HashMap::new();
            for (name, record) in &self.undeclared {
                let paths = record.owned.outputs.keys();
                outputs.extend(paths.map(|path| (path.clone(), name.clone())));
            }
            // After a rename, both have the path, and the declared one keeps it renewed.
            for (name, certificate) in &self.config.certificates {
                let declared = certificate.outputs.iter();
                outputs.extend(declared.map(|output| (output.path.clone(), name.clone())));
            }
            outputs
        })
    }

    fn real_certs(&self) -> Option<&Path> {
        let resolve = || self.certs.canonicalize().ok();
        self.real_certs.get_or_init(resolve).as_deref()
    }
}

impl<'a> Resolver<'a> {
    /// A path that is spelled as we spell it takes no I/O.
    fn owner_of(&mut self, path: &Path) -> Option<CertificateName> {
        let owners = self.owners;
        let as_spelled = |path: &Path| {
            let in_folder = owners.folder_owner(path, &owners.certs);
            in_folder.or_else(|| owners.output_owner(path))
        };

        let mut path = path.to_owned();
        for _ in 0..LINK_LIMIT {
            if let Some(name) = as_spelled(&path) {
                return Some(name);
            }

            let real = self.in_real_folder(&path)?;
            let certs = owners.real_certs();
            if let Some(name) = certs.and_then(|certs| owners.folder_owner(&real, certs)) {
                return Some(name);
            }
            if let Some(output) = self.output_at(&real) {
                return owners.output_owner(output);
            }
            path = real.parent()?.join(real.read_link().ok()?);
        }
        None
    }

    /// The path with all its links resolved, except one in its last part.
    fn in_real_folder(&mut self, path: &Path) -> Option<PathBuf> {
        let folder = path.parent()?;
        let real = self
            .real_folders
            .entry(folder.to_owned())
            .or_insert_with(|| folder.canonicalize().ok());
        Some(real.as_ref()?.join(path.file_name()?))
    }

    /// The output that lies at this real path, as it is declared.
    fn output_at(&mut self, real: &Path) -> Option<&'a Path> {
        let owners = self.owners;
        let unresolved = self.outputs.get_or_insert_with(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for path in owners.outputs().keys() {
                let name = path.file_name().unwrap_or_default();
                by_name.entry(name).or_default().push(path.as_path());
            }
            by_name
        });

        for output in unresolved.remove(real.file_name()?).unwrap_or_default() {
            if let Some(resolved) = self.in_real_folder(output) {
                self.real_outputs.insert(resolved, output);
            }
        }
        self.real_outputs.get(real).copied()
    }
}

/// One that cannot be read is taken to be.
fn is_still_ours(path: &Path, output: &OwnedOutput) -> bool {
    let Ok(bytes) = file::read(path, OUTPUT_LIMIT) else {
        return true;
    };
    output.is_our_content(Fingerprint::of(bytes))
}
