//! The shell code that a hook runs, as far as it can be read.

use std::path::Path;

use super::SCRIPT_SIZE_LIMIT;
use crate::os::file;

/// How many of the files that a line names are searched.
const SCRIPTS: usize = 8;

/// The absolute paths in a line, any of which may be a script.
pub(super) fn paths_in(line: &str) -> impl Iterator<Item = &Path> {
    let words = line.split(|c: char| c.is_whitespace() || "'\";&|()".contains(c));
    let paths = words.map(Path::new).filter(|path| path.is_absolute());
    paths.take(SCRIPTS)
}

/// `None` for a program that is no text, and for a server's config or any other file.
pub(super) fn read(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let text = file::read_text(path, SCRIPT_SIZE_LIMIT).ok()?;
    let is_script = text.starts_with("#!") || path.extension().is_some_and(|end| end == "sh");
    is_script.then_some(text)
}

pub(super) fn without_comments(script: &str) -> String {
    let lines = script.lines().map(str::trim_start);
    let code: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
    code.join("\n")
}
