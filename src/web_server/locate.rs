//! Where a server's config is, and a copy of it for those who only look.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sites::Layout;
use super::tree::Overlay;
use crate::config::{Service, WebServer};
use crate::model::{Problem, Program};
use crate::os::sync::locked;

const NGINX: [&str; 4] = [
    "/etc/nginx/nginx.conf",
    "/usr/local/nginx/conf/nginx.conf",
    "/usr/local/etc/nginx/nginx.conf",
    "/usr/local/openresty/nginx/conf/nginx.conf",
];
const APACHE: [&str; 4] = [
    "/etc/apache2/apache2.conf",
    "/etc/httpd/conf/httpd.conf",
    "/etc/apache2/httpd.conf",
    "/usr/local/apache2/conf/httpd.conf",
];
/// A config of more files than this is checked for changes only so often. `attach` waits longer than that.
const FEW_FILES: usize = 64;
const CHECK_PAUSE: Duration = Duration::from_millis(250);

type Stamp = Option<(u64, u64, i64, i64)>;

struct Cached {
    main: PathBuf,
    layout: Arc<Layout>,
    stamps: Vec<Stamp>,
    checked_at: Instant,
}

/// The file that the service's `test` names, else the first of the usual ones.
pub(super) fn main_file(server: WebServer, service: Option<&Service>) -> Result<PathBuf, Problem> {
    let (flag, usual) = if server == WebServer::Nginx {
        ("-c", NGINX)
    } else {
        ("-f", APACHE)
    };
    let named =
        service
            .and_then(|service| service.test.as_ref())
            .and_then(|test| {
                let words = match &test.program {
                    Program::Argv(words) => words.clone(),
                    Program::Shell(line) => shlex::split(line)?,
                };
                let value = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
                let prefix = value(if server == WebServer::Nginx {
                    "-p"
                } else {
                    "-d"
                })
                .map_or("", String::as_str);
                Some(
                    test.directory.join(prefix).join(value(flag).filter(|it| {
                        !it.contains(char::is_whitespace) || Path::new(it).exists()
                    })?),
                )
            });
    named.or_else(|| usual.into_iter().map(PathBuf::from).find(|path| path.exists())).ok_or_else(|| {
        format!(
            "{} does not exist; install {server}, or name its config with `{flag}` in the `test` of [service.{server}]",
            usual[0]
        )
    }).map_err(Problem::from)
}

/// Thousands of certificates may ask in a row. No lock is held while files are read, which may hang.
pub(super) fn cached_layout(
    server: WebServer,
    service: Option<&Service>,
) -> Result<Arc<Layout>, Problem> {
    static CACHES: [Mutex<Option<Arc<Cached>>>; 2] = [Mutex::new(None), Mutex::new(None)];
    let (cache, main) = (
        &CACHES[usize::from(server == WebServer::Apache)],
        main_file(server, service)?,
    );
    let cached = locked(cache).clone().filter(|cached| cached.main == main);
    if let Some(cached) = cached
        .as_ref()
        .filter(|it| it.stamps.len() > FEW_FILES && it.checked_at.elapsed() < CHECK_PAUSE)
    {
        return Ok(cached.layout.clone());
    }
    let now = cached.as_ref().map(|cached| stamps_of(&cached.layout));
    let (layout, stamps) = match cached.zip(now) {
        Some((cached, now)) if cached.stamps == now => (cached.layout.clone(), now),
        _ => {
            let began = std::time::SystemTime::now()
                .duration_since(std::time::UNIX_EPOCH)
                .unwrap_or_default();
            let layout = Arc::new(super::read_layout(server, &main, &Overlay::new())?);
            let mut stamps = stamps_of(&layout);
            // A file that is this fresh may have changed while it was read, so it will be read again.
            let is_fresh = |stamp: &&mut Stamp| {
                stamp.is_some_and(|it| it.2.unsigned_abs().abs_diff(began.as_secs()) <= 1)
            };
            stamps
                .iter_mut()
                .filter(is_fresh)
                .for_each(|stamp| *stamp = None);
            (layout, stamps)
        }
    };
    *locked(cache) = Some(Arc::new(Cached {
        main,
        layout: layout.clone(),
        stamps,
        checked_at: Instant::now(),
    }));
    Ok(layout)
}

fn stamps_of(layout: &Layout) -> Vec<Stamp> {
    let stamp = |path: &PathBuf| {
        path.metadata()
            .ok()
            .map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    };
    layout.files.watched.iter().map(stamp).collect()
}
