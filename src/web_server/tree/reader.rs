//! Opens and parses the files of one config, each of them once, and within limits.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::nodes::{Change, Nodes, Rewrites};
use super::{DEPTH_LIMIT, Files, Node, Overlay, Parse, Source, read};
use crate::model::{Problem, text};
use crate::os::file::FileError;
use crate::web_server::marks;

/// These limits are far above any real config. They bound the time and the memory that a broken
/// one takes.
const TOTAL_LIMIT: usize = 256 << 20;
/// Each time that a file is included, or a macro is used, counts.
const INCLUDE_LIMIT: usize = 500_000;
const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];

pub(in crate::web_server) struct Reader<'a> {
    pub files: Files,
    overlay: &'a Overlay,
    parse: Parse,
    known: HashMap<PathBuf, usize>,
    /// By file.
    parsed: HashMap<usize, Nodes>,
    /// What an include of several files brings in, by those files.
    joined: HashMap<Vec<usize>, Nodes>,
    rewrites: Rewrites,
    includes: usize,
    /// The text that the server reads. A file counts each time that it is included.
    read_bytes: usize,
    /// The memory of what could not be shared.
    copied_bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(overlay: &'a Overlay, parse: Parse) -> Self {
        Self {
            files: Files::default(),
            overlay,
            parse,
            known: HashMap::new(),
            parsed: HashMap::new(),
            joined: HashMap::new(),
            rewrites: Rewrites::default(),
            includes: 0,
            read_bytes: 0,
            copied_bytes: 0,
        }
    }

    /// The directives of the main file, as they are written.
    pub fn main(&mut self, path: &Path) -> Result<Nodes, Problem> {
        let file = self.open(path)?;
        self.nodes_of(file)
    }

    /// The directives of the files that one include names, as they are written. A file that is
    /// missing gives none: the server's own test reports it.
    pub fn include(&mut self, paths: &[PathBuf], depth: usize) -> Result<Nodes, Problem> {
        let mut files = Vec::new();
        let mut lists = Vec::new();
        for path in paths {
            self.count_include(path, depth)?;
            match self.open(path) {
                Ok(file) => {
                    files.push(file);
                    lists.push(self.nodes_of(file)?);
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    let denied = Problem::new(error).with_fix("run this command as root");
                    self.files.denied.get_or_insert(denied);
                }
                Err(error) => return Err(error.into()),
            }
        }

        if let [only] = lists.as_slice() {
            return Ok(only.clone());
        }
        if let Some(joined) = self.joined.get(&files) {
            return Ok(joined.clone());
        }

        let mut nodes = Vec::<Node>::new();
        for list in &lists {
            self.count_copy_of(list)?;
            nodes.extend_from_slice(list);
        }
        let joined = Nodes::from(nodes);
        self.joined.insert(files, joined.clone());
        Ok(joined)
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

    /// Whether a parsed list is known to need no loading, wherever it stands.
    pub fn is_plain(&self, parsed: &Nodes) -> bool {
        parsed.is_empty() || self.rewrites.was_left_unchanged(parsed)
    }

    /// A parsed list with some of its nodes replaced. Equal results share their memory.
    ///
    /// Each node that has an effect on the loading must be among the changes.
    pub fn rewrite(&mut self, parsed: &Nodes, changes: Vec<Change>) -> Result<Nodes, Problem> {
        if let Some(loaded) = self.rewrites.find(parsed, &changes) {
            return Ok(loaded);
        }

        if !changes.is_empty() {
            self.count_copy_of(parsed)?;
        }
        Ok(self.rewrites.apply(parsed, changes))
    }

    /// Counts one use of a macro.
    pub fn count_use(&mut self, definition: &Node, depth: usize) -> Result<(), Problem> {
        self.includes += 1;
        if depth > DEPTH_LIMIT || self.includes > INCLUDE_LIMIT {
            let problem = Problem::new("this macro is used too deeply or too often");
            return Err(problem.context(self.files.place_of(definition)));
        }

        let place = (definition.file, definition.span.clone());
        *self.files.macro_uses.entry(place).or_default() += 1;
        add_within_limit(&mut self.read_bytes, definition.span.len())
    }

    /// Counts text that was made from variables, or from a macro's arguments.
    pub fn count_text(&mut self, text: &str) -> Result<(), Problem> {
        add_within_limit(&mut self.copied_bytes, text.len())
    }

    fn count_copy_of(&mut self, nodes: &[Node]) -> Result<(), Problem> {
        let args = nodes.iter().flat_map(|node| &node.args);
        let arg_bytes: usize = args.map(|arg| size_of::<String>() + arg.len()).sum();
        add_within_limit(&mut self.copied_bytes, size_of_val(nodes) + arg_bytes)
    }

    pub fn count_include(&mut self, path: &Path, depth: usize) -> Result<(), Problem> {
        self.includes += 1;
        if depth > DEPTH_LIMIT || self.includes > INCLUDE_LIMIT {
            let what = format!("{} is included too deeply or too often", text::path(path));
            return Err(Problem::new(what).with_fix("look for a loop of includes"));
        }
        Ok(())
    }

    /// Counts as one more time that the file is included.
    fn nodes_of(&mut self, file: usize) -> Result<Nodes, Problem> {
        let source = &mut self.files.sources[file];
        source.times_included += 1;
        add_within_limit(&mut self.read_bytes, source.text.len())?;
        if let Some(nodes) = self.parsed.get(&file) {
            return Ok(nodes.clone());
        }

        let files = &self.files;
        let nodes = (self.parse)(&files.sources[file].text, file)
            .map_err(|error| Problem::new(error.kind).context(files.place(file, error.offset)))?;
        let nodes = Nodes::from(nodes);
        self.parsed.insert(file, nodes.clone());
        Ok(nodes)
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

fn add_within_limit(total: &mut usize, bytes: usize) -> Result<(), Problem> {
    *total += bytes;
    if *total > TOTAL_LIMIT {
        return Err(Problem::new(format!(
            "the server's config is larger than the limit of {} MiB",
            TOTAL_LIMIT >> 20
        )));
    }
    Ok(())
}
