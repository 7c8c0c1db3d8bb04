//! What nginx does while it reads its config: it follows includes.

use std::path::Path;

use super::parse::parse;
use crate::model::Problem;
use crate::web_server::tree::{Files, Node, Nodes, Overlay, Reader};

/// Reads the main file, and all that it includes. Relative paths start from `folder`.
pub(super) fn load(
    main: &Path,
    folder: &Path,
    overlay: &Overlay,
) -> Result<(Files, Node), Problem> {
    let mut reader = Reader::new(overlay, parse);
    let parsed = reader.main(main)?;
    let root = Node {
        children: follow_includes(&parsed, &mut reader, folder, 1)?,
        ..Node::default()
    };
    Ok((reader.files, root))
}

fn follow_includes(
    parsed: &Nodes,
    reader: &mut Reader<'_>,
    folder: &Path,
    depth: usize,
) -> Result<Nodes, Problem> {
    if reader.is_plain(parsed) {
        return Ok(parsed.clone());
    }

    let mut changes = Vec::new();
    for (index, node) in parsed.iter().enumerate() {
        let is_include = node.name == "include" && node.body.is_none();
        let inside = if is_include {
            let paths = reader.expand(folder, node.arg(0));
            reader.include(&paths, depth)?
        } else {
            node.children.clone()
        };

        let children = follow_includes(&inside, reader, folder, depth + 1)?;
        if is_include || children != node.children {
            let loaded = Node {
                children,
                is_transparent: is_include,
                ..node.clone()
            };
            changes.push((index, loaded));
        }
    }
    reader.rewrite(parsed, changes)
}

#[cfg(test)]
mod tests {
    use std::{fs, ptr};

    use super::*;

    fn load_files(files: &[(&str, &str)]) -> Result<(Files, Node), Problem> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        load(&folder.path().join("main"), folder.path(), &Overlay::new())
    }

    #[test]
    fn sites_share_what_they_include() {
        for pattern in ["a.list", "*.list"] {
            let main = format!("server {{ include {pattern}; }}").repeat(3);
            let (files, root) = load_files(&[
                ("main", main.as_str()),
                ("a.list", "deny 192.0.2.1; include inner;"),
                ("b.list", "deny 192.0.2.2;"),
                ("inner", "allow all;"),
            ])
            .unwrap();

            for name in ["deny", "allow"] {
                let first = root.children[0].all(name).next().unwrap();
                let last = root.children[2].all(name).next().unwrap();
                assert!(ptr::eq(first, last), "{pattern}: {name}");
                assert_eq!(files.sources[first.file].times_included, 3);
            }
            assert!(root.distinct_descendants().len() < root.descendants().len());
        }
    }

    #[test]
    fn a_loop_of_includes_is_refused() {
        let problem = load_files(&[("main", "include main;")]).err().unwrap();
        assert!(problem.what.contains("too deeply"), "{problem}");
    }
}
