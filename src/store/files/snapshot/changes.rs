//! The certificates that have changed since `status.json` was written.
//!
//! Certificates fall into parts by their names, and `status.json` ends with a digest of each part. So any process can
//! tell which parts have changed without reading the rest. The second file holds those parts whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{LIMIT, Snapshot, digest, path, save, touch_if_it_has, write_as_of};
use crate::model::{CertificateName, Timestamp};
use crate::os::file;
use crate::os::file::{At, FileError};
use crate::store::files::StateDir;

pub const CHANGES: &str = "status-changes.json";
const PARTS: usize = 1024;
/// Fewer certificates are quickly written whole.
const MANY: usize = 200;
/// With more, the second file is no longer small, and the first is written anew.
const MOST_CHANGED: usize = PARTS / 16;
/// Room for the digests.
const TAIL_BYTES: u64 = 22 * PARTS as u64 + 64;

/// Facts of which most belong to one certificate each.
pub trait ByCertificate: Serialize + DeserializeOwned + Hash {
    type Entry: Hash;

    fn entries(&mut self) -> &mut BTreeMap<CertificateName, Self::Entry>;
}

/// The end of `status.json`.
#[derive(Deserialize)]
struct Tail {
    parts: Vec<u64>,
    digest: u64,
}

#[derive(Serialize, Deserialize)]
struct Changes<T> {
    /// The digest of the `status.json` that it adds to.
    since: u64,
    changed_parts: Vec<usize>,
    /// With the certificates of those parts only.
    latest: T,
}

pub fn write_latest(
    state: &StateDir,
    mut facts: impl ByCertificate,
    last_run: Option<Timestamp>,
) -> Result<(), FileError> {
    let (main, second) = (path(state), state.path().join(CHANGES));
    let drop_changes =
        || file::if_present(std::fs::remove_file(&second).at("delete", &second)).map(drop);
    if facts.entries().len() < MANY {
        return write_as_of(state, &facts, last_run).and_then(|()| drop_changes());
    }
    let mut entries = std::mem::take(facts.entries());
    let parts = digests(&entries);
    let whole = digest(&(&facts, &parts));
    let time = UNIX_EPOCH + last_run.unwrap_or_default().since(Timestamp::default());
    if let Some(written) =
        read_tail(&main).filter(|it| it.digest != whole && it.parts.len() == PARTS)
    {
        let changed_parts: Vec<_> = (0..PARTS)
            .filter(|part| written.parts[*part] != parts[*part])
            .collect();
        if changed_parts.len() <= MOST_CHANGED
            && touch_if_it_has(&main, written.digest, time).is_some()
        {
            entries.retain(|name, _| changed_parts.binary_search(&part_of(name)).is_ok());
            *facts.entries() = entries;
            let changes = Changes {
                since: written.digest,
                changed_parts,
                latest: facts,
            };
            return save(
                &second,
                &Snapshot {
                    facts: &changes,
                    parts: &[],
                    digest: digest(&(whole, written.digest)),
                },
                last_run,
            );
        }
    }
    *facts.entries() = entries;
    save(
        &main,
        &Snapshot {
            facts: &facts,
            parts: &parts,
            digest: whole,
        },
        last_run,
    )
    .and_then(|()| drop_changes())
}

pub fn read_latest<T: ByCertificate>(state: &StateDir) -> Result<Option<T>, FileError> {
    // In this order, a `status.json` that the changes do not fit is newer than they are.
    let changes = file::if_present(file::read(&state.path().join(CHANGES), LIMIT))?;
    let Some(main) = file::if_present(file::read(&path(state), LIMIT))? else {
        return Ok(None);
    };
    let Ok(mut earlier) = serde_json::from_slice::<T>(&main) else {
        return Ok(None);
    };
    let changes = changes.and_then(|bytes| serde_json::from_slice::<Changes<T>>(&bytes).ok());
    let Some(mut changes) =
        changes.filter(|it| parse_tail(&main).is_some_and(|tail| tail.digest == it.since))
    else {
        return Ok(Some(earlier));
    };
    earlier
        .entries()
        .retain(|name, _| changes.changed_parts.binary_search(&part_of(name)).is_err());
    changes.latest.entries().append(earlier.entries());
    Ok(Some(changes.latest))
}

fn digests(entries: &BTreeMap<CertificateName, impl Hash>) -> Vec<u64> {
    let mut fresh = DefaultHasher::new();
    // So that no part of a file from before the last boot is relied on.
    digest(&()).hash(&mut fresh);
    let mut parts = vec![fresh; PARTS];
    entries
        .iter()
        .for_each(|entry| entry.hash(&mut parts[part_of(entry.0)]));
    parts.iter().map(Hasher::finish).collect()
}

/// The same in every release, since the reader may be of another than the writer.
fn part_of(name: &CertificateName) -> usize {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_str().as_bytes());
    digest
        .as_ref()
        .first_chunk()
        .map_or(0, |bytes| usize::from(u16::from_be_bytes(*bytes)) % PARTS)
}

fn read_tail(path: &Path) -> Option<Tail> {
    let length = path
        .symlink_metadata()
        .ok()
        .filter(|found| found.is_file())?
        .len();
    let start = length.saturating_sub(TAIL_BYTES);
    let mut end = vec![0; (length - start) as usize];
    File::open(path).ok()?.read_exact_at(&mut end, start).ok()?;
    parse_tail(&end)
}

fn parse_tail(json: &[u8]) -> Option<Tail> {
    const KEY: &[u8] = b"\"parts\":";
    let start = json.windows(KEY.len()).rposition(|it| it == KEY)?;
    serde_json::from_slice(&[b"{", &json[start..]].concat()).ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
    struct Facts {
        entries: BTreeMap<CertificateName, u32>,
        other: u32,
    }

    impl ByCertificate for Facts {
        type Entry = u32;

        fn entries(&mut self) -> &mut BTreeMap<CertificateName, u32> {
            &mut self.entries
        }
    }

    fn name(number: u32) -> CertificateName {
        format!("c{number}").parse().unwrap()
    }

    fn written(count: u32) -> (tempfile::TempDir, StateDir, Facts) {
        let folder = tempfile::tempdir().unwrap();
        let (state, facts) = (
            StateDir::new(folder.path()),
            Facts {
                entries: (0..count).map(|n| (name(n), 0)).collect(),
                other: 0,
            },
        );
        write_latest(&state, facts.clone(), None).unwrap();
        (folder, state, facts)
    }

    #[test]
    fn one_change_among_many_leaves_the_main_file_alone_but_for_its_time() {
        let (_folder, state, mut facts) = written(3000);
        let (inode, now) = (
            path(&state).metadata().unwrap().ino(),
            Timestamp::from_seconds(1_800_000_000),
        );
        facts.entries.insert(name(7), 1);

        write_latest(&state, facts.clone(), Some(now)).unwrap();

        assert_eq!(path(&state).metadata().unwrap().ino(), inode);
        assert!(state.path().join(CHANGES).metadata().unwrap().len() < 400);
        assert_eq!(
            (
                read_latest(&state).unwrap(),
                crate::store::files::snapshot::written_at(&state)
            ),
            (Some(facts), Some(now))
        );
    }

    #[test]
    fn any_run_of_changes_reads_back_as_it_was_written() {
        let (mut rng, (_folder, state, mut facts)) =
            (fastrand::Rng::with_seed(1), written(MANY as u32 + 20));
        for _ in 0..300 {
            for _ in 0..rng.choice([0, 1, 1, 2, 90]).unwrap() {
                match rng.u32(..4) {
                    0 => drop(facts.entries.remove(&name(rng.u32(..300)))),
                    1 => facts.other = rng.u32(..2),
                    _ => drop(facts.entries.insert(name(rng.u32(..300)), rng.u32(..2))),
                }
            }
            write_latest(&state, facts.clone(), None).unwrap();
            assert_eq!(read_latest(&state).unwrap().as_ref(), Some(&facts));
        }
    }

    #[test]
    fn changes_to_an_earlier_main_file_are_ignored() {
        let (_folder, state, mut facts) = written(1000);
        facts.entries.insert(name(7), 1);
        write_latest(&state, facts.clone(), None).unwrap();
        let outdated = std::fs::read(state.path().join(CHANGES)).unwrap();
        facts.entries.values_mut().for_each(|value| *value = 2);
        write_latest(&state, facts.clone(), None).unwrap();

        for left_behind in [&outdated[..], &outdated[..40]] {
            std::fs::write(state.path().join(CHANGES), left_behind).unwrap();
            assert_eq!(read_latest(&state).unwrap().as_ref(), Some(&facts));
        }
    }
}
