//! A server's config as the server reads it: its files and their directives, includes followed.

mod nodes;
mod reader;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};

pub(super) use self::nodes::Nodes;
pub(super) use self::reader::Reader;
use super::marks;
use super::marks::Region;
use crate::model::{Problem, text};
use crate::os::file::{self, FileError};

/// Far above any real config.
const FILE_LIMIT: u64 = 32 << 20;
/// Of blocks and includes together.
pub(super) const DEPTH_LIMIT: usize = 64;

/// The index in [`Files::sources`] of the file that the server reads first.
pub(super) const MAIN_FILE: usize = 0;

/// Texts that are read in the place of the files at these canonical paths.
pub(super) type Overlay = BTreeMap<PathBuf, String>;

/// A directive, or a block with the directives in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Node {
    /// In lower case.
    pub name: String,
    pub args: Vec<String>,
    pub file: usize,
    pub span: Range<usize>,
    /// Between a block's opening and its closing.
    pub body: Option<Range<usize>>,
    pub children: Nodes,
    /// An include, the use of a macro, or a condition that is decided at startup. Its children
    /// count as its parent's.
    pub is_transparent: bool,
    /// From the body of a macro with parameters, so that its text is only a template.
    pub is_expanded: bool,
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
    /// How often each macro is used, by the file and the span of its definition.
    pub macro_uses: HashMap<(usize, Range<usize>), usize>,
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
            children: children.into(),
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
        let mut found = Vec::new();
        self.find_all(name, &mut found);
        found.into_iter()
    }

    fn find_all<'a>(&'a self, name: &str, found: &mut Vec<&'a Self>) {
        if !self.children.may_have(name) {
            return;
        }

        for child in &self.children {
            if child.is_transparent {
                child.find_all(name, found);
            } else if child.name == name {
                found.push(child);
            }
        }
    }

    pub fn descendants(&self) -> Vec<&Self> {
        let mut found = Vec::new();
        self.descend(&mut |_| true, &mut found);
        found
    }

    /// As [`Self::descendants`], but nodes that several includes share are listed only once.
    pub fn distinct_descendants(&self) -> Vec<&Self> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        self.descend(&mut |nodes| seen.insert(nodes.address()), &mut found);
        found
    }

    fn descend<'a>(&'a self, enters: &mut dyn FnMut(&Nodes) -> bool, found: &mut Vec<&'a Self>) {
        if self.children.is_empty() || !enters(&self.children) {
            return;
        }

        for child in &self.children {
            found.push(child);
            child.descend(enters, found);
        }
    }

    /// The files that its includes bring in.
    pub fn included_files(&self) -> BTreeSet<usize> {
        let nodes = self.distinct_descendants().into_iter();
        nodes
            .map(|node| node.file)
            .filter(|file| *file != self.file)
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

    /// The name of the macro whose body has the node.
    pub fn macro_around(&self, node: &Node) -> Option<String> {
        let mut definitions = self.macro_uses.keys();
        let (file, span) = definitions
            .find(|(file, span)| *file == node.file && span.contains(&node.span.start))?;
        let mut words = self.sources[*file].text[span.clone()].split_ascii_whitespace();
        Some(decoded(words.nth(1)?))
    }

    /// Whether the server reads the node's text more than once, so that an edit of it would show
    /// in other places too.
    pub fn is_shared(&self, node: &Node) -> bool {
        let is_in_reused_macro = self.macro_uses.iter().any(|((file, span), uses)| {
            *uses > 1 && *file == node.file && span.contains(&node.span.start)
        });
        is_in_reused_macro || self.sources[node.file].times_included > 1
    }

    /// The edit of ours that the offset lies in.
    pub fn region_at(&self, file: usize, offset: usize) -> Option<&Region> {
        marks::region_at(&self.sources[file].regions, offset)
    }

    pub fn region_of(&self, node: &Node) -> Option<&Region> {
        self.region_at(node.file, node.span.start)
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
