//! The metrics as a file, for node_exporter's textfile collector.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use tokio::time::{sleep, timeout};

use super::deadline::{on_file, with_deadline};
use super::metrics;
use super::scale::poll_interval;
use super::warning::Warning;
use crate::engine::Handle;
use crate::jobs::Context;
use crate::model::Problem;
use crate::os;
use crate::os::file::{self, Access, At, FileError};
use crate::os::safe_path::{FileKind, Place};
use crate::store::files::registry;

/// The first line, by which a file is known as ours even after the state was lost.
const MARK: &str = "# Written by certkeeper, which replaces it without notice.\n";
/// What the registry of created files has as the textfile's owner.
const OWNER: &str = "metrics";
/// A burst of changes is written once.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(10);

pub struct Textfile {
    /// The path that this process has seen to be in the registry.
    registered: Option<PathBuf>,
    warning: Warning,
}

impl Textfile {
    pub fn new() -> Self {
        Self {
            registered: None,
            warning: Warning::about("metrics textfile"),
        }
    }

    pub async fn keep_fresh(mut self, handle: Handle) {
        loop {
            let began = Instant::now();
            let Some(interval) = self.refresh(&handle).await else {
                handle.changed().await;
                continue;
            };

            // A large host spends at most a tenth of its time on this.
            let rest = (began.elapsed() * 10)
                .clamp(LEAST_PAUSE, RETRY)
                .min(interval);
            sleep(rest).await;
            let _ = timeout(interval - rest, handle.changed()).await;
        }
    }

    /// Writes the file, if the config has one, and says how soon to do so again.
    pub async fn refresh(&mut self, handle: &Handle) -> Option<Duration> {
        let path = handle.config().metrics.textfile.clone();
        let registered = self.register(&handle.shared().cx, path.as_deref()).await;
        let Some(path) = path else {
            self.report(handle, registered);
            return None;
        };

        let (page, interval) = {
            let report = handle.report();
            let page = MARK.to_owned() + &metrics::render(&report, os::now());
            (page, poll_interval(&report))
        };
        let written = match registered {
            Ok(()) => on_file(&path, move |path| write(path, &page)).await,
            failed => failed,
        };
        self.report(handle, written);

        if self.is_up_to_date() {
            Some(interval)
        } else {
            Some(interval.min(RETRY))
        }
    }

    pub fn is_up_to_date(&self) -> bool {
        !self.warning.is_set()
    }

    fn report(&mut self, handle: &Handle, result: Result<(), Problem>) {
        let explain = |problem: Problem| problem.context("the metrics textfile is not up to date");
        self.warning.set(handle, result.err().map(explain));
    }

    /// Enters the path as ours before it is created.
    async fn register(&mut self, cx: &Context, wanted: Option<&Path>) -> Result<(), Problem> {
        if self.registered.as_deref() == wanted {
            return Ok(());
        }

        if let Some(path) = wanted {
            on_file(path, |path| match file::if_present(Place::find(path))? {
                Some(place) => refuse_foreign(&place),
                None => Ok(()),
            })
            .await?;
        }
        let deleted = delete_earlier(cx, wanted).await?;
        update_registry(cx, wanted, deleted).await?;

        self.registered = wanted.map(Path::to_owned);
        Ok(())
    }
}

/// node_exporter would go on serving a textfile that the config named before. Gives the paths that
/// are no longer ours.
async fn delete_earlier(cx: &Context, wanted: Option<&Path>) -> Result<Vec<PathBuf>, Problem> {
    let state = cx.state.clone();
    let registered = on_file(cx.state.path(), move |_| Ok(registry::read(&state)?)).await?;

    let mut deleted = Vec::new();
    for (path, owner) in registered {
        if owner != OWNER || Some(path.as_path()) == wanted {
            continue;
        }
        let delete = |path: &Path| Ok(file::if_present(delete_if_ours(path))?);
        if on_file(&path, delete).await.is_ok() {
            deleted.push(path);
        }
    }
    Ok(deleted)
}

async fn update_registry(
    cx: &Context,
    wanted: Option<&Path>,
    deleted: Vec<PathBuf>,
) -> Result<(), Problem> {
    let state = cx.state.clone();
    let entry = wanted.map(|path| (path.to_owned(), OWNER.to_owned()));

    with_deadline(cx.state.path(), |turn| async move {
        // Taken only now, so that a folder outside that hangs cannot hold up the other writers.
        let registry_lock = cx.files.clone().write_owned().await;
        cx.read_blocking(move || {
            let _guards = (turn, registry_lock);
            Ok(registry::update(&state, entry.as_slice(), &deleted)?)
        })
        .await
    })
    .await
}

fn delete_if_ours(path: &Path) -> Result<(), FileError> {
    let place = Place::find(path)?;
    if !is_foreign(&place)? {
        place.remove(&place.name)?;
    }
    Ok(())
}

fn write(path: &Path, page: &str) -> Result<(), Problem> {
    let Some(place) = file::if_present(Place::find(path))? else {
        let folder = path.parent().unwrap_or(path).display();
        return Err(Problem::new(format!("there is no folder {folder}"))
            .with_fix("create it, or change `textfile` in [metrics]"));
    };
    refuse_foreign(&place)?;

    place.replace(Access::PUBLIC, |mut file| {
        file.write_all(page.as_bytes()).at("write", path)
    })?;
    Ok(())
}

fn refuse_foreign(place: &Place) -> Result<(), Problem> {
    if is_foreign(place)? {
        let path = place.path.display();
        return Err(
            Problem::new(format!("{path} was not written by certkeeper"))
                .with_fix("move it away, or change `textfile` in [metrics]"),
        );
    }
    Ok(())
}

fn is_foreign(place: &Place) -> Result<bool, FileError> {
    match file::if_present(place.kind().at("read", &place.path))? {
        None => Ok(false),
        Some(FileKind::Regular) => Ok(!begins_with_mark(place)?),
        Some(_) => Ok(true),
    }
}

fn begins_with_mark(place: &Place) -> Result<bool, FileError> {
    let (file, _) = place.open(OFlags::RDONLY).at("read", &place.path)?;
    let mut start = Vec::new();
    file.take(MARK.len() as u64)
        .read_to_end(&mut start)
        .at("read", &place.path)?;
    Ok(start == MARK.as_bytes())
}
