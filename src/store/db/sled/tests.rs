use std::fs;

use super::*;

fn put(key: &str) -> Vec<Change> {
    vec![Change::put(key.into(), b"value".into())]
}

#[test]
fn a_call_that_is_stuck_in_sled_is_abandoned_and_its_lock_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let shared = Arc::new(Shared::new(&folder.path().join("store")));
    let mut worker = Worker::new(shared.clone());
    worker
        .call(Length::Short, |database| {
            database
                .write(put("old"))
                .and_then(|_| database.flush(Durability::Now))
        })
        .unwrap();

    let ((release, stuck), (has_entered, entered)) = (mpsc::channel::<()>(), mpsc::channel());
    let patience = std::mem::replace(&mut worker.patience, Duration::from_millis(200));
    let hang =
        move |database: &mut Database| database.read(|_| Ok((has_entered.send(()), stuck.recv())));
    assert!(
        worker
            .call(Length::Short, hang)
            .unwrap_err()
            .to_string()
            .contains("did not answer")
    );
    entered.recv().unwrap();
    // On a busy machine, it may not have been inside sled at its deadline.
    if shared.generation() == 0 {
        assert!(worker.call(Length::Short, |_| Ok(())).is_err());
    }
    assert_eq!(shared.generation(), 1);

    worker.patience = patience;
    assert_eq!(
        worker.call(Length::Short, |database| database.write(put("new"))),
        Ok(true)
    );
    drop(release);
    assert_eq!(
        worker.call(Length::Short, |database| database.read(|db| Ok(db.len()))),
        Ok(2)
    );
}

#[test]
fn a_call_that_waits_for_the_disk_gets_no_second_thread() {
    let folder = tempfile::tempdir().unwrap();
    let shared = Arc::new(Shared::new(&folder.path().join("store")));
    let (mut worker, (release, stuck)) = (Worker::new(shared.clone()), mpsc::channel::<()>());
    let patience = std::mem::replace(&mut worker.patience, Duration::from_millis(10));
    assert!(
        worker
            .call(Length::Short, move |_| Ok(stuck.recv()))
            .is_err()
    );
    worker.patience = patience;
    assert!(worker.call(Length::Short, |_| Ok(())).is_err());

    drop(release);
    while worker.call(Length::Short, |_| Ok(())).is_err() {
        std::thread::yield_now();
    }
    assert_eq!(shared.generation(), 0);
}

#[tokio::test]
async fn a_store_that_is_deleted_or_replaced_is_noticed_and_opened_again() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (
        folder.path().join("state/store"),
        folder.path().join("other"),
    );
    Sled::at(&other)
        .unwrap()
        .write(put("other"), Durability::Now)
        .await
        .unwrap();
    let sled = Sled::at(&path).unwrap();
    sled.write(put("first"), Durability::Now).await.unwrap();
    assert_eq!(sled.generation(), 0);

    for (replacement, expected) in [(None, &["next"][..]), (Some(&other), &["next", "other"])] {
        let generation = sled.generation();
        fs::remove_dir_all(&path).unwrap();
        replacement
            .map(|other| fs::rename(other, &path))
            .transpose()
            .unwrap();
        assert!(sled.write(put("lost"), Durability::Now).await.is_err());
        assert!(sled.generation() > generation);
        assert_eq!(sled.write(put("next"), Durability::Now).await, Ok(true));
        assert_eq!(
            sled.scan("")
                .await
                .unwrap()
                .iter()
                .map(|(key, _)| key)
                .collect::<Vec<_>>(),
            expected
        );
    }

    fs::remove_dir_all(folder.path().join("state")).unwrap();
    for _ in 0..2 {
        assert!(sled.read("next").await.is_err());
    }
    assert!(!folder.path().join("state").exists());
}

#[tokio::test]
async fn a_store_that_another_has_open_is_not_taken_for_a_damaged_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let first = Sled::at(&path).unwrap();
    first.write(put("key"), Durability::Now).await.unwrap();
    assert!(
        Sled::at(&path)
            .unwrap()
            .read("key")
            .await
            .unwrap_err()
            .to_string()
            .contains("another process")
    );
    assert!(first.read("key").await.unwrap().is_some() && !path.with_extension("damaged").exists());
}
