//! A server's config as the server reads it: its files and their directives, includes followed.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};

use super::marks;
use super::marks::Region;
use crate::model::{Problem, text};
use crate::os::file::{self, FileError};

/// These limits are far above any real config. They bound the memory that a broken one takes.
const FILE_LIMIT: u64 = 32 << 20;
const TOTAL_LIMIT: usize = 256 << 20;
/// Each time that a file is included counts.
const INCLUDE_LIMIT: usize = 500_000;
/// Of blocks and includes together.
pub(super) const DEPTH_LIMIT: usize = 64;
const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];

/// The index in [`Files::sources`] of the file that the server reads first.
pub(super) const MAIN_FILE: usize = 0;

/// Texts that are read in the place of the files at these canonical paths.
pub(super) type Overlay = BTreeMap<PathBuf, String>;

/// A directive, or a block with the directives in it.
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
    /// An include, or a condition that is decided at startup. Its children count as its parent's.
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
    /// About the first included file that this user may not read.
    pub denied: Option<Problem>,
}

/// Opens and parses the files of one config, within the limits.
pub(super) struct Reader<'a> {
    pub files: Files,
    overlay: &'a Overlay,
    known: HashMap<PathBuf, usize>,
    includes: usize,
    bytes: usize,
}

/// Parses the text of the file that has this index.
pub(super) type Parse = fn(&str, usize) -> Result<Vec<Node>, SyntaxError>;

#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub(super) struct SyntaxError {
    pub offset: usize,
    pub kind: SyntaxErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SyntaxErrorKind {
    #[error("unexpected \"}}\"")]
    UnexpectedBrace,
    #[error("the blocks are nested too deeply")]
    BlocksTooDeep,
    #[error("this block has no \"}}\"")]
    UnclosedBlock,
    #[error("this directive has no \";\"")]
    MissingSemicolon,
    #[error("this quote is not closed")]
    UnclosedQuote,
    #[error("a directive's name is missing")]
    MissingName,
    #[error("this closes a section that is not open")]
    UnopenedSection,
    #[error("this section has no \">\"")]
    MissingAngleBracket,
    #[error("the sections are nested too deeply")]
    SectionsTooDeep,
    #[error("this section is not closed")]
    UnclosedSection,
}

impl SyntaxErrorKind {
    pub fn at(self, offset: usize) -> SyntaxError {
        SyntaxError { offset, kind: self }
    }
}

impl Node {
    /// A node that is in no file, and only holds others.
    pub fn root(children: Vec<Self>) -> Self {
        Self {
            children,
            ..Self::default()
        }
    }

    /// The directives that apply directly in this block.
    pub fn directives(&self) -> Vec<&Self> {
        let mut directives = Vec::new();
        for child in &self.children {
            if child.is_transparent {
                directives.extend(child.directives());
            } else {
                directives.push(child);
            }
        }
        directives
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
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

impl Source {
    pub fn line_number(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }
}

impl Files {
    /// As `path:line`.
    pub fn place(&self, file: usize, offset: usize) -> String {
        let source = &self.sources[file];
        format!(
            "{}:{}",
            text::path(&source.path),
            source.line_number(offset)
        )
    }

    pub fn place_of(&self, node: &Node) -> String {
        self.place(node.file, node.span.start)
    }

    pub fn text_of(&self, node: &Node) -> &str {
        &self.sources[node.file].text[node.span.clone()]
    }

    /// The edit of ours that the offset lies in.
    pub fn region_at(&self, file: usize, offset: usize) -> Option<&Region> {
        marks::region_at(&self.sources[file].regions, offset)
    }

    pub fn region_of(&self, node: &Node) -> Option<&Region> {
        self.region_at(node.file, node.span.start)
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

    /// The directives of one file, which is the main file at depth 0. An included file that is
    /// missing gives none: the server's own test reports it.
    pub fn parse(&mut self, path: &Path, depth: usize, parse: Parse) -> Result<Vec<Node>, Problem> {
        self.includes += 1;
        if depth > DEPTH_LIMIT || self.includes > INCLUDE_LIMIT {
            let what = format!("{} is included too deeply or too often", text::path(path));
            return Err(Problem::new(what).with_fix("look for a loop of includes"));
        }

        let is_included = depth > 0;
        let file = match self.open(path) {
            Ok(file) => file,
            Err(error) if is_included && error.kind() == ErrorKind::NotFound => {
                return Ok(Vec::new());
            }
            Err(error) if is_included && error.kind() == ErrorKind::PermissionDenied => {
                let denied = Problem::new(error).with_fix("run this command as root");
                self.files.denied.get_or_insert(denied);
                return Ok(Vec::new());
            }
            Err(error) => return Err(error.into()),
        };

        let source = &mut self.files.sources[file];
        source.times_included += 1;
        self.bytes += source.text.len();
        if self.bytes > TOTAL_LIMIT {
            return Err(Problem::new(format!(
                "the server's config is larger than the limit of {} MiB",
                TOTAL_LIMIT >> 20
            )));
        }

        parse(&source.text, file)
            .map_err(|error| Problem::new(error.kind).context(self.files.place(file, error.offset)))
    }

    /// The paths that an include names, in the servers' order, which is alphabetical.
    pub fn expand(&mut self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        if !pattern.contains(GLOB_CHARACTERS) {
            return vec![folder.join(pattern)];
        }

        // A new file that matches changes the folder that holds it.
        let is_literal = |path: &&Path| !path.to_string_lossy().contains(GLOB_CHARACTERS);
        if let Some(literal) = Path::new(pattern).ancestors().find(is_literal) {
            self.files.watched.push(folder.join(literal));
        }

        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions {
            // Neither server lets `*` match a leading dot.
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        match glob::glob_with(&pattern.to_string_lossy(), options) {
            Ok(paths) => paths.flatten().collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Returns the file's index. Each file is read once.
    fn open(&mut self, path: &Path) -> Result<usize, FileError> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(file) = self.known.get(&path) {
            return Ok(*file);
        }

        self.files.watched.push(path.clone());
        let text = match self.overlay.get(&path) {
            Some(text) => text.clone(),
            None => read(&path)?,
        };

        let file = self.files.sources.len();
        self.known.insert(path.clone(), file);
        self.files.sources.push(Source {
            path,
            regions: marks::find(&text),
            text,
            times_included: 0,
        });
        Ok(file)
    }
}

/// Reads a file as Latin-1, which gives one char for each byte. [`to_bytes`] is the reverse.
pub(super) fn read(path: &Path) -> Result<String, FileError> {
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
