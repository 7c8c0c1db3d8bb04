//! Standard error, written by a thread of its own, so that a reader that has stopped reading stops nothing else.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::sync::locked;

/// A reader that takes nothing for this long counts as stalled.
const PATIENCE: Duration = Duration::from_secs(5);
/// Bytes that may wait for a slow reader: all that the first issuance of 10,000 certificates logs.
const LIMIT: usize = 16 << 20;
/// Bytes that may wait for a stalled one.
const STALLED_LIMIT: usize = 16 << 10;
const POLL: Duration = Duration::from_millis(100);

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

/// Waits for the last lines when it is dropped.
#[must_use]
pub struct Background;

struct Queue {
    lines: VecDeque<String>,
    /// Of `lines`, and of the line that is being written.
    bytes: usize,
    dropped: u64,
    /// When the reader last took something, or had nothing to take.
    progress_at: Instant,
    /// What the pipe held at the last look.
    unread: u64,
}

/// Until this is called, `write` blocks. `notice` words the line that says how many were dropped.
pub fn in_background(notice: fn(u64) -> String) -> Background {
    let mut queue = locked(&QUEUE);
    if queue.is_none()
        && std::thread::Builder::new()
            .name("log".into())
            .spawn(move || drain(notice))
            .is_ok()
    {
        *queue = Some(Queue {
            lines: VecDeque::new(),
            bytes: 0,
            dropped: 0,
            progress_at: Instant::now(),
            unread: 0,
        });
    }
    Background
}

pub fn write(line: String) {
    let mut queue = locked(&QUEUE);
    match queue.as_mut() {
        Some(queue) => queue.push(line),
        None => write_now(&line),
    }
    CHANGED.notify_all();
}

/// Waits until all is written, for as long as the reader goes on reading.
pub fn flush() {
    let mut queue = locked(&QUEUE);
    while queue
        .as_mut()
        .is_some_and(|queue| queue.bytes > 0 && !queue.is_stalled())
    {
        queue = CHANGED
            .wait_timeout(queue, POLL)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
    }
}

pub fn dropped_lines() -> u64 {
    locked(&QUEUE).as_ref().map_or(0, |queue| queue.dropped)
}

impl Drop for Background {
    fn drop(&mut self) {
        flush();
    }
}

impl Queue {
    fn push(&mut self, line: String) {
        if self.bytes == 0 {
            self.progress_at = Instant::now();
        }
        // Looked at for every line that has to wait, so that the stall is timed from its start.
        if self.bytes > 0
            && self.bytes
                > if self.is_stalled() {
                    STALLED_LIMIT
                } else {
                    LIMIT
                }
        {
            self.dropped += 1;
        } else {
            self.bytes += line.len();
            self.lines.push_back(line);
        }
    }

    /// A full pipe lets its writer go on only when a whole page is free, so a slow reader shows in the level alone.
    fn is_stalled(&mut self) -> bool {
        let unread = rustix::io::ioctl_fionread(std::io::stderr()).unwrap_or(0);
        if unread < std::mem::replace(&mut self.unread, unread) {
            self.progress_at = Instant::now();
        }
        self.progress_at.elapsed() > PATIENCE
    }
}

fn drain(notice: fn(u64) -> String) {
    let (mut guard, mut reported): (MutexGuard<_>, u64) = (locked(&QUEUE), 0);
    loop {
        let Some(line) = guard.as_mut().and_then(|queue| queue.lines.pop_front()) else {
            guard = CHANGED.wait(guard).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        drop(guard);
        write_now(&line);
        guard = locked(&QUEUE);
        let Some(queue) = guard.as_mut() else { return };
        queue.bytes -= line.len();
        queue.progress_at = Instant::now();
        if queue.lines.is_empty() {
            if queue.dropped > reported {
                queue.push(notice(queue.dropped - reported));
                reported = queue.dropped;
            }
            CHANGED.notify_all();
        }
    }
}

/// Not through `io::Stderr`, whose lock a blocked write would keep.
fn write_now(line: &str) {
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match nix::unistd::write(std::io::stderr(), rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::EINTR) => {}
            // Another process that shares the pipe has made it non-blocking.
            Err(Errno::EAGAIN) => std::thread::sleep(POLL / 10),
            _ => return,
        }
    }
}
