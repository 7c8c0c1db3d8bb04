//! Standard error, written by a thread of its own, so that a reader that has stopped reading stalls
//! nothing else.
//!
//! tracing-appender does not fit here. It allocates its whole queue at the start, so a queue that
//! holds a burst of lines would double an idle daemon's memory. It also cannot tell a slow reader
//! from a stalled one: at the exit it waits one second for either, and the other lines are lost.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;

use super::sync::locked;

/// A reader that takes nothing for this long counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// Bytes that may wait for a slow reader: all that the first issuance of 10,000 certificates logs.
const SLOW_READER_LIMIT: usize = 16 << 20;
/// Bytes that may wait for a stalled reader.
const STALLED_READER_LIMIT: usize = 16 << 10;
/// How often `flush` looks whether the reader has stalled.
const FLUSH_POLL: Duration = Duration::from_millis(100);
/// The pause before another try at a full pipe that does not block.
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(10);

/// `None` until the writing thread runs.
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static QUEUE_CHANGED: Condvar = Condvar::new();

/// Words the line that says how many lines were dropped.
type DropNotice = fn(u64) -> String;

/// Waits for the last lines when it is dropped.
#[must_use]
pub struct FlushGuard;

impl Drop for FlushGuard {
    fn drop(&mut self) {
        flush();
    }
}

/// Starts the writing thread. Until then, or if there is no thread to be had, `write` blocks.
pub fn in_background(notice: DropNotice) -> FlushGuard {
    let mut queue = locked(&QUEUE);
    if queue.is_none() {
        let writer = thread::Builder::new().name("log".into());
        if writer.spawn(move || write_queued_lines(notice)).is_ok() {
            *queue = Some(Queue::new());
        }
    }
    FlushGuard
}

pub fn write(line: String) {
    match locked(&QUEUE).as_mut() {
        Some(queue) => queue.push(line),
        None => write_now(&line),
    }
    QUEUE_CHANGED.notify_all();
}

/// Waits until all is written, for as long as the reader goes on reading.
pub fn flush() {
    let mut guard = locked(&QUEUE);
    while let Some(queue) = guard.as_mut()
        && queue.unwritten_bytes > 0
        && !queue.is_reader_stalled()
    {
        (guard, _) = QUEUE_CHANGED
            .wait_timeout(guard, FLUSH_POLL)
            .unwrap_or_else(PoisonError::into_inner);
    }
}

pub fn dropped_lines() -> u64 {
    locked(&QUEUE).as_ref().map_or(0, |queue| queue.dropped)
}

struct Queue {
    lines: VecDeque<String>,
    /// Those of `lines`, and of the line that is being written.
    unwritten_bytes: usize,
    dropped: u64,
    /// How many of the dropped lines a notice has told of.
    reported: u64,
    /// When the reader last took something, or had nothing to take.
    progress_at: Instant,
    /// What the pipe held at the last look.
    bytes_in_pipe: u64,
}

impl Queue {
    fn new() -> Self {
        Self {
            lines: VecDeque::new(),
            unwritten_bytes: 0,
            dropped: 0,
            reported: 0,
            progress_at: Instant::now(),
            bytes_in_pipe: 0,
        }
    }

    fn push(&mut self, line: String) {
        if self.unwritten_bytes == 0 {
            self.progress_at = Instant::now();
        } else if self.is_full() {
            self.dropped += 1;
            return;
        }

        self.unwritten_bytes += line.len();
        self.lines.push_back(line);
    }

    /// The reader is looked at for every line that has to wait, so that a stall is timed from its
    /// start.
    fn is_full(&mut self) -> bool {
        if self.is_reader_stalled() {
            self.unwritten_bytes > STALLED_READER_LIMIT
        } else {
            self.unwritten_bytes > SLOW_READER_LIMIT
        }
    }

    /// A full pipe lets its writer go on only when a whole page is free, so a slow reader shows in
    /// the pipe's level alone.
    fn is_reader_stalled(&mut self) -> bool {
        let bytes_in_pipe = rustix::io::ioctl_fionread(io::stderr()).unwrap_or(0);
        if bytes_in_pipe < self.bytes_in_pipe {
            self.progress_at = Instant::now();
        }
        self.bytes_in_pipe = bytes_in_pipe;

        self.progress_at.elapsed() > STALLED_AFTER
    }

    /// Dropped lines are reported once the reader has caught up.
    fn mark_written(&mut self, line: &str, notice: DropNotice) {
        self.unwritten_bytes -= line.len();
        self.progress_at = Instant::now();
        if !self.lines.is_empty() {
            return;
        }

        if self.dropped > self.reported {
            self.push(notice(self.dropped - self.reported));
            self.reported = self.dropped;
        }
        QUEUE_CHANGED.notify_all();
    }
}

fn write_queued_lines(notice: DropNotice) {
    loop {
        let line = next_line(locked(&QUEUE));
        write_now(&line);
        if let Some(queue) = locked(&QUEUE).as_mut() {
            queue.mark_written(&line, notice);
        }
    }
}

fn next_line(mut guard: MutexGuard<'_, Option<Queue>>) -> String {
    loop {
        if let Some(line) = guard.as_mut().and_then(|queue| queue.lines.pop_front()) {
            return line;
        }
        guard = QUEUE_CHANGED
            .wait(guard)
            .unwrap_or_else(PoisonError::into_inner);
    }
}

/// This bypasses the lock of `io::Stderr`, which a blocked write would keep.
fn write_now(line: &str) {
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match rustix::io::write(io::stderr(), rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::INTR) => {}
            // Another process that shares the pipe has made it non-blocking.
            Err(Errno::AGAIN) => thread::sleep(FULL_PIPE_PAUSE),
            _ => return,
        }
    }
}
