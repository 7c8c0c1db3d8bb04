//! Finds and reads a server's config, and caches it for those who only inspect it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::apache::Startup;
use super::sites::Layout;
use super::tree::Overlay;
use super::{apache, nginx, running};
use crate::config::WebServer;
use crate::model::{Command, Problem, Program, Service};
use crate::os::sync::{Turns, locked};

const NGINX: Conventions = Conventions {
    config_flag: "-c",
    prefix_flag: "-p",
    main_files: [
        "/etc/nginx/nginx.conf",
        "/usr/local/nginx/conf/nginx.conf",
        "/usr/local/etc/nginx/nginx.conf",
        "/usr/local/openresty/nginx/conf/nginx.conf",
    ],
};
const APACHE: Conventions = Conventions {
    config_flag: "-f",
    prefix_flag: "-d",
    main_files: [
        "/etc/apache2/apache2.conf",
        "/etc/httpd/conf/httpd.conf",
        "/etc/apache2/httpd.conf",
        "/usr/local/apache2/conf/httpd.conf",
    ],
};

/// A config of more files than this is checked for changes only once in [`CHECK_PAUSE`].
const FEW_FILES: usize = 64;
/// `attach` waits longer than this after its reload.
const CHECK_PAUSE: Duration = Duration::from_millis(250);
/// For each so many files the pause is that much longer, so that checking takes little of a core.
const FILES_PER_PAUSE: usize = 256;
/// No config takes longer to read, so a file with a later time only shows a clock that was set back.
const READ_SECONDS: u64 = 60;
/// A read that takes longer has probably hung, and another thread may try.
const LONGEST_TURN: Duration = Duration::from_secs(10);
/// A config that could not be read is left alone for this many times as long as the try took.
const FAILURE_PAUSE_FACTOR: u32 = 10;
/// To find what Apache was started with takes a look at every process.
const STARTUP_PAUSE: Duration = Duration::from_secs(5);

static NGINX_CACHE: Cache = Cache::new();
static APACHE_CACHE: Cache = Cache::new();

/// How a server is told its main file, and where that usually is.
struct Conventions {
    config_flag: &'static str,
    /// Names the folder that a relative path starts from.
    prefix_flag: &'static str,
    main_files: [&'static str; 4],
}

/// Its mutexes are not held while files are read, which may hang.
struct Cache {
    layout: Mutex<Option<Arc<CachedLayout>>>,
    failure: Mutex<Option<FailedRead>>,
    /// What Apache was started with, and when that was seen.
    startup: Mutex<Option<(Startup, Instant)>>,
    /// A large config takes much memory, and thousands of inspections may want it at once.
    readers: Turns,
}

struct FailedRead {
    main: PathBuf,
    problem: Problem,
    retry_at: Instant,
}

#[derive(Clone)]
struct CachedLayout {
    main: PathBuf,
    layout: Arc<Layout>,
    stamps: Arc<Stamps>,
    /// `None` if it is to be checked by the next who asks.
    checked_at: Option<Instant>,
}

/// Each path whose change could change a config, as it was when that was read.
pub(super) struct Stamps(Vec<(PathBuf, Option<FileStamp>)>);

/// Changes whenever the file does.
#[derive(PartialEq, Eq)]
struct FileStamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

pub(super) fn service_in(
    services: &BTreeMap<String, Arc<Service>>,
    server: WebServer,
) -> Option<&Service> {
    services.get(server.name()).map(Arc::as_ref)
}

/// The file that the service's `test` names, else the first of the usual ones.
pub(super) fn main_file(server: WebServer, service: Option<&Service>) -> Result<PathBuf, Problem> {
    let conventions = conventions_of(server);
    if let Some(test) = service.and_then(|service| service.test.as_ref())
        && let Some(named) = config_named_by(test, server)
    {
        return Ok(named);
    }

    let mut usual = usual_main_files(server);
    usual.find(|path| path.exists()).ok_or_else(|| {
        let what = format!("{} does not exist", conventions.main_files[0]);
        Problem::new(what).with_fix(format!(
            "install {server}, or name its config with `{}` in the `test` of [service.{server}]",
            conventions.config_flag
        ))
    })
}

fn conventions_of(server: WebServer) -> &'static Conventions {
    match server {
        WebServer::Nginx => &NGINX,
        WebServer::Apache => &APACHE,
    }
}

pub(super) fn usual_main_files(server: WebServer) -> impl Iterator<Item = PathBuf> {
    conventions_of(server)
        .main_files
        .into_iter()
        .map(PathBuf::from)
}

pub(super) fn words_of(command: &Command) -> Option<Vec<String>> {
    match &command.program {
        Program::Argv(words) => Some(words.clone()),
        Program::Shell(line) => shlex::split(line),
    }
}

pub(super) fn config_named_by(command: &Command, server: WebServer) -> Option<PathBuf> {
    let conventions = conventions_of(server);
    let words = words_of(command)?;
    let value_of = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);

    let file = value_of(conventions.config_flag)?;
    // In `sh -c 'nginx -t'`, the flag's value is a script.
    if file.contains(char::is_whitespace) && !Path::new(file).exists() {
        return None;
    }
    let prefix = value_of(conventions.prefix_flag).map_or("", String::as_str);
    Some(command.directory.join(prefix).join(file))
}

pub(super) fn read_layout(
    server: WebServer,
    main: &Path,
    overlay: &Overlay,
) -> Result<Layout, Problem> {
    match server {
        WebServer::Nginx => nginx::read(main, overlay),
        WebServer::Apache => apache::read(main, overlay, &startup_of(main)),
    }
}

fn startup_of(main: &Path) -> Startup {
    running::apache_startup(main).unwrap_or_default()
}

/// Reads the config only if it has changed, since thousands of certificates may ask in a row.
pub(super) fn cached_layout(
    server: WebServer,
    service: Option<&Service>,
) -> Result<Arc<Layout>, Problem> {
    let main = main_file(server, service)?;
    let cache = match server {
        WebServer::Nginx => &NGINX_CACHE,
        WebServer::Apache => &APACHE_CACHE,
    };
    if server == WebServer::Apache {
        cache.follow_startup(|| startup_of(&main));
    }
    cache.get(&main, || read_layout(server, &main, &Overlay::new()))
}

/// Ends the pause in which a large config is not checked for changes.
pub(super) fn end_pause() {
    NGINX_CACHE.end_pause();
    APACHE_CACHE.end_pause();
}

impl Cache {
    const fn new() -> Self {
        Self {
            layout: Mutex::new(None),
            failure: Mutex::new(None),
            startup: Mutex::new(None),
            readers: Turns::new(LONGEST_TURN),
        }
    }

    fn get(
        &self,
        main: &Path,
        read: impl FnOnce() -> Result<Layout, Problem>,
    ) -> Result<Arc<Layout>, Problem> {
        let _turn = self.readers.take();
        if let Some(failure) = &*locked(&self.failure)
            && failure.main == main
            && Instant::now() < failure.retry_at
        {
            return Err(failure.problem.clone());
        }

        let cached = locked(&self.layout).clone();
        let cached = cached.filter(|cached| cached.main == main);
        if let Some(cached) = &cached
            && cached.is_in_pause()
        {
            return Ok(cached.layout.clone());
        }

        let began = Instant::now();
        let checked = match cached.and_then(|cached| cached.if_unchanged()) {
            Some(checked) => checked,
            None => CachedLayout::read(main, read)
                .inspect_err(|problem| self.note_failure(main, problem, began.elapsed()))?,
        };
        let layout = checked.layout.clone();
        *locked(&self.layout) = Some(Arc::new(checked));
        Ok(layout)
    }

    /// A restart with other defines changes no file, but it may change the sites.
    fn follow_startup(&self, look: impl FnOnce() -> Startup) {
        let _turn = self.readers.take();
        if let Some((_, seen_at)) = &*locked(&self.startup)
            && seen_at.elapsed() < STARTUP_PAUSE
        {
            return;
        }

        let startup = look();
        let before = locked(&self.startup).replace((startup.clone(), Instant::now()));
        if before.is_some_and(|(before, _)| before != startup) {
            *locked(&self.layout) = None;
        }
    }

    fn note_failure(&self, main: &Path, problem: &Problem, took: Duration) {
        let pause = took.min(LONGEST_TURN) * FAILURE_PAUSE_FACTOR;
        *locked(&self.failure) = Some(FailedRead {
            main: main.to_owned(),
            problem: problem.clone(),
            retry_at: Instant::now() + pause,
        });
    }

    fn end_pause(&self) {
        *locked(&self.failure) = None;
        if let Some(cached) = locked(&self.layout).as_mut() {
            Arc::make_mut(cached).checked_at = None;
        }
    }
}

impl CachedLayout {
    fn is_in_pause(&self) -> bool {
        let files = self.stamps.0.len();
        let pauses = u32::try_from(files.div_ceil(FILES_PER_PAUSE)).unwrap_or(u32::MAX);
        let is_recent = |at: Instant| at.elapsed() < CHECK_PAUSE.saturating_mul(pauses);
        files > FEW_FILES && self.checked_at.is_some_and(is_recent)
    }

    fn read(main: &Path, read: impl FnOnce() -> Result<Layout, Problem>) -> Result<Self, Problem> {
        let (layout, stamps) = Stamps::around(read)?;
        Ok(Self {
            main: main.to_owned(),
            layout: Arc::new(layout),
            stamps: Arc::new(stamps),
            checked_at: Some(Instant::now()),
        })
    }

    /// The same layout, checked just now, unless one of its files has changed.
    fn if_unchanged(&self) -> Option<Self> {
        if !self.stamps.are_unchanged() {
            return None;
        }
        Some(Self {
            main: self.main.clone(),
            layout: self.layout.clone(),
            stamps: self.stamps.clone(),
            checked_at: Some(Instant::now()),
        })
    }
}

impl Stamps {
    /// Reads a config, and stamps its files.
    pub fn around(
        read: impl FnOnce() -> Result<Layout, Problem>,
    ) -> Result<(Layout, Self), Problem> {
        let began = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let layout = read()?;

        // A file that is this fresh may have changed while it was read, so it will be read again.
        let is_settled = |stamp: &FileStamp| {
            let changed = stamp.changed_seconds.unsigned_abs();
            changed + 1 < began.as_secs() || changed > began.as_secs() + READ_SECONDS
        };
        let watched = layout.files.watched.iter();
        let stamps = watched.map(|path| (path.clone(), stamp_of(path).filter(is_settled)));
        let stamps = Self(stamps.collect());
        Ok((layout, stamps))
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, stamp)| stamp_of(path) == *stamp)
    }
}

fn stamp_of(path: &Path) -> Option<FileStamp> {
    let metadata = path.metadata().ok()?;
    Some(FileStamp {
        inode: metadata.ino(),
        size: metadata.len(),
        changed_seconds: metadata.ctime(),
        changed_nanoseconds: metadata.ctime_nsec(),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::{fs, thread};

    use super::*;

    #[test]
    fn a_large_config_is_read_once_for_all_who_ask_together() {
        let folder = tempfile::tempdir().unwrap();
        let main = folder.path().join("nginx.conf");
        fs::write(&main, "http { include *.site; }").unwrap();
        for number in 0..10 * FILES_PER_PAUSE {
            fs::write(folder.path().join(format!("{number}.site")), "").unwrap();
        }

        let cache = Cache::new();
        let reads = AtomicUsize::new(0);
        let read = || {
            reads.fetch_add(1, Ordering::SeqCst);
            read_layout(WebServer::Nginx, &main, &Overlay::new())
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(cache.get(&main, read).is_ok()));
            }
        });
        assert_eq!(reads.into_inner(), 1);
    }

    #[test]
    fn a_restart_with_other_defines_drops_the_layout() {
        let main = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::new();
        let read = || apache::read(main.path(), &Overlay::new(), &Startup::default());
        assert!(cache.get(main.path(), read).is_ok());

        for (defines, is_kept) in [(vec![], true), (vec!["TLS".to_owned()], false)] {
            *locked(&cache.startup) = Some((Startup::default(), Instant::now() - STARTUP_PAUSE));
            cache.follow_startup(|| Startup {
                defines,
                ..Startup::default()
            });
            assert_eq!(locked(&cache.layout).is_some(), is_kept);
        }
    }

    #[test]
    fn a_costly_failure_stands_until_the_pause_is_ended() {
        let cache = Cache::new();
        let main = Path::new("nginx.conf");
        let get = || cache.get(main, || Err(Problem::new("second"))).err();

        cache.note_failure(main, &Problem::new("first"), LONGEST_TURN);
        assert_eq!(get(), Some(Problem::new("first")));

        cache.end_pause();
        assert_eq!(get(), Some(Problem::new("second")));
    }
}
