//! The metrics as a file, for node_exporter's textfile collector.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{look_interval, metrics, warn};
use crate::engine::Handle;
use crate::host::file::{self, Access, At, FileError};
use crate::state::{StateDir, registry};

/// The first line, by which a file is known as ours even after the state was lost.
const MARK: &str = "# Written by certkeeper, which replaces it without notice.\n";
const OWNER: &str = "metrics";
/// A burst of changes is written once.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(10);

pub async fn keep_fresh(handle: Handle) {
    let mut textfile = Textfile::default();
    loop {
        let began = Instant::now();
        let interval = textfile.refresh(&handle).await;
        let Some(interval) = interval else {
            handle.changed().await;
            continue;
        };
        // A large host spends at most a tenth of its time on this.
        let rest = (began.elapsed() * 10).clamp(LEAST_PAUSE, RETRY).min(interval);
        tokio::time::sleep(rest).await;
        tokio::select! {
            () = handle.changed() => {}
            () = tokio::time::sleep(interval - rest) => {}
        }
    }
}

#[derive(Default)]
pub struct Textfile {
    /// The path that this process has seen to be in the registry.
    entered: Option<PathBuf>,
    warning: Option<String>,
}

impl Textfile {
    /// Writes the file, if the config has one, and says how soon to do so again.
    pub async fn refresh(&mut self, handle: &Handle) -> Option<Duration> {
        let path = handle.config().metrics.textfile.clone();
        let mut result = self.enter(handle, path.as_deref()).await;
        let mut interval = None;
        if let Some(path) = path {
            let report = handle.report();
            interval = Some(look_interval(&report));
            if result.is_ok() {
                let page = MARK.to_owned() + &metrics::render(&report, crate::host::now());
                drop(report);
                // Not through `disk`: it lies outside the state, and must not make a backup wait.
                result = handle.shared().cx.look(move || write(&path, &page)).await;
            }
        }
        let warning = result.err().map(|error| format!("the metrics textfile is not up to date: {error}"));
        warn(handle, "metrics textfile", &mut self.warning, warning);
        interval.map(|interval| if self.warning.is_some() { interval.min(RETRY) } else { interval })
    }

    async fn enter(&mut self, handle: &Handle, path: Option<&Path>) -> Result<(), String> {
        if self.entered.as_deref() == path {
            return Ok(());
        }
        let cx = &handle.shared().cx;
        if let Some(path) = path.map(Path::to_owned) {
            cx.look(move || refuse_foreign(&path)).await?;
        }
        let (state, wanted) = (cx.state.clone(), path.map(Path::to_owned));
        // The registry's other writers hold this lock shared.
        let _alone = cx.files.write().await;
        cx.look(move || Ok(register(&state, wanted)?)).await?;
        self.entered = path.map(Path::to_owned);
        Ok(())
    }
}

/// An earlier textfile is deleted, or node_exporter would go on serving it.
fn register(state: &StateDir, wanted: Option<PathBuf>) -> Result<(), FileError> {
    let mut earlier = registry::read(state)?;
    earlier.retain(|path, owner| owner == OWNER && Some(path) != wanted.as_ref());
    let mut gone: Vec<PathBuf> = earlier.into_keys().collect();
    gone.retain(|path| is_foreign(path).is_ok_and(|is_foreign| is_foreign || file::remove(path).is_ok()));
    registry::update(state, wanted.map(|path| (path, OWNER.to_owned())).as_slice(), &gone)
}

fn write(path: &Path, page: &str) -> Result<(), String> {
    refuse_foreign(path)?;
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        return Err(format!("there is no folder {}; create it, or change `textfile` in [metrics]", folder.display()));
    }
    Ok(file::replace(path, page.as_bytes(), Access::PUBLIC)?)
}

fn refuse_foreign(path: &Path) -> Result<(), String> {
    match is_foreign(path)? {
        true => Err(format!(
            "{} was not written by certkeeper; move it away, or change `textfile` in [metrics]",
            path.display()
        )),
        false => Ok(()),
    }
}

fn is_foreign(path: &Path) -> Result<bool, FileError> {
    let Some(found) = file::if_present(fs::symlink_metadata(path).at("read", path))? else { return Ok(false) };
    let mut start = Vec::new();
    if found.is_file() {
        File::open(path).and_then(|file| file.take(MARK.len() as u64).read_to_end(&mut start)).at("read", path)?;
    }
    Ok(start != MARK.as_bytes())
}
