//! inotify, set on the places of one scan.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::net::unix::pipe;

use super::scan::{Role, Scan};
use crate::config::is_config_file;

/// Half of the 8192 watches that a user may have on a small host. Only links in `conf.d/` add to
/// the count.
const MOST_WATCHES: usize = 4096;
/// Room for over a dozen events with the longest name.
const READ_SIZE: usize = 4096;
/// How many reads are made at one go, so that a flood of events cannot hold the thread.
const MOST_READS: usize = 256;

/// inotify's number for a watched inode.
type WatchId = i32;

pub(super) struct Alarm {
    /// It is no pipe, but that is tokio's way to wait for a descriptor without `unsafe`.
    inotify: pipe::Receiver,
    roles: HashMap<WatchId, Vec<Role>>,
    /// The files that were written to, and not yet closed.
    open: HashSet<WatchedFile>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum AlarmError {
    #[error("its links lead through more than {MOST_WATCHES} places")]
    TooManyPlaces,
    #[error("fs.inotify.max_user_watches is used up")]
    NoWatchesLeft,
    #[error("a file has gone since it was seen")]
    Vanished,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(PartialEq, Eq, Hash)]
struct WatchedFile {
    watch: WatchId,
    /// In the watched folder. `None` is the watched file or folder itself.
    name: Option<OsString>,
}

struct FileEvent {
    file: WatchedFile,
    kind: ReadFlags,
}

impl Alarm {
    /// It blocks.
    pub(super) fn set(scan: &Scan) -> Result<Self, AlarmError> {
        if scan.places.len() > MOST_WATCHES {
            return Err(AlarmError::TooManyPlaces);
        }
        let inotify =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from)?;

        let mut roles: HashMap<WatchId, Vec<Role>> = HashMap::new();
        for place in &scan.places {
            match inotify::add_watch(&inotify, &place.path, flags(&place.role)) {
                Ok(watch) => roles.entry(watch).or_default().push(place.role.clone()),
                // We may pass through a folder that we may not read.
                Err(Errno::ACCESS) if place.role == Role::Passage => {}
                Err(Errno::NOSPC) => return Err(AlarmError::NoWatchesLeft),
                Err(Errno::NOENT) => return Err(AlarmError::Vanished),
                Err(error) => return Err(AlarmError::Io(error.into())),
            }
        }

        Ok(Self {
            inotify: pipe::Receiver::from_owned_fd_unchecked(inotify)?,
            roles,
            open: HashSet::new(),
        })
    }

    /// Returns when something has happened that may have changed the config.
    pub(super) async fn ring(&mut self) -> io::Result<()> {
        loop {
            self.inotify.readable().await?;
            let events = match self.inotify.try_io(|| self.read_events()) {
                Ok(events) => events,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => continue,
                    _ => return Err(error),
                },
            };
            if self.note(events) {
                return Ok(());
            }
        }
    }

    pub(super) fn sees_a_writer(&mut self) -> bool {
        for _ in 0..MOST_READS {
            let Ok(events) = self.read_events() else {
                break;
            };
            self.note(events);
        }
        !self.open.is_empty()
    }

    /// The events of one read. It does not wait for any.
    fn read_events(&self) -> io::Result<Vec<FileEvent>> {
        let mut buffer = [MaybeUninit::uninit(); READ_SIZE];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);

        let mut events = Vec::new();
        while events.is_empty() || !reader.is_buffer_empty() {
            let event = reader.next()?;
            let name = event.file_name();
            events.push(FileEvent {
                file: WatchedFile {
                    watch: event.wd(),
                    name: name.map(|name| OsStr::from_bytes(name.to_bytes()).to_owned()),
                },
                kind: event.events(),
            });
        }
        Ok(events)
    }

    /// Keeps track of the open files. Returns whether any event concerns the config.
    fn note(&mut self, events: Vec<FileEvent>) -> bool {
        let mut concerns_config = false;
        for FileEvent { file, kind } in events {
            if !self.is_part_of_config(&file) {
                continue;
            }
            concerns_config = true;

            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                // The events that closed them may be lost.
                self.open.clear();
            } else if kind.contains(ReadFlags::MODIFY) {
                self.open.insert(file);
            } else if !kind.contains(ReadFlags::ATTRIB) {
                self.open.remove(&file);
            }
        }
        concerns_config
    }

    fn is_part_of_config(&self, file: &WatchedFile) -> bool {
        let Some(name) = &file.name else {
            return true;
        };
        let mut roles = self.roles.get(&file.watch).into_iter().flatten();
        roles.any(|role| match role {
            Role::Listing => is_config_file(name),
            Role::Awaiting(awaited) => awaited == name,
            Role::Passage | Role::File => false,
        })
    }
}

fn flags(role: &Role) -> WatchFlags {
    let gone = WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
    // A rename over a file or link lowers its link count, which is an attribute.
    let edited = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
    let added = WatchFlags::CREATE | WatchFlags::MOVED_TO;
    let removed = WatchFlags::DELETE | WatchFlags::MOVED_FROM;

    let events = match role {
        Role::Passage => gone,
        Role::File => gone | edited,
        Role::Listing => gone | edited | added | removed,
        Role::Awaiting(_) => gone | added,
    };
    // One folder can have several roles, so each adds to the watch.
    events | WatchFlags::MASK_ADD | WatchFlags::DONT_FOLLOW
}
