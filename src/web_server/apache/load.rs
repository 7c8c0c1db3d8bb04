//! What Apache does while it reads its config: includes, macros, variables and conditions.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::envvars::Envvars;
use super::macros::{Arguments, Macro};
use super::parse::{directive, head, parse};
use super::variables::Variables;
use crate::model::Problem;
use crate::web_server::tree::{Files, Node, Nodes, Overlay, Reader};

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

/// What Apache was told when it was started.
#[derive(Clone, Default, PartialEq, Eq)]
pub(in crate::web_server) struct Startup {
    /// Whether this was seen in a process. Otherwise the package's files give the defines.
    pub is_observed: bool,
    pub server_root: Option<PathBuf>,
    pub defines: Vec<String>,
    /// The values may be passwords.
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
    variables: Variables,
    /// By the name in lower case.
    macros: HashMap<String, Rc<Macro>>,
}

/// Reads the main file, and all that it includes.
pub(super) fn load(
    main: &Path,
    overlay: &Overlay,
    startup: &Startup,
) -> Result<LoadedConfig, Problem> {
    let envvars = Envvars::of(main);
    let mut defines = startup.defines.clone();
    if !startup.is_observed {
        defines.extend(envvars.defines);
    }
    let mut environment = envvars.environment;
    environment.extend(startup.environment.iter().cloned());

    let server_root = startup.server_root.as_deref();
    let mut loader = Loader {
        reader: Reader::new(overlay, parse),
        server_root: server_root.unwrap_or(default_server_root(main)).to_owned(),
        modules: BUILT_IN.into_iter().map(String::from).collect(),
        variables: Variables::new(&defines, environment),
        macros: HashMap::new(),
    };
    let parsed = loader.reader.main(main)?;
    let root = Node {
        children: loader.run(&parsed, &Arguments::default(), 1)?,
        ..Node::default()
    };
    loader.reader.files.watched.push(envvars.path);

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

fn has_variable(node: &Node) -> bool {
    node.name.contains("${") || node.args.iter().any(|arg| arg.contains("${"))
}

impl Loader<'_> {
    /// `arguments` are those of the macro whose body this is.
    fn run(
        &mut self,
        parsed: &Nodes,
        arguments: &Arguments,
        depth: usize,
    ) -> Result<Nodes, Problem> {
        if arguments.is_empty() && self.reader.is_plain(parsed) {
            return Ok(parsed.clone());
        }

        let mut changes = Vec::new();
        for (index, written) in parsed.iter().enumerate() {
            let is_template = !arguments.is_empty() || has_variable(written);
            let mut node = if is_template {
                self.fill_in(written, arguments)?
            } else {
                written.clone()
            };

            let has_effect = self.execute(&node);
            self.load_children(&mut node, arguments, depth)?;

            // A block is plain only if all in it is, even where loading has changed no byte.
            let is_plain = !is_template && !has_effect && !node.is_transparent;
            if !is_plain || !self.reader.is_plain(&written.children) {
                changes.push((index, node));
            }
        }
        self.reader.rewrite(parsed, changes)
    }

    /// Apache puts values into the line before it splits that into words.
    fn fill_in(&mut self, written: &Node, arguments: &Arguments) -> Result<Node, Problem> {
        let line = head(&self.reader.files.sources[written.file].text, written);
        let line = self.variables.put_into(&arguments.put_into(&line));
        self.reader.count_text(&line)?;

        Ok(Node {
            body: written.body.clone(),
            children: written.children.clone(),
            is_expanded: !arguments.is_empty(),
            ..directive(&line, written.file, written.span.clone())
        })
    }

    /// Returns whether it is a directive that changes how the rest of the config is read.
    fn execute(&mut self, node: &Node) -> bool {
        match node.name.as_str() {
            "serverroot" => self.server_root = node.arg(0).into(),
            "loadmodule" => {
                self.modules.insert(module_name(node.arg(0)).into());
            }
            "define" => self.variables.define(node.arg(0), node.args.get(1)),
            "undefine" => self.variables.undefine(node.arg(0)),
            "undefmacro" => {
                self.macros.remove(&node.arg(0).to_ascii_lowercase());
            }
            // `load_children` keeps its body.
            "macro" => {}
            _ => return false,
        }
        true
    }

    fn load_children(
        &mut self,
        node: &mut Node,
        arguments: &Arguments,
        depth: usize,
    ) -> Result<(), Problem> {
        node.children = match node.name.as_str() {
            "include" | "includeoptional" => {
                node.is_transparent = true;
                self.include(node.arg(0), depth)?
            }
            "use" if node.body.is_none() => {
                node.is_transparent = true;
                self.use_macro(node, depth)?
            }
            "macro" => {
                let defined = Macro {
                    definition: node.clone(),
                    outer: arguments.clone(),
                };
                let name = node.arg(0).to_ascii_lowercase();
                self.macros.insert(name, Rc::new(defined));
                Nodes::default()
            }
            _ => {
                let condition = self.condition(node);
                node.is_transparent = condition.is_some();
                if condition == Some(false) || node.children.is_empty() {
                    Nodes::default()
                } else {
                    self.run(&node.children, arguments, depth + 1)?
                }
            }
        };
        Ok(())
    }

    /// A macro's arguments do not reach into a file that its body includes.
    fn include(&mut self, pattern: &str, depth: usize) -> Result<Nodes, Problem> {
        let mut files = Vec::new();
        for path in self.reader.expand(&self.server_root, pattern) {
            self.list_files(path, depth, &mut files)?;
        }

        let parsed = self.reader.include(&files, depth)?;
        self.run(&parsed, &Arguments::default(), depth + 1)
    }

    /// A folder stands for all that is in it.
    fn list_files(
        &mut self,
        path: PathBuf,
        depth: usize,
        files: &mut Vec<PathBuf>,
    ) -> Result<(), Problem> {
        if !path.is_dir() {
            files.push(path);
            return Ok(());
        }

        self.reader.count_include(&path, depth)?;
        for entry in self.reader.expand(&path, "*") {
            self.list_files(entry, depth + 1, files)?;
        }
        Ok(())
    }

    /// An unknown macro, or wrong arguments, give no nodes: the server's own test reports that.
    fn use_macro(&mut self, node: &Node, depth: usize) -> Result<Nodes, Problem> {
        let Some(used) = self.macros.get(&node.arg(0).to_ascii_lowercase()).cloned() else {
            return Ok(Nodes::default());
        };
        let Some(arguments) = used.bind(node.args.get(1..).unwrap_or_default()) else {
            return Ok(Nodes::default());
        };

        self.reader.count_use(&used.definition, depth)?;
        self.run(&used.definition.children, &arguments, depth + 1)
    }

    /// Whether the condition holds, if the node is one that Apache decides at startup.
    fn condition(&self, node: &Node) -> Option<bool> {
        let written = node.arg(0);
        let is_negated = written.starts_with('!');
        let subject = written.strip_prefix('!').unwrap_or(written);

        let holds = match node.name.as_str() {
            "ifmodule" => self.modules.contains(module_name(subject)),
            "ifdefine" => self.variables.is_defined(subject),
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
}
