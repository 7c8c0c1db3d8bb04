//! Finds and reads the files of a config.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use rustix::fs::OFlags;

use super::assemble::Assembly;
use super::paths::{self, conf_d, is_config_file, is_same_file};
use super::{Config, Diagnostic, Rejected, SetAside, limits};
use crate::model::window::Zone;
use crate::os::file;

/// Reads the main file and `conf.d/` beside it.
pub fn load(main: &Path) -> Result<Config, Rejected> {
    Loader::new(main).load()
}

/// Reads `text` as `config.toml` in `folder`, with no `conf.d/`.
#[cfg(any(test, fuzzing))]
pub fn parse(text: &str, folder: &Path) -> Result<Config, Rejected> {
    let main = absolute(&folder.join("config.toml"))?;
    Assembly::new(&main, text.as_bytes()).finish()
}

/// Reads a config as it would be with some files that are not saved yet.
pub struct Loader {
    main: PathBuf,
    unsaved: Vec<UnsavedFile>,
}

struct UnsavedFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

/// Where the bytes of one file come from.
enum Content {
    OnDisk,
    Unsaved(Vec<u8>),
}

/// The files of `conf.d/`, in the order of their names.
type Listing = BTreeMap<OsString, Content>;

impl Loader {
    pub fn new(main: &Path) -> Self {
        Self {
            main: main.to_owned(),
            unsaved: Vec::new(),
        }
    }

    /// As if `bytes` were saved at `path`: the main file, or one in `conf.d/`. It need not exist.
    pub fn with_file(mut self, path: &Path, bytes: Vec<u8>) -> Self {
        let path = path.to_owned();
        self.unsaved.push(UnsavedFile { path, bytes });
        self
    }

    /// As if a copy of `candidate` were saved at `path`.
    pub fn with_copy(self, path: &Path, candidate: &Path) -> Result<Self, Rejected> {
        let bytes = read_file(candidate).map_err(|error| unreadable(candidate, &error))?;
        Ok(self.with_file(path, bytes))
    }

    pub fn load(self) -> Result<Config, Rejected> {
        let main = absolute(&self.main)?;
        let folder = conf_d(&main);

        let mut main_content = Content::OnDisk;
        let mut listing = Listing::new();
        for file in self.unsaved {
            let path = absolute(&file.path)?;
            let content = Content::Unsaved(file.bytes);
            if is_same_file(&path, &main) {
                main_content = content;
            } else {
                listing.insert(name_in_conf_d(&path, &main)?, content);
            }
        }

        let bytes = main_content
            .read(&main)
            .map_err(|error| unreadable_main(&main, &error))?;
        let room = limits::TOTAL_BYTES.saturating_sub(bytes.len());
        let mut assembly = Assembly::new(&main, &bytes);
        // The assembly has its own copy, and the file may be large.
        drop(bytes);

        if let Err(problem) = list_folder(&folder, &mut listing) {
            assembly.add_unreadable(problem);
        }
        add_files(&mut assembly, &folder, listing, room);

        let mut config = assembly.finish()?;
        // Other hosts are spared the database of zones.
        if config
            .services
            .values()
            .any(|service| service.window.is_some())
        {
            config.zone = system_zone();
        }
        Ok(config)
    }
}

impl Content {
    fn read(self, path: &Path) -> io::Result<Vec<u8>> {
        match self {
            Self::OnDisk => read_file(path),
            Self::Unsaved(bytes) => Ok(bytes),
        }
    }
}

/// Sets `conf.d/` aside if it has vanished while certificates that it declared are in no other
/// file: a folder that was moved, or is not mounted, must not retire them all. `has_declared` says
/// whether any came from there. This blocks.
pub fn set_aside_vanished_conf_d(
    config: &mut Arc<Config>,
    has_declared: impl FnOnce(&Path) -> bool,
) {
    let folder = conf_d(&config.path);
    if !paths::is_missing(&folder) || !has_declared(&folder) {
        return;
    }

    let problem = Diagnostic::in_file(
        &folder,
        "this folder has vanished",
        "put it back; to retire the certificates that it declared, create it empty",
    );
    Arc::make_mut(config).set_aside.push(SetAside {
        file: folder,
        certificates: Vec::new(),
        problems: vec![problem],
    });
}

fn system_zone() -> Zone {
    /// A zone's file has a few KiB.
    const FILE_LIMIT: u64 = 1 << 20;

    if let Some(zone) = Zone::named(TimeZone::system()) {
        return zone;
    }

    // It came from a file that is no link into the database of zones.
    let variable = env::var("TZ").unwrap_or_else(|_| "/etc/localtime".into());
    let path = Path::new(variable.trim_start_matches(':'));
    let bytes = file::read(path, FILE_LIMIT).unwrap_or_default();
    Zone::from_tzif(&bytes).unwrap_or_default()
}

/// The name in `conf.d/` of a file that is to be tried there.
fn name_in_conf_d(file: &Path, main: &Path) -> Result<OsString, Diagnostic> {
    let folder = conf_d(main);
    if let Some(parent) = file.parent()
        && let Some(name) = file.file_name()
        && is_same_file(parent, &folder)
        && is_config_file(name)
    {
        return Ok(name.to_owned());
    }

    Err(Diagnostic::in_file(
        file,
        "a file at this path would not be read as part of the config",
        format!(
            "use {}, or a NAME.toml in {}",
            main.display(),
            folder.display()
        ),
    ))
}

fn list_folder(folder: &Path, listing: &mut Listing) -> Result<(), Diagnostic> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if is_absent(folder, &error) => return Ok(()),
        Err(error) => return Err(unreadable(folder, &error)),
    };

    for entry in entries {
        let entry = entry.map_err(|error| unreadable(folder, &error))?;
        let name = entry.file_name();
        if is_config_file(&name) {
            listing.entry(name).or_insert(Content::OnDisk);
        }

        if listing.len() > limits::FILES {
            // Which files were listed so far is chance, so none of them counts.
            listing.clear();
            return Err(Diagnostic::in_file(
                folder,
                format!("holds more than {} config files", limits::FILES),
                "put several certificates in one file",
            ));
        }
    }
    Ok(())
}

/// `room` is how many bytes the files may have in all.
fn add_files(assembly: &mut Assembly, folder: &Path, listing: Listing, mut room: usize) {
    for (name, content) in listing {
        let path = folder.join(name);
        match content.read(&path) {
            Ok(bytes) if bytes.len() > room => assembly.add_unreadable(exceeds_total(&path)),
            Ok(bytes) => {
                room -= bytes.len();
                assembly.add(&path, &bytes);
            }
            // It was deleted after the listing.
            Err(error) if is_absent(&path, &error) => {}
            Err(error) => assembly.add_unreadable(unreadable(&path, &error)),
        }
    }
}

/// The bytes of a regular file of at most `limits::FILE_BYTES`. `Source::decode` makes text of
/// them, since it can name the line of a bad byte, and save the rest.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    const LIMIT: u64 = limits::FILE_BYTES as u64;
    let too_large = || {
        let reason = format!("it is larger than {} MiB", LIMIT >> 20);
        io::Error::new(ErrorKind::FileTooLarge, reason)
    };

    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is not a regular file",
        ));
    }
    if metadata.len() > LIMIT {
        return Err(too_large());
    }

    // The file may grow while it is read.
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::FILE_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    paths::absolute(path).map_err(|error| unreadable(path, &error))
}

/// A link that leads nowhere is not absent: it stands for something that should be there.
fn is_absent(path: &Path, error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound && !path.is_symlink()
}

fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    let fix = match error.kind() {
        ErrorKind::NotFound if path.is_symlink() => {
            "fix the link, which leads nowhere, or remove it"
        }
        ErrorKind::NotFound => "create it, or check the path",
        ErrorKind::PermissionDenied => {
            "make it readable; a config holds no secrets, only where they lie"
        }
        ErrorKind::FileTooLarge => "split it into several files in conf.d",
        _ => "check what lies at this path, and replace it or move it away",
    };
    Diagnostic::in_file(path, format!("cannot be read: {error}"), fix)
}

fn unreadable_main(path: &Path, error: &io::Error) -> Diagnostic {
    let mut problem = unreadable(path, error);
    if is_absent(path, error) || path.is_dir() {
        problem.fix =
            "create it, or name the main config file with --config or $CERTKEEPER_CONFIG".into();
    }
    problem
}

fn exceeds_total(path: &Path) -> Diagnostic {
    let limit = limits::TOTAL_BYTES >> 20;
    Diagnostic::in_file(
        path,
        format!("with this file, the config is larger than {limit} MiB"),
        "move what is repeated into a template",
    )
}
