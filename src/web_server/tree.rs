//! A server's config as the server reads it: files, and the directives in them, with includes followed.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};

use super::marks;
use super::marks::Region;
use crate::model::{Problem, text};
use crate::os::file;

const FILE_LIMIT: u64 = 32 << 20;
const TOTAL_LIMIT: usize = 256 << 20;
/// Each time that a file is included counts.
const INCLUDE_LIMIT: usize = 500_000;
/// Of blocks and includes together.
pub(super) const DEPTH_LIMIT: usize = 64;

/// Texts that are read in the place of the files at these canonical paths.
pub(super) type Overlay = BTreeMap<PathBuf, String>;

#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    /// In lower case.
    pub name: String,
    pub args: Vec<String>,
    pub file: usize,
    pub span: Range<usize>,
    /// Between a block's opening and its closing.
    pub body: Option<Range<usize>>,
    pub children: Vec<Node>,
    /// An include, or a condition that is decided at the start: its children count as its parent's.
    pub is_transparent: bool,
}

pub(super) struct Source {
    /// Canonical, so that an edit goes to the file and not to a link.
    pub path: PathBuf,
    /// One char for each byte, so that a file in any encoding is written back as it was.
    pub text: String,
    pub regions: Vec<Region>,
    pub times_included: usize,
}

#[derive(Default)]
pub(super) struct Files {
    pub sources: Vec<Source>,
    /// The paths whose change could change what was read.
    pub watched: Vec<PathBuf>,
    /// The first included file that this user may not read.
    pub denied: Option<String>,
}

pub(super) struct Reader<'a> {
    pub files: Files,
    overlay: &'a Overlay,
    known: HashMap<PathBuf, usize>,
    includes: usize,
    bytes: usize,
}

/// A syntax error, at an offset.
pub(super) type Syntax = (usize, &'static str);

impl Node {
    /// Those that apply directly in this block.
    pub fn directives(&self) -> Vec<&Self> {
        self.children
            .iter()
            .flat_map(|it| {
                if it.is_transparent {
                    it.directives()
                } else {
                    vec![it]
                }
            })
            .collect()
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a Self> {
        self.directives()
            .into_iter()
            .filter(move |node| node.name == name)
    }

    pub fn descendants(&self) -> Vec<&Self> {
        self.children
            .iter()
            .flat_map(|child| [child].into_iter().chain(child.descendants()))
            .collect()
    }

    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    pub fn has_arg(&self, wanted: &str) -> bool {
        self.args.iter().any(|arg| arg == wanted)
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.file, &self.span) == (other.file, &other.span)
    }

    pub fn is_include(&self) -> bool {
        self.is_transparent && self.body.is_none()
    }
}

impl Files {
    /// As `path:line`.
    pub fn place(&self, file: usize, offset: usize) -> String {
        let source = &self.sources[file];
        format!(
            "{}:{}",
            text::path(&source.path),
            source.text[..offset].matches('\n').count() + 1
        )
    }

    pub fn place_of(&self, node: &Node) -> String {
        self.place(node.file, node.span.start)
    }

    pub fn text_of(&self, node: &Node) -> &str {
        &self.sources[node.file].text[node.span.clone()]
    }

    pub fn region_at(&self, file: usize, offset: usize) -> Option<&Region> {
        let regions = &self.sources[file].regions;
        regions
            .get(regions.partition_point(|it| it.span.end <= offset))
            .filter(|it| it.span.start < offset)
    }
}

impl<'a> Reader<'a> {
    pub fn new(overlay: &'a Overlay) -> Self {
        Self {
            files: Files::default(),
            overlay,
            known: HashMap::new(),
            includes: 0,
            bytes: 0,
        }
    }

    /// The directives of one file. An included file that is missing gives none: the server's own test reports it.
    pub fn parse(
        &mut self,
        path: &Path,
        depth: usize,
        parse: fn(&str, usize) -> Result<Vec<Node>, Syntax>,
    ) -> Result<Vec<Node>, Problem> {
        self.includes += 1;
        if depth > DEPTH_LIMIT || self.includes > INCLUDE_LIMIT {
            return Err(Problem::from(format!(
                "{} is included too deeply or too often; look for a loop of includes",
                text::path(path)
            )));
        }
        let file = match self.open(path) {
            Ok(file) => file,
            Err(error) if depth == 0 => return Err(Problem::from(error.to_string())),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.files.denied.get_or_insert(error.to_string());
                return Ok(Vec::new());
            }
            Err(error) => return Err(Problem::from(error.to_string())),
        };
        let source = &mut self.files.sources[file];
        source.times_included += 1;
        self.bytes += source.text.len();
        if self.bytes > TOTAL_LIMIT {
            return Err(Problem::from(format!(
                "the server's config is larger than the limit of {} MiB",
                TOTAL_LIMIT >> 20
            )));
        }
        parse(&source.text, file)
            .map_err(|(offset, error)| format!("{}: {error}", self.files.place(file, offset)))
            .map_err(Problem::from)
    }

    /// In the servers' order, which is alphabetical. Neither lets `*` match a leading dot.
    pub fn expand(&mut self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        if !pattern.contains(['*', '?', '[']) {
            return vec![folder.join(pattern)];
        }
        let is_fixed = |path: &&Path| !path.to_string_lossy().contains(['*', '?', '[']);
        self.files.watched.extend(
            Path::new(pattern)
                .ancestors()
                .find(is_fixed)
                .map(|fixed| folder.join(fixed)),
        );
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        glob::glob_with(&pattern.to_string_lossy(), options)
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    fn open(&mut self, path: &Path) -> Result<usize, file::FileError> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(file) = self.known.get(&path) {
            return Ok(*file);
        }
        self.files.watched.push(path.clone());
        let text = self
            .overlay
            .get(&path)
            .cloned()
            .map_or_else(|| read(&path), Ok)?;
        self.known.insert(path.clone(), self.files.sources.len());
        self.files.sources.push(Source {
            path,
            regions: marks::find(&text),
            text,
            times_included: 0,
        });
        Ok(self.files.sources.len() - 1)
    }
}

pub(super) fn read(path: &Path) -> Result<String, file::FileError> {
    Ok(decode_latin1(&file::read(path, FILE_LIMIT)?).into_owned())
}

pub(super) fn to_bytes(stored: &str) -> Vec<u8> {
    encode_latin1_lossy(stored).into_owned()
}

/// A piece of a [`Source`], as ordinary text.
pub(super) fn decoded(stored: &str) -> String {
    String::from_utf8_lossy(&to_bytes(stored)).into_owned()
}

/// Ordinary text, as a piece of a [`Source`].
pub(super) fn stored(text: &str) -> String {
    decode_latin1(text.as_bytes()).into_owned()
}
