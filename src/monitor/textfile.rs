//! The metrics as a file, for node_exporter's textfile collector.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;

use super::{look_interval, metrics, warn, with_deadline};
use crate::engine::Handle;
use crate::model::Problem;
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::os::safe_path::{Entry, Place};
use crate::os::sync::blocking;
use crate::store::files::registry;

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
        let rest = (began.elapsed() * 10)
            .clamp(LEAST_PAUSE, RETRY)
            .min(interval);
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
                let page = MARK.to_owned() + &metrics::render(&report, crate::os::now());
                drop(report);
                result = on_file(path, move |path| write(path, &page)).await;
            }
        }
        let warning = result
            .err()
            .map(|error| format!("the metrics textfile is not up to date: {error}"));
        warn(handle, "metrics textfile", &mut self.warning, warning);
        interval.map(|interval| {
            if self.warning.is_some() {
                interval.min(RETRY)
            } else {
                interval
            }
        })
    }

    pub fn is_up_to_date(&self) -> bool {
        self.warning.is_none()
    }

    /// An earlier textfile is deleted, or node_exporter would go on serving it.
    async fn enter(&mut self, handle: &Handle, wanted: Option<&Path>) -> Result<(), Problem> {
        if self.entered.as_deref() == wanted {
            return Ok(());
        }
        if let Some(path) = wanted {
            let check = |path: &Path| {
                file::if_present(Place::find(path))?
                    .as_ref()
                    .map_or(Ok(()), refuse_foreign)
            };
            on_file(path.into(), check).await?;
        }
        let cx = &handle.shared().cx;
        let (state, mut gone) = (cx.state.clone(), Vec::new());
        for (path, owner) in
            on_file(state.path().into(), move |_| Ok(registry::read(&state)?)).await?
        {
            let delete = |path: &Path| Ok(file::if_present(delete_if_ours(path))?);
            if owner == OWNER
                && Some(&*path) != wanted
                && on_file(path.clone(), delete).await.is_ok()
            {
                gone.push(path);
            }
        }
        let (state, entry) = (
            cx.state.clone(),
            wanted.map(|path| (path.to_owned(), OWNER.to_owned())),
        );
        let update = |turn| async move {
            // Taken only now, so that a folder outside that hangs cannot hold up the registry's other writers.
            let guards = (turn, cx.files.clone().write_owned().await);
            cx.read_blocking(move || {
                let _guards = guards;
                Ok(registry::update(&state, entry.as_slice(), &gone)?)
            })
            .await
        };
        with_deadline(cx.state.path().into(), update).await?;
        self.entered = wanted.map(Path::to_owned);
        Ok(())
    }
}

async fn on_file<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    with_deadline(path.clone(), |turn| {
        blocking(move || {
            let _turn = turn;
            work(&path)
        })
    })
    .await
}

fn delete_if_ours(path: &Path) -> Result<(), FileError> {
    let place = Place::find(path)?;
    if is_foreign(&place)? {
        Ok(())
    } else {
        place.remove(&place.name).map(drop)
    }
}

fn write(path: &Path, page: &str) -> Result<(), Problem> {
    let Some(place) = file::if_present(Place::find(path))? else {
        let folder = path.parent().unwrap_or(path).display();
        return Err(Problem::from(format!(
            "there is no folder {folder}; create it, or change `textfile` in [metrics]"
        )));
    };
    refuse_foreign(&place)?;
    Ok(place.replace(Access::PUBLIC, |mut file| {
        file.write_all(page.as_bytes()).at("write", path)
    })?)
}

fn refuse_foreign(place: &Place) -> Result<(), Problem> {
    match is_foreign(place)? {
        true => Err(Problem::from(format!(
            "{} was not written by certkeeper; move it away, or change `textfile` in [metrics]",
            place.path.display()
        ))),
        false => Ok(()),
    }
}

fn is_foreign(place: &Place) -> Result<bool, FileError> {
    let Some(entry) = file::if_present(place.entry().at("read", &place.path))? else {
        return Ok(false);
    };
    let mut start = Vec::new();
    if let Entry::File = entry {
        let (file, _) = place.open(OFlag::O_RDONLY).at("read", &place.path)?;
        file.take(MARK.len() as u64)
            .read_to_end(&mut start)
            .at("read", &place.path)?;
    }
    Ok(start != MARK.as_bytes())
}
