//! What Apache does while it reads its config: includes, variables, and startup conditions.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::parse::parse;
use crate::model::Problem;
use crate::web_server::tree::{DEPTH_LIMIT, Files, Node, Overlay, Reader};

/// Debian and RHEL build these in.
const BUILT_IN: [&str; 7] = [
    "core",
    "so",
    "http",
    "watchdog",
    "log_config",
    "logio",
    "version",
];

/// Apache's own limit for a line. Definitions that double each other would fill the memory.
const LINE_LIMIT: usize = 8192;

/// What Apache was told when it was started.
#[derive(Clone, Default, PartialEq, Eq)]
pub(in crate::web_server) struct Startup {
    pub server_root: Option<PathBuf>,
    pub defines: Vec<String>,
    pub environment: Vec<(String, String)>,
}

pub(super) struct LoadedConfig {
    pub files: Files,
    pub root: Node,
    pub server_root: PathBuf,
}

struct Loader<'a> {
    reader: Reader<'a>,
    server_root: PathBuf,
    modules: HashSet<String>,
    variables: HashMap<String, String>,
}

/// Reads the main file, and all that it includes.
pub(super) fn load(
    main: &Path,
    overlay: &Overlay,
    startup: &Startup,
) -> Result<LoadedConfig, Problem> {
    let server_root = startup.server_root.as_deref();
    let defines = startup
        .defines
        .iter()
        .map(|name| (name.clone(), String::new()));
    let mut loader = Loader {
        reader: Reader::new(overlay),
        server_root: server_root.unwrap_or(default_server_root(main)).to_owned(),
        modules: BUILT_IN.into_iter().map(String::from).collect(),
        variables: startup.environment.iter().cloned().chain(defines).collect(),
    };
    let mut root = Node::root(loader.reader.parse(main, 0, parse)?);
    loader.run(&mut root.children, 1)?;

    Ok(LoadedConfig {
        files: loader.reader.files,
        root,
        server_root: loader.server_root,
    })
}

/// `/etc/apache2` for `/etc/apache2/apache2.conf`, and `/etc/httpd` for `/etc/httpd/conf/*`.
fn default_server_root(main: &Path) -> &Path {
    let folder = main.parent().unwrap_or(main);
    match folder.parent() {
        Some(parent) if folder.ends_with("conf") => parent,
        _ => folder,
    }
}

/// `ssl` for both `ssl_module` and `mod_ssl.c`.
pub(super) fn module_name(written: &str) -> &str {
    written
        .trim_start_matches("mod_")
        .trim_end_matches(".c")
        .trim_end_matches("_module")
}

impl Loader<'_> {
    fn run(&mut self, nodes: &mut [Node], depth: usize) -> Result<(), Problem> {
        for node in nodes {
            for arg in node.args.iter_mut().filter(|arg| arg.contains("${")) {
                *arg = self.expand_variables(arg);
            }
            self.execute(node, depth)?;

            if let Some(holds) = self.condition(node) {
                node.is_transparent = true;
                if !holds {
                    node.children.clear();
                }
            }
            self.run(&mut node.children, depth + 1)?;
        }
        Ok(())
    }

    /// Carries out a directive that changes how the rest of the config is read.
    fn execute(&mut self, node: &mut Node, depth: usize) -> Result<(), Problem> {
        match node.name.as_str() {
            "serverroot" => self.server_root = node.arg(0).into(),
            "loadmodule" => {
                self.modules.insert(module_name(node.arg(0)).into());
            }
            "define" => {
                self.variables
                    .insert(node.arg(0).into(), node.arg(1).into());
            }
            "undefine" => {
                self.variables.remove(node.arg(0));
            }
            "include" | "includeoptional" => {
                node.is_transparent = true;
                for path in self.reader.expand(&self.server_root, node.arg(0)) {
                    node.children.extend(self.include(&path, depth)?);
                }
            }
            "macro" => node.children.clear(),
            _ => {}
        }
        Ok(())
    }

    /// A folder stands for all that is in it.
    fn include(&mut self, path: &Path, depth: usize) -> Result<Vec<Node>, Problem> {
        if !path.is_dir() || depth > DEPTH_LIMIT {
            return self.reader.parse(path, depth, parse);
        }

        let mut nodes = Vec::new();
        for entry in self.reader.expand(path, "*") {
            nodes.extend(self.include(&entry, depth + 1)?);
        }
        Ok(nodes)
    }

    /// Whether the condition holds, if the node is one that Apache decides at startup.
    fn condition(&self, node: &Node) -> Option<bool> {
        let written = node.arg(0);
        let is_negated = written.starts_with('!');
        let subject = written.strip_prefix('!').unwrap_or(written);

        let holds = match node.name.as_str() {
            "ifmodule" => self.modules.contains(module_name(subject)),
            "ifdefine" => self.variables.contains_key(subject),
            "iffile" => self.server_root.join(subject).exists(),
            // Such tests tell 2.2 from 2.4, and only 2.4 is supported.
            "ifversion" => {
                let names_2_4 = node
                    .args
                    .last()
                    .is_some_and(|version| version.starts_with("2.4"));
                subject.starts_with('>') || (names_2_4 && subject != "<")
            }
            "ifdirective" | "ifsection" => true,
            _ => return None,
        };
        Some(holds != is_negated)
    }

    /// An unknown variable stays as it is written.
    fn expand_variables(&self, arg: &str) -> String {
        let mut pieces = arg.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            if let Some((name, rest)) = piece.split_once('}')
                && let Some(value) = self.variables.get(name)
                && expanded.len() + value.len() <= LINE_LIMIT
            {
                expanded.extend([value.as_str(), rest]);
            } else {
                expanded.extend(["${", piece]);
            }
        }
        expanded
    }
}
