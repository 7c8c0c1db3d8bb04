//! `backup` and `restore`, with real archives. The simulated store goes in and out as an export.

use std::fs;
use std::path::PathBuf;

use tokio::runtime;

use super::commands::count_command;
use crate::daemon::owner::invocation::restore::{self, IfInUse};
use crate::simulation::database::at_once;
use crate::simulation::programs::Programs;
use crate::store::db::{self, Export, FORMAT, Memory, Sled};
use crate::store::files::StateDir;
use crate::store::files::archive::{self, Archive};

pub(super) fn archive_of(programs: &Programs) -> PathBuf {
    programs.folder.join("backup.tar")
}

/// The daemon may be running.
pub(super) fn write(programs: &Programs, database: &Memory) {
    let mut export = at_once(db::export(database));
    // The simulated store is never upgraded, and so never says its format.
    export.insert("format".into(), FORMAT.into());

    let state = StateDir::new(&programs.state_dir());
    let export = serde_json::to_vec(&export).unwrap();
    archive::write(&state, export, &archive_of(programs)).unwrap();
    count_command(&programs.world, "backup");
}

/// Returns what the store holds afterwards. Nothing may be running.
pub(super) fn restore(programs: &Programs, if_in_use: IfInUse) -> Export {
    let state = StateDir::new(&programs.state_dir());
    let archive = Archive::open(&archive_of(programs)).unwrap();

    // sled has a thread of its own, so this runtime's clock is the real one.
    let runtime = runtime::Builder::new_current_thread().enable_time().build();
    let export = runtime.unwrap().block_on(async {
        let replaced = restore::restore(&state, &archive, if_in_use).await.unwrap();
        for folder in replaced {
            fs::remove_dir_all(folder).unwrap();
        }
        db::export(&Sled::at(&state.store()).unwrap())
            .await
            .unwrap()
    });
    fs::remove_dir_all(state.store()).unwrap();

    match if_in_use {
        IfInUse::Refuse => count_command(&programs.world, "restore"),
        IfInUse::Replace => count_command(&programs.world, "restore --force"),
    }
    export
}
