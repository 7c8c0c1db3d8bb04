//! What a command of the config comes down to: a program, its arguments and its environment.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::io::Errno;
use tokio::process::Command as Process;

use super::ProcessError;
use crate::model::{Command, Program};

/// With these, a child could speak to systemd in our name, or a nested certkeeper would crash on
/// our cue, or hand on another batch's names.
const PRIVATE_VARIABLES: &[&str] = &[
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    #[cfg(debug_assertions)]
    "CERTKEEPER_CRASH_AT",
    "CERTKEEPER_CERTIFICATES",
];

/// cron's `PATH` lacks the `sbin` folders, where servers live.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];

/// Checks that a command's program exists and is executable. Of a shell string, only the shell is
/// known. It blocks.
pub fn find(command: &Command) -> Result<PathBuf, ProcessError> {
    let program = match &command.program {
        Program::Argv(words) => words.first().map_or("", String::as_str),
        Program::Shell(_) => "sh",
    };
    let folders = if program.contains('/') {
        vec![command.directory.clone()]
    } else {
        search_folders()
    };

    let mut cause = Errno::NOENT;
    for folder in folders {
        let candidate = working_folder(command).join(folder).join(program);
        let Ok(metadata) = fs::metadata(&candidate) else {
            continue;
        };
        if metadata.is_file() && metadata.permissions().mode() & 0o111 != 0 {
            return Ok(candidate);
        }
        cause = Errno::ACCESS;
    }
    Err(ProcessError::cannot_start(command, cause))
}

/// The process for a command, with `args` appended. This touches no file.
pub(super) fn to_process(command: &Command, args: &[String]) -> io::Result<Process> {
    let mut process = match &command.program {
        Program::Argv(words) => argv_process(words, &command.directory)?,
        Program::Shell(line) => shell_process(line, args),
    };
    process.args(args);

    for name in PRIVATE_VARIABLES {
        process.env_remove(name);
    }
    process.env("PATH", search_path()?);
    Ok(process)
}

fn argv_process(words: &[String], directory: &Path) -> io::Result<Process> {
    let (program, args) = words.split_first().ok_or(Errno::NOENT)?;
    let mut process = if program.contains('/') {
        Process::new(directory.join(program))
    } else {
        Process::new(program)
    };
    process.args(args);
    Ok(process)
}

fn shell_process(line: &str, args: &[String]) -> Process {
    let script = if args.is_empty() || uses_arguments(line) {
        line.to_owned()
    } else {
        format!("{} \"$@\"", line.trim_end())
    };

    // The word after the script becomes its `$0`.
    let mut process = Process::new("sh");
    process.args(["-c", &script, "sh"]);
    process
}

/// Whether a shell string holds something like `$1`, `${2}` or `$@`.
fn uses_arguments(line: &str) -> bool {
    let names_an_argument = |character| matches!(character, '1'..='9' | '@' | '*');
    line.split('$')
        .skip(1)
        .any(|rest| rest.trim_start_matches('{').starts_with(names_an_argument))
}

/// A command may outlive its config, and that config's folder. It blocks.
pub(super) fn working_folder(command: &Command) -> &Path {
    if command.directory.is_dir() {
        &command.directory
    } else {
        Path::new("/")
    }
}

/// The value of `PATH` for a child.
pub(super) fn search_path() -> io::Result<OsString> {
    env::join_paths(search_folders()).map_err(io::Error::other)
}

fn search_folders() -> Vec<PathBuf> {
    let inherited = env::var_os("PATH").filter(|path| !path.is_empty());
    let mut folders: Vec<PathBuf> = inherited.iter().flat_map(env::split_paths).collect();

    for folder in SYSTEM_FOLDERS.map(PathBuf::from) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}
