use std::fs;

use super::database::Database;
use super::worker::{CallLength, Worker};
use super::*;

fn put(key: &str) -> Vec<Change> {
    vec![Change::put(key.into(), b"value".into())]
}

fn is_answering(worker: &mut Worker) -> bool {
    worker.call(CallLength::Short, |_| Ok(())).is_ok()
}

async fn keys(sled: &Sled) -> Vec<String> {
    let entries = sled.scan("").await.unwrap();
    entries.into_iter().map(|(key, _)| key).collect()
}

#[test]
fn a_call_that_is_stuck_in_sled_is_abandoned_and_its_lock_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let shared = Arc::new(Shared::new(&folder.path().join("store")));
    let mut worker = Worker::new(shared.clone());
    let write_old = |database: &mut Database| {
        database.write(put("old"))?;
        database.flush(Durability::Now)
    };
    worker.call(CallLength::Short, write_old).unwrap();

    let (release, stuck) = mpsc::channel::<()>();
    let (has_entered, entered) = mpsc::channel();
    let hang =
        move |database: &mut Database| database.read(|_| Ok((has_entered.send(()), stuck.recv())));
    let patience = std::mem::replace(&mut worker.patience, Duration::from_millis(200));
    let error = worker.call(CallLength::Short, hang).unwrap_err();
    assert!(error.to_string().contains("did not answer"));

    // On a busy machine, it may not have been inside sled at its deadline.
    entered.recv().unwrap();
    if shared.generation() == 0 {
        assert!(!is_answering(&mut worker));
    }
    assert_eq!(shared.generation(), 1);

    worker.patience = patience;
    let written = worker.call(CallLength::Short, |database| database.write(put("new")));
    assert_eq!(written, Ok(true));

    drop(release);
    let count = |database: &mut Database| database.read(|db| Ok(db.len()));
    assert_eq!(worker.call(CallLength::Short, count), Ok(2));
}

#[test]
fn a_call_that_waits_for_the_disk_gets_no_second_thread() {
    let folder = tempfile::tempdir().unwrap();
    let shared = Arc::new(Shared::new(&folder.path().join("store")));
    let mut worker = Worker::new(shared.clone());
    let (release, stuck) = mpsc::channel::<()>();

    let patience = std::mem::replace(&mut worker.patience, Duration::from_millis(10));
    let waited = worker.call(CallLength::Short, move |_| Ok(stuck.recv()));
    assert!(waited.is_err());
    worker.patience = patience;
    assert!(!is_answering(&mut worker));

    drop(release);
    while !is_answering(&mut worker) {
        thread::yield_now();
    }
    assert_eq!(shared.generation(), 0);
}

#[tokio::test]
async fn a_store_that_is_deleted_or_replaced_is_noticed_and_opened_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state/store");
    let other_path = folder.path().join("other");
    let other = Sled::at(&other_path).unwrap();
    other.write(put("other"), Durability::Now).await.unwrap();
    drop(other);

    let sled = Sled::at(&path).unwrap();
    sled.write(put("first"), Durability::Now).await.unwrap();
    assert_eq!(sled.generation(), 0);

    for (replacement, expected) in [
        (None, &["next"][..]),
        (Some(&other_path), &["next", "other"]),
    ] {
        let generation = sled.generation();
        fs::remove_dir_all(&path).unwrap();
        if let Some(replacement) = replacement {
            fs::rename(replacement, &path).unwrap();
        }

        assert!(sled.write(put("lost"), Durability::Now).await.is_err());
        assert!(sled.generation() > generation);
        assert_eq!(sled.write(put("next"), Durability::Now).await, Ok(true));
        assert_eq!(keys(&sled).await, expected);
    }

    // The first read notices the loss, and the second must not make a new state directory.
    fs::remove_dir_all(folder.path().join("state")).unwrap();
    assert!(sled.read("next").await.is_err());
    assert!(sled.read("next").await.is_err());
    assert!(!folder.path().join("state").exists());
}

#[tokio::test]
async fn a_store_that_another_has_open_is_not_taken_for_a_damaged_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let first = Sled::at(&path).unwrap();
    first.write(put("key"), Durability::Now).await.unwrap();

    let refusal = Sled::at(&path).unwrap().read("key").await;

    assert_eq!(refusal, Err(StoreError::Locked { path: path.clone() }));
    assert!(first.read("key").await.unwrap().is_some());
    assert!(!path.with_extension("damaged").exists());
}
