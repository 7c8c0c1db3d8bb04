//! What a survey needs of one server's config. It is made once each time that the config changes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::addresses::{self, TlsSite};
use crate::delivery::ports::Bind;
use crate::model::{Problem, ServerInstance, WebServer, text};
use crate::os::sync::locked;
use crate::web_server::apache::{self, Startup};
use crate::web_server::locate::Stamps;
use crate::web_server::nginx;
use crate::web_server::sites::Layout;
use crate::web_server::tree::Overlay;

/// By main file.
static CACHE: Mutex<BTreeMap<PathBuf, Arc<CachedIndex>>> = Mutex::new(BTreeMap::new());

/// All that decides how a server reads its config.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Source {
    pub server: WebServer,
    pub main: PathBuf,
    pub startup: Startup,
}

pub(super) struct Index {
    /// Whether this user may read every file of the config.
    pub is_complete: bool,
    /// What relative paths start from.
    pub folder: PathBuf,
    /// As written.
    pub pid_file: Option<String>,
    pub files: BTreeMap<PathBuf, NamedFile>,
    pub sites: Vec<TlsSite>,
    pub binds: Vec<Bind>,
    /// The files that the config consists of.
    sources: Vec<PathBuf>,
}

/// A certificate or a key that the config names.
#[derive(Default)]
pub(super) struct NamedFile {
    pub lines: Vec<Line>,
    /// The sites that present it, by their index.
    pub sites: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    source: usize,
    number: usize,
}

struct CachedIndex {
    source: Source,
    stamps: Stamps,
    index: Arc<Index>,
}

impl Source {
    pub fn of(instance: &ServerInstance) -> Self {
        Self {
            server: instance.server,
            main: instance.config.clone(),
            startup: Startup {
                is_observed: true,
                server_root: instance.server_root.clone(),
                defines: instance.defines.clone(),
                environment: Vec::new(),
            },
        }
    }

    fn read(&self) -> Result<Layout, Problem> {
        match self.server {
            WebServer::Nginx => nginx::read(&self.main, &Overlay::new()),
            WebServer::Apache => apache::read(&self.main, &Overlay::new(), &self.startup),
        }
    }
}

/// `None` if the config cannot be read. It blocks.
pub(super) fn of(source: &Source) -> Option<Arc<Index>> {
    // The lock is not held while files are read, which may hang.
    let cached = locked(&CACHE).get(&source.main).cloned();
    if let Some(cached) = cached
        && cached.source == *source
        && cached.stamps.are_unchanged()
    {
        return Some(cached.index.clone());
    }

    let (layout, stamps) = Stamps::around(|| source.read())
        .inspect_err(|problem| tracing::debug!("{}: {problem}", source.server))
        .ok()?;
    let index = Arc::new(Index::new(&layout));
    let cached = CachedIndex {
        source: source.clone(),
        stamps,
        index: index.clone(),
    };
    locked(&CACHE).insert(source.main.clone(), Arc::new(cached));
    Some(index)
}

pub(super) fn forget_all_but(is_kept: impl Fn(&Path) -> bool) {
    locked(&CACHE).retain(|main, _| is_kept(main));
}

impl Index {
    pub fn new(layout: &Layout) -> Self {
        let mut files = named_files(layout);
        let mut sites = Vec::new();
        for (certificates, site) in addresses::tls_sites(layout) {
            for path in certificates {
                files.entry(path).or_default().sites.push(sites.len());
            }
            sites.push(site);
        }

        let directive = match layout.server {
            WebServer::Nginx => "pid",
            WebServer::Apache => "pidfile",
        };
        let pid_file = layout.root.all(directive).next_back();
        let sources = layout.files.sources.iter();
        Self {
            is_complete: layout.files.denied.is_none(),
            folder: layout.folder.clone(),
            pid_file: pid_file.map(|node| node.arg(0).to_owned()),
            files,
            sites,
            binds: addresses::binds(layout),
            sources: sources.map(|source| source.path.clone()).collect(),
        }
    }

    /// As `path:line`.
    pub fn place(&self, line: Line) -> String {
        format!("{}:{}", text::path(&self.sources[line.source]), line.number)
    }
}

/// Also those that the server shows to its backends, or trusts: it reads them at a reload too.
fn named_files(layout: &Layout) -> BTreeMap<PathBuf, NamedFile> {
    let mut line_ends = HashMap::<usize, Vec<usize>>::new();
    let mut files = BTreeMap::<PathBuf, NamedFile>::new();

    for node in layout.root.distinct_descendants() {
        if !node.name.contains("ssl") || !node.name.contains("certificate") || node.args.is_empty()
        {
            continue;
        }

        let ends = line_ends.entry(node.file).or_insert_with(|| {
            let text = &layout.files.sources[node.file].text;
            text.match_indices('\n').map(|(end, _)| end).collect()
        });
        let line = Line {
            source: node.file,
            number: ends.partition_point(|end| *end < node.span.start) + 1,
        };
        let file = files.entry(layout.folder.join(node.arg(0))).or_default();
        file.lines.push(line);
    }
    files
}
