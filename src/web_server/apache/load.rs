//! What Apache does while it reads its config: includes, variables, and the conditions that are decided then.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::parse::parse;
use crate::model::Problem;
use crate::web_server::tree::{Files, Node, Overlay, Reader};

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

struct Loader<'a> {
    reader: Reader<'a>,
    server_root: PathBuf,
    modules: HashSet<String>,
    variables: HashMap<String, String>,
}

/// With the server's root folder.
pub(super) fn load(main: &Path, overlay: &Overlay) -> Result<(Files, Node, PathBuf), Problem> {
    let folder = main.parent().unwrap_or(main);
    let mut loader = Loader {
        reader: Reader::new(overlay),
        server_root: folder
            .parent()
            .filter(|_| folder.ends_with("conf"))
            .unwrap_or(folder)
            .to_owned(),
        modules: BUILT_IN.into_iter().map(String::from).collect(),
        variables: HashMap::new(),
    };
    let mut root = Node {
        children: loader.reader.parse(main, 0, parse)?,
        ..Node::default()
    };
    loader.run(&mut root.children, 1)?;
    Ok((loader.reader.files, root, loader.server_root))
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
            node.args
                .iter_mut()
                .filter(|arg| arg.contains("${"))
                .for_each(|arg| *arg = self.substitute(arg));
            match node.name.as_str() {
                "serverroot" => self.server_root = node.arg(0).into(),
                "loadmodule" => drop(self.modules.insert(module_name(node.arg(0)).into())),
                "define" => drop(
                    self.variables
                        .insert(node.arg(0).into(), node.arg(1).into()),
                ),
                "undefine" => drop(self.variables.remove(node.arg(0))),
                "include" | "includeoptional" => {
                    node.is_transparent = true;
                    for path in self.reader.expand(&self.server_root, node.arg(0)) {
                        node.children.extend(self.include(&path, depth)?);
                    }
                }
                "macro" => node.children.clear(),
                _ => {}
            }
            if let Some(holds) = self.condition(node) {
                node.is_transparent = true;
                node.children.retain(|_| holds);
            }
            self.run(&mut node.children, depth + 1)?;
        }
        Ok(())
    }

    /// A folder stands for all that is in it.
    fn include(&mut self, path: &Path, depth: usize) -> Result<Vec<Node>, Problem> {
        if !path.is_dir() || depth > crate::web_server::tree::DEPTH_LIMIT {
            return self.reader.parse(path, depth, parse);
        }
        let inside = self
            .reader
            .expand(path, "*")
            .into_iter()
            .map(|path| self.include(&path, depth + 1));
        Ok(inside.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn condition(&self, node: &Node) -> Option<bool> {
        let (is_negated, subject) = node
            .arg(0)
            .strip_prefix('!')
            .map_or((false, node.arg(0)), |rest| (true, rest));
        let holds = match node.name.as_str() {
            "ifmodule" => self.modules.contains(module_name(subject)),
            "ifdefine" => self.variables.contains_key(subject),
            "iffile" => self.server_root.join(subject).exists(),
            // Such tests tell 2.2 from 2.4, and only 2.4 is supported.
            "ifversion" => {
                subject.starts_with('>')
                    || node.args.last().is_some_and(|it| it.starts_with("2.4")) && subject != "<"
            }
            "ifdirective" | "ifsection" => true,
            _ => return None,
        };
        Some(holds != is_negated)
    }

    fn substitute(&self, arg: &str) -> String {
        let mut pieces = arg.split("${");
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |done, piece| {
            let known = piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.variables.get(name)?, rest)));
            // Apache's own limit for a line; definitions that double each other would otherwise fill the memory.
            match known.filter(|(value, _)| done.len() + value.len() <= 8192) {
                Some((value, rest)) => done + value + rest,
                None => done + "${" + piece,
            }
        })
    }
}
