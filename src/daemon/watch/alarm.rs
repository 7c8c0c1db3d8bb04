//! inotify, set on the places of one survey.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::io::ErrorKind;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use tokio::net::unix::pipe;

use super::survey::{Role, Survey};
use crate::config::is_config_file;

/// Half of the 8192 watches that a user may have on a small host. Only links in `conf.d/` add to the count.
const WATCHES: usize = 4096;
/// Reads of 4 KiB at one go, so that a flood of events cannot hold the thread.
const READS: usize = 256;

pub struct Alarm {
    inotify: Inotify,
    /// No pipe, but tokio's way to wait for a readable descriptor without `unsafe`.
    readiness: pipe::Receiver,
    roles: HashMap<WatchDescriptor, Vec<Role>>,
    /// Files that were written to, and not yet closed.
    open: HashSet<(WatchDescriptor, Option<OsString>)>,
}

impl Alarm {
    pub fn set(survey: &Survey) -> io::Result<Self> {
        if survey.places.len() > WATCHES {
            return Err(io::Error::other(format!(
                "its links lead through more than {WATCHES} places"
            )));
        }
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let mut roles = HashMap::<_, Vec<_>>::new();
        for place in &survey.places {
            match inotify.add_watch(&place.path, flags(&place.role)) {
                Ok(watch) => roles.entry(watch).or_default().push(place.role.clone()),
                // We may pass through a folder that we may not read.
                Err(Errno::EACCES) if place.role == Role::Passage => {}
                Err(Errno::ENOSPC) => {
                    return Err(io::Error::other("fs.inotify.max_user_watches is used up"));
                }
                Err(error) => return Err(error.into()),
            }
        }
        let readiness =
            pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
        Ok(Self {
            inotify,
            readiness,
            roles,
            open: HashSet::new(),
        })
    }

    /// Returns when something has happened that may have changed the config.
    pub async fn ring(&mut self) -> io::Result<()> {
        loop {
            self.readiness.readable().await?;
            match self.readiness.try_io(|| Ok(self.inotify.read_events()?)) {
                Ok(events) => {
                    if self.note(events) {
                        return Ok(());
                    }
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn sees_a_writer(&mut self) -> bool {
        for _ in 0..READS {
            let Ok(events) = self.inotify.read_events() else {
                break;
            };
            self.note(events);
        }
        !self.open.is_empty()
    }

    /// Whether any of them concerns the config.
    fn note(&mut self, events: Vec<InotifyEvent>) -> bool {
        let mut concerns = false;
        for event in events {
            if !self.is_about_the_config(&event) {
                continue;
            }
            concerns = true;
            if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                self.open.clear();
            } else if event.mask.contains(Flags::IN_MODIFY) {
                self.open.insert((event.wd, event.name));
            } else if !event.mask.contains(Flags::IN_ATTRIB) {
                self.open.remove(&(event.wd, event.name));
            }
        }
        concerns
    }

    fn is_about_the_config(&self, event: &InotifyEvent) -> bool {
        let Some(name) = &event.name else { return true };
        self.roles
            .get(&event.wd)
            .into_iter()
            .flatten()
            .any(|role| match role {
                Role::Listing => is_config_file(name),
                Role::Awaiting(awaited) => awaited == name,
                Role::Passage | Role::Entry => false,
            })
    }
}

fn flags(role: &Role) -> Flags {
    // One folder can have several roles.
    let add = Flags::from_bits_retain(nix::libc::IN_MASK_ADD);
    let gone = Flags::IN_MOVE_SELF | Flags::IN_DELETE_SELF;
    // A rename over a file or link lowers its link count, which is an attribute.
    let edited = Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE | Flags::IN_ATTRIB;
    let come = Flags::IN_CREATE | Flags::IN_MOVED_TO;
    let events = match role {
        Role::Passage => gone,
        Role::Entry => gone | edited,
        Role::Listing => gone | edited | come | Flags::IN_DELETE | Flags::IN_MOVED_FROM,
        Role::Awaiting(_) => gone | come,
    };
    events | add | Flags::IN_DONT_FOLLOW
}
