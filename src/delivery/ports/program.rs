//! The process that holds a listening socket, and its view of the files.

use std::path::{Path, PathBuf};

use crate::os::{file, procfs};

/// Far above the size of any real config.
const CONFIG_LIMIT: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct Program {
    /// Of the master, if it has workers.
    pub pid: u32,
    pub name: String,
    pub command_line: Vec<String>,
}

impl Program {
    /// It blocks, as do the other methods.
    pub fn of(pid: u32) -> Option<Self> {
        let command_line = procfs::command_line(pid);
        let mut name = procfs::program_name(pid)?;

        // Postfix's main process has a name that says nothing.
        let path = command_line.first();
        if name == "master" && path.is_some_and(|path| path.contains("postfix")) {
            name = "postfix".into();
        }
        Some(Self {
            pid,
            name,
            command_line,
        })
    }

    /// What follows each use of an option.
    pub fn values_of<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.command_line.windows(2);
        pairs.filter_map(move |pair| (pair[0] == option).then_some(pair[1].as_str()))
    }

    /// Where we find the file that the process knows by this path.
    pub fn path(&self, path: &Path) -> PathBuf {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        match path.strip_prefix("/") {
            Ok(below_root) if procfs::is_in_container(self.pid) => {
                process.join("root").join(below_root)
            }
            Ok(_) => path.to_owned(),
            Err(_) => process.join("cwd").join(path),
        }
    }
}

/// The text of a config, which may be in any encoding.
pub fn read_config(path: &Path) -> Option<String> {
    let bytes = file::read(path, CONFIG_LIMIT).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
