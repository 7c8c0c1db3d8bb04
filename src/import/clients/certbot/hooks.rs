//! certbot's hooks: the programs in `renewal-hooks/`, and each lineage's own.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::params::Params;
use crate::import::clients::disk;
use crate::import::tree::{Environment, Hook, Hooks};
use crate::model::Problem;

/// certbot lets a hook run for ever, and hooks that wait for DNS or restart containers take
/// minutes.
const HOOK_SECONDS: u64 = 30 * 60;

/// The programs in `renewal-hooks/`, which run for every lineage.
pub struct HookPrograms {
    pre: Vec<PathBuf>,
    post: Vec<PathBuf>,
    deploy: Vec<PathBuf>,
}

impl HookPrograms {
    pub fn read(config_dir: &Path) -> Result<Self, Problem> {
        let folder = config_dir.join("renewal-hooks");
        Ok(Self {
            pre: programs_in(&folder.join("pre"))?,
            post: programs_in(&folder.join("post"))?,
            deploy: programs_in(&folder.join("deploy"))?,
        })
    }

    /// All the hooks of one lineage.
    pub fn hooks(&self, params: &Params) -> Hooks {
        let uses_programs = !params.is_on("no_directory_hooks");
        let hooks =
            |programs: &[PathBuf], own| in_order(if uses_programs { programs } else { &[] }, own);

        Hooks {
            pre: hooks(&self.pre, params.get("pre_hook")),
            post: hooks(&self.post, params.get("post_hook")),
            deploy: hooks(&self.deploy, params.deploy_hook()),
            timeout_seconds: Some(HOOK_SECONDS),
            pre_may_fail: true,
            environment: Environment::default(),
        }
    }
}

/// In certbot's order: the programs, then the lineage's own hook, unless it is one of them.
fn in_order(programs: &[PathBuf], own: Option<&str>) -> Vec<Hook> {
    let mut hooks: Vec<_> = programs.iter().cloned().map(Hook::Program).collect();
    if let Some(line) = own
        && !programs.iter().any(|program| program == Path::new(line))
    {
        hooks.push(Hook::Shell(line.into()));
    }
    hooks
}

/// Like certbot, this skips an editor's backups.
fn programs_in(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let mut paths = disk::list(folder)?;
    paths.retain(|path| is_executable(path) && !disk::name_of(path).ends_with('~'));
    Ok(paths)
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
