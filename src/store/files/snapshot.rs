//! `status.json`: the facts behind `status`, for users who may open neither the store nor the
//! socket.
//!
//! With 10,000 certificates that file has over 10 MB, and one renewal otherwise writes some 60 KB.
//! So on a large host the certificates that have changed since go into `status-changes.json`. To
//! find them without reading the large file, `status-index.json` has a digest of each one in it.
//!
//! Nothing here is synced: a crash can only leave an earlier snapshot or none, and neither is taken
//! for good health.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io, mem};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::model::{CertificateName, Timestamp};
use crate::os::file;
use crate::os::file::{Access, At, FileError};

const MAIN: &str = "status.json";
const CHANGES: &str = "status-changes.json";
const INDEX: &str = "status-index.json";
pub(super) const FILES: [&str; 3] = [MAIN, CHANGES, INDEX];

/// Room for 100,000 certificates with many names each.
const LIMIT: u64 = 2 << 30;
/// Fewer certificates are quickly written whole.
const MANY: usize = 200;
/// When more than one certificate in this many has changed, the changes are no longer small, and
/// the main file is written anew.
const CHANGED_SHARE: usize = 16;

/// Facts of which most belong to one certificate each.
pub trait ByCertificate: Serialize + DeserializeOwned + Hash {
    type Entry: Hash;

    fn entries(&mut self) -> &mut BTreeMap<CertificateName, Self::Entry>;
}

#[derive(Serialize, Deserialize)]
struct Changes<T> {
    /// The digest of the main file that it adds to.
    since: u64,
    /// With only the certificates that are new or have changed.
    latest: T,
}

#[derive(Serialize, Deserialize)]
struct Index {
    /// The digest of the main file that it describes.
    of: u64,
    /// For each certificate in order, a digest of its name and one of its entry.
    certificates: Vec<[u64; 2]>,
}

/// How each of the files is written.
#[derive(Serialize)]
struct WithDigest<'a, T> {
    #[serde(flatten)]
    content: &'a T,
    /// Last, so that only a file that was written to its end has it.
    digest: u64,
}

/// `last_run` becomes the main file's time, which [`written_at`] gives back. A file that already
/// holds what it should only gets that time.
pub fn write_latest(
    state: &StateDir,
    mut facts: impl ByCertificate,
    last_run: Option<Timestamp>,
) -> Result<(), FileError> {
    let [main, changes_file, index_file] = FILES.map(|name| state.path().join(name));
    let time = UNIX_EPOCH + last_run.unwrap_or_default().since(Timestamp::default());
    let digests = Digests::new();
    if facts.entries().len() < MANY {
        save(&main, &facts, digests.of(&facts), time)?;
        delete(&changes_file)?;
        return delete(&index_file);
    }

    let mut entries = mem::take(facts.entries());
    let digests_of = |(name, entry)| [digests.of(name), digests.of(entry)];
    let certificates: Vec<_> = entries.iter().map(digests_of).collect();
    let whole = digests.of(&(&facts, &certificates));

    if let Some(index) = read::<Index>(&index_file).filter(|index| index.of != whole)
        && let Some(changed) = index.few_changes(&certificates)
        && touch_if_it_has(&main, index.of, time)
    {
        let mut changed = changed.into_iter();
        entries.retain(|_, _| changed.next() == Some(true));
        *facts.entries() = entries;
        let changes = Changes {
            since: index.of,
            latest: facts,
        };
        return save(
            &changes_file,
            &changes,
            digests.of(&(whole, index.of)),
            time,
        );
    }

    *facts.entries() = entries;
    save(&main, &facts, whole, time)?;
    delete(&changes_file)?;
    let index = Index {
        of: whole,
        certificates,
    };
    save(&index_file, &index, whole, time)
}

/// `None` if there is no snapshot that can be parsed.
pub fn read_latest<T: ByCertificate>(state: &StateDir) -> Result<Option<T>, FileError> {
    // In this order, a main file that the changes do not fit is newer than they are.
    let changes = file::if_present(file::read(&state.path().join(CHANGES), LIMIT))?;
    let Some(main) = file::if_present(file::read(&state.path().join(MAIN), LIMIT))? else {
        return Ok(None);
    };
    let Ok(mut earlier) = serde_json::from_slice::<T>(&main) else {
        return Ok(None);
    };

    let changes = changes
        .and_then(|bytes| serde_json::from_slice::<Changes<T>>(&bytes).ok())
        .filter(|changes| main.ends_with(&ending(changes.since)));
    let Some(Changes { mut latest, .. }) = changes else {
        return Ok(Some(earlier));
    };

    earlier.entries().append(latest.entries());
    mem::swap(earlier.entries(), latest.entries());
    Ok(Some(latest))
}

/// When `renew` last ran, or the daemon last had news.
pub fn written_at(state: &StateDir) -> Option<Timestamp> {
    let time = fs::metadata(state.path().join(MAIN))
        .ok()?
        .modified()
        .ok()?;
    if time == UNIX_EPOCH {
        return None;
    }
    Some(time.into())
}

impl Index {
    /// For each of the `latest` certificates, whether it is new or has changed. `None` if many
    /// have, or if one is gone, which the changes cannot say.
    fn few_changes(&self, latest: &[[u64; 2]]) -> Option<Vec<bool>> {
        let mut written = self.certificates.iter().peekable();
        let mut changed = Vec::with_capacity(latest.len());
        for digests @ [name, _] in latest {
            let before = written.next_if(|[written_name, _]| written_name == name);
            changed.push(before != Some(digests));
        }

        let count = changed.iter().filter(|has_changed| **has_changed).count();
        if written.next().is_some() || count > latest.len() / CHANGED_SHARE {
            return None;
        }
        Some(changed)
    }
}

/// Digests that differ in each release, and after each boot, since a power cut may have left holes
/// in a file that was not synced.
struct Digests(DefaultHasher);

impl Digests {
    fn new() -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
        let mut hasher = DefaultHasher::new();
        (boot, env!("CARGO_PKG_VERSION")).hash(&mut hasher);
        Self(hasher)
    }

    fn of(&self, value: &impl Hash) -> u64 {
        let mut hasher = self.0.clone();
        value.hash(&mut hasher);
        hasher.finish()
    }
}

fn save(
    path: &Path,
    content: &impl Serialize,
    digest: u64,
    time: SystemTime,
) -> Result<(), FileError> {
    if touch_if_it_has(path, digest, time) {
        return Ok(());
    }

    let temporary = file::temporary_beside(path);
    let file = file::create(&temporary, b"", Access::PUBLIC)?;
    if let Err(error) = write_json(&file, &WithDigest { content, digest }) {
        let _ = fs::remove_file(&temporary);
        return Err(error).at("write", path);
    }

    // `written_at` is compared with our clock, so it is set by ours.
    let _ = file.set_modified(time);
    fs::rename(&temporary, path).at("write", path)
}

fn write_json(file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    serde_json::to_writer(&mut writer, value)?;
    writer.flush()
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&file::read(path, LIMIT).ok()?).ok()
}

fn delete(path: &Path) -> Result<(), FileError> {
    file::if_present(fs::remove_file(path).at("delete", path))?;
    Ok(())
}

/// Gives a file a new time if it has this digest and its right mode, and says whether it did.
fn touch_if_it_has(path: &Path, digest: u64, time: SystemTime) -> bool {
    let ending = ending(digest);
    let Ok(found) = path.symlink_metadata() else {
        return false;
    };
    if !found.is_file() || found.mode() & 0o777 != Access::PUBLIC.mode {
        return false;
    }
    let Ok(file) = File::open(path) else {
        return false;
    };

    let mut tail = vec![0; ending.len()];
    let start = found.len().saturating_sub(ending.len() as u64);
    file.read_exact_at(&mut tail, start).is_ok()
        && tail == ending
        && file.set_modified(time).is_ok()
}

/// The last bytes of a file with this digest.
fn ending(digest: u64) -> Vec<u8> {
    format!("\"digest\":{digest}}}").into_bytes()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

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

    /// A state directory, and the facts that are to be in it.
    struct Host {
        folder: TempDir,
        state: StateDir,
        facts: Facts,
    }

    impl Host {
        fn with(certificates: u32) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let entries = (0..certificates).map(|number| (name(number), 0)).collect();
            let host = Self {
                state: StateDir::new(folder.path()),
                folder,
                facts: Facts { entries, other: 0 },
            };
            host.write(None);
            host
        }

        fn write(&self, last_run: Option<Timestamp>) {
            write_latest(&self.state, self.facts.clone(), last_run).unwrap();
        }

        #[track_caller]
        fn assert_reads_back(&self) {
            assert_eq!(
                read_latest(&self.state).unwrap().as_ref(),
                Some(&self.facts)
            );
        }

        fn metadata(&self, name: &str) -> fs::Metadata {
            self.folder.path().join(name).metadata().unwrap()
        }
    }

    fn name(number: u32) -> CertificateName {
        format!("c{number}").parse().unwrap()
    }

    #[test]
    fn one_change_among_many_leaves_the_large_files_alone_but_for_the_time() {
        let mut host = Host::with(10_000);
        let inodes = |host: &Host| [MAIN, INDEX].map(|name| host.metadata(name).ino());
        let before = inodes(&host);
        let now = Some(Timestamp::from_seconds(1_800_000_000));

        host.facts.entries.insert(name(7), 1);
        host.facts.entries.insert(name(20_000), 1);
        host.write(now);

        assert_eq!(inodes(&host), before);
        assert!(host.metadata(CHANGES).len() < 400);
        assert_eq!(written_at(&host.state), now);
        host.assert_reads_back();
    }

    #[test]
    fn any_run_of_changes_reads_back_as_it_was_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut host = Host::with(MANY as u32 + 20);
        for _ in 0..300 {
            for _ in 0..rng.choice([0, 1, 1, 2, 90]).unwrap() {
                let name = name(rng.u32(..300));
                match rng.u32(..4) {
                    0 => _ = host.facts.entries.remove(&name),
                    1 => host.facts.other = rng.u32(..2),
                    _ => _ = host.facts.entries.insert(name, rng.u32(..2)),
                }
            }
            host.write(None);
            host.assert_reads_back();
        }
    }

    #[test]
    fn changes_to_an_earlier_main_file_are_ignored() {
        let mut host = Host::with(1000);
        let path = host.folder.path().join(CHANGES);
        host.facts.entries.insert(name(7), 1);
        host.write(None);
        let outdated = fs::read(&path).unwrap();
        for value in host.facts.entries.values_mut() {
            *value = 2;
        }
        host.write(None);

        for left_behind in [&outdated[..], &outdated[..40]] {
            fs::write(&path, left_behind).unwrap();
            host.assert_reads_back();
        }
    }

    /// They tell the first run after an upgrade what was retired.
    #[test]
    fn the_files_of_format_1_are_read() {
        let mut host = Host::with(2);
        let main = r#"{"entries":{"c0":0,"c1":0},"other":0,"parts":[1,2],"digest":5}"#;
        let changes =
            r#"{"since":5,"changed_parts":[1],"latest":{"entries":{"c1":1},"other":0},"digest":6}"#;
        fs::write(host.folder.path().join(MAIN), main).unwrap();
        fs::write(host.folder.path().join(CHANGES), changes).unwrap();

        host.facts.entries.insert(name(1), 1);
        host.assert_reads_back();
    }
}
