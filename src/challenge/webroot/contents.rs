//! Reading and writing a response's file, in a folder that others can write to.

use std::io;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use crate::os::file::Access;
use crate::os::safe_path::Dir;

const READABLE_BY_ALL: u32 = 0o044;

/// What lies under a token's name.
#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    Missing,
    Complete,
    /// What a crash leaves: the start of the response, or all of it without its mode.
    Unfinished,
    Foreign,
}

pub fn inspect(folder: &Dir, token: &str, expected: &str) -> io::Result<Contents> {
    let metadata = match folder.metadata(token) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Contents::Missing),
        metadata => metadata?,
    };
    let expected_length = expected.len() as u64;
    if !metadata.is_file() || metadata.len() > expected_length {
        return Ok(Contents::Foreign);
    }

    let mut found = Vec::new();
    let file = folder.open_entry(token, OFlags::RDONLY, 0)?;
    file.take(expected_length + 1).read_to_end(&mut found)?;

    let is_readable = metadata.mode() & READABLE_BY_ALL == READABLE_BY_ALL;
    if found == expected.as_bytes() && is_readable {
        Ok(Contents::Complete)
    } else if expected.as_bytes().starts_with(&found) {
        Ok(Contents::Unfinished)
    } else {
        Ok(Contents::Foreign)
    }
}

/// Never writes into a file that exists: that may be a hard link to another.
pub fn create(folder: &Dir, token: &str, text: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = folder.open_entry(token, flags, Access::PUBLIC.mode)?;
    Access::PUBLIC.apply(&file)?;
    file.write_all(text.as_bytes())
}
