//! Other processes, as `/proc` shows them.

use std::fs;
use std::time::Duration;

use crate::model::Timestamp;
use crate::model::text::one_line;

#[derive(Clone, Debug)]
pub struct Process {
    pub name: String,
    /// Real, effective, saved and file-system user.
    pub users: Vec<u32>,
    /// Up to a second early.
    pub started: Timestamp,
    pub is_zombie: bool,
    /// Threads take their numbers from the same pool, and a signal to one hits its process.
    pub is_thread: bool,
}

/// Whether `ancestor` is the parent of `pid`, or its parent's parent, and so on.
pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    // Numbers can be reused while we climb, so the climb is bounded.
    std::iter::successors(parent_of(pid), |pid| parent_of(*pid))
        .take(1024)
        .any(|parent| parent == ancestor)
}

/// `None` if there is no such process, or `/proc` hides it.
pub fn inspect(pid: u32) -> Option<Process> {
    // USER_HZ is 100 on every architecture that Linux still supports.
    const MILLIS_PER_TICK: u64 = 10;
    let status = read_proc(&format!("{pid}/status"))?;
    let stat = read_proc(&format!("{pid}/stat"))?;
    let ticks: u64 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let boot = Timestamp::from_seconds(field(&read_proc("stat")?, "btime")?.parse().ok()?);
    let by_ticks = boot + Duration::from_millis(ticks.saturating_mul(MILLIS_PER_TICK));
    // A clock set forward moves the boot time with it, but not the time when its folder was first looked at.
    let first_seen = fs::metadata(format!("/proc/{pid}"))
        .and_then(|folder| folder.modified())
        .ok()?;
    Some(Process {
        name: one_line(field(&status, "Name:")?, 64),
        users: field(&status, "Uid:")?
            .split_whitespace()
            .filter_map(|id| id.parse().ok())
            .collect(),
        started: by_ticks.min(first_seen.into()),
        is_zombie: field(&status, "State:")?.starts_with(['Z', 'X']),
        is_thread: field(&status, "Tgid:")?.parse() != Ok(pid),
    })
}

/// Whether the process has a handler for the signal.
pub fn catches(pid: u32, signal: i32) -> bool {
    is_in_mask(&format!("{pid}/status"), "SigCgt:", signal)
}

/// Whether this process ignores the signal.
pub(super) fn is_ignored(signal: i32) -> bool {
    is_in_mask("self/status", "SigIgn:", signal)
}

fn is_in_mask(file: &str, name: &str, signal: i32) -> bool {
    let mask =
        read_proc(file).and_then(|status| u128::from_str_radix(field(&status, name)?, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub(super) fn parent_of(pid: u32) -> Option<u32> {
    // The name before the parenthesis may hold anything, parentheses too.
    let stat = read_proc(&format!("{pid}/stat"))?;
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
        .filter(|parent| *parent != 0)
}

fn read_proc(file: &str) -> Option<String> {
    fs::read(format!("/proc/{file}"))
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}
