//! The list of paths that commands such as `add` and `import` create outside the state.

use std::path::PathBuf;

use super::CommandOutcome;
use crate::jobs::Context;
use crate::model::Problem;
use crate::plan::reconcile::ledger::release_output;
use crate::store::db::Durability;
use crate::store::files::registry;

pub(super) async fn register(
    cx: &Context,
    paths: Vec<(PathBuf, String)>,
) -> Result<CommandOutcome, Problem> {
    update_list(cx, paths, Vec::new()).await
}

pub(super) async fn unregister(
    cx: &Context,
    paths: Vec<PathBuf>,
) -> Result<CommandOutcome, Problem> {
    for path in &paths {
        // A path that is an output is given up too, or `remove` would later delete it.
        if let Some(owner) = cx.store.owner_of(path) {
            let message = format!("gave {} back", path.display());
            cx.store
                .update(&owner, Durability::Now, |draft| {
                    release_output(draft, path, &message);
                })
                .await?;
            cx.save_owned(&owner).await?;
        }
    }
    update_list(cx, Vec::new(), paths).await
}

async fn update_list(
    cx: &Context,
    added: Vec<(PathBuf, String)>,
    removed: Vec<PathBuf>,
) -> Result<CommandOutcome, Problem> {
    let state = cx.state.clone();
    let _lock = cx.files.write().await;
    cx.write_blocking(move || Ok(registry::update(&state, &added, &removed)?))
        .await?;
    Ok(CommandOutcome::default())
}
