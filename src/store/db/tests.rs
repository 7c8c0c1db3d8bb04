use std::path::Path;

use super::*;
use crate::model::{Attempt, Issued, Revision};
use crate::plan::tests::{DAY, Scene};

fn put(key: &str, expect: Expect, value: Option<&str>) -> Change {
    Change {
        key: key.into(),
        expect,
        value: value.map(Into::into),
    }
}

async fn load(kv: &Arc<Memory>) -> Store {
    Store::load(kv.clone(), Arc::new(crate::os::now))
        .await
        .unwrap()
}

fn issued_and_attempt() -> (CertificateName, Issued, Attempt) {
    let scene = Scene::new(DAY, "");
    let issued = scene.record.current.unwrap();
    let Issued {
        revision,
        request,
        issuer,
        directory,
        ..
    } = issued.clone();
    let (reason, opened_at) = ("a test".into(), scene.start);
    let attempt = Attempt {
        number: 0,
        revision,
        reason,
        opened_at,
        request,
        issuer,
        directory,
        endpoint: None,
        early: 0,
        order: None,
        finalized_at: None,
    };
    (scene.name, issued, attempt)
}

/// The simulation's map stands in for sled, so the two must answer alike.
#[tokio::test]
async fn sled_and_the_map_behave_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let (map, mut sled) = (
        Memory::default(),
        Sled::at(&folder.path().join("store")).unwrap(),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let (keys, values) = (
        ["a/1", "a/2", "a0", "b/1", "é"],
        [None, Some("x"), Some("y"), Some("")],
    );
    let mut outcomes = HashSet::new();
    for round in 0..600 {
        let change = |rng: &mut fastrand::Rng| {
            let expect = if rng.bool() {
                Expect::Anything
            } else {
                Expect::Exactly(values[rng.usize(..4)].map(Into::into))
            };
            put(keys[rng.usize(..5)], expect, values[rng.usize(..4)])
        };
        let changes: Vec<_> = (0..rng.usize(..4)).map(|_| change(&mut rng)).collect();
        let durability = if round % 20 == 0 {
            Durability::Now
        } else {
            Durability::Soon
        };
        let applied = map.write(changes.clone(), durability).await;
        assert_eq!(sled.write(changes, durability).await, applied);
        outcomes.insert(applied.unwrap());
        if round % 200 == 0 {
            drop(sled);
            sled = Sled::at(&folder.path().join("store")).unwrap();
        }
        let (key, prefix) = (keys[rng.usize(..5)], ["", "a", "a/", "c"][rng.usize(..4)]);
        assert_eq!(sled.read(key).await, map.read(key).await);
        assert_eq!(sled.scan(prefix).await, map.scan(prefix).await);
    }
    assert_eq!(
        outcomes.len(),
        2,
        "both conflicts and successes are to be compared"
    );
}

#[tokio::test]
async fn a_migration_larger_than_a_segment_is_one_batch() {
    let folder = tempfile::tempdir().unwrap();
    let contents: Export = (0..2000)
        .map(|number| (format!("key/{number}"), "x".repeat(500).into()))
        .collect();
    let sled = Sled::at(&folder.path().join("store")).unwrap();
    import(&sled, &contents).await.unwrap();
    let rewrite: Migration = |export| {
        export
            .values_mut()
            .for_each(|value| *value = "y".repeat(500).into());
        Ok(())
    };
    migrate(&sled, 1, &[rewrite]).await.unwrap();
    drop(sled);
    let after = export(&Sled::at(&folder.path().join("store")).unwrap())
        .await
        .unwrap();
    assert_eq!(
        (
            after
                .values()
                .filter(|value| **value == "y".repeat(500))
                .count(),
            &after["format"]
        ),
        (2000, &2.into())
    );
}

#[tokio::test]
async fn damage_in_a_store_too_large_to_check_is_found_by_its_reader() {
    let folder = tempfile::tempdir().unwrap();
    let (path, value) = (folder.path().join("store"), "x".repeat(500));
    let contents: Export = (0..10_000)
        .map(|number| (format!("key/{number}"), value.as_str().into()))
        .collect();
    import(&Sled::at(&path).unwrap(), &contents).await.unwrap();
    // Opened once more, so that sled's snapshot covers the whole log and its recovery reads none of it.
    assert_eq!(
        Sled::at(&path).unwrap().scan("key/").await.unwrap().len(),
        10_000
    );
    let log = std::fs::read(path.join("db")).unwrap();
    assert!(log.len() > 4 << 20);
    std::fs::write(path.join("db"), flip_values(log)).unwrap();

    let sled = Sled::at(&path).unwrap();
    assert_eq!(sled.scan("key/").await, Ok(Vec::new()));
    assert_eq!(
        sled.write(vec![put("a", Expect::Anything, Some("b"))], Durability::Now)
            .await,
        Ok(true)
    );
    assert!(path.with_extension("damaged").is_dir());
}

/// Changes what is stored, and leaves sled's headers whole.
fn flip_values(mut log: Vec<u8>) -> Vec<u8> {
    log.chunks_exact_mut(64)
        .filter(|chunk| **chunk == [b'x'; 64])
        .for_each(|chunk| chunk[0] = b'y');
    log
}

#[tokio::test]
async fn one_revision_gets_one_attempt_and_one_commit() {
    let (store, (name, issued, attempt)) = (load(&Arc::default()).await, issued_and_attempt());
    let open = || store.open_attempt(&name, &attempt, Path::new("/etc/config.toml"));
    assert_eq!(open().await, Ok(()));
    assert_eq!(open().await, Err(StoreError::Outdated));
    assert_eq!(store.commit(&name, &issued, None).await, Ok(()));
    assert_eq!(open().await, Err(StoreError::Outdated));
    assert_eq!(
        store.commit(&name, &issued, None).await,
        Err(StoreError::Outdated)
    );
    assert_eq!(
        (store.record(&name).counter, &store.record(&name).attempt),
        (Revision(1), &None)
    );
}

#[tokio::test]
async fn the_comparison_is_with_the_database_and_not_with_memory() {
    let (kv, (name, _, attempt)) = (Arc::default(), issued_and_attempt());
    let (one, stale) = (load(&kv).await, load(&kv).await);
    assert_eq!(
        one.open_attempt(&name, &attempt, Path::new("/")).await,
        Ok(())
    );
    assert_eq!(
        stale.open_attempt(&name, &attempt, Path::new("/")).await,
        Err(StoreError::Outdated)
    );
    assert_eq!(stale.record(&name), one.record(&name));
}

#[tokio::test]
async fn an_unreadable_record_is_set_aside_and_stops_nothing() {
    let (kv, (name, issued, _)) = (Arc::<Memory>::default(), issued_and_attempt());
    kv.write(
        vec![put(
            "certificate/web",
            Expect::Anything,
            Some("{\"counter\": \"?"),
        )],
        Durability::Now,
    )
    .await
    .unwrap();
    let store = load(&kv).await;
    assert_eq!(
        kv.read("unreadable/certificate/web")
            .await
            .unwrap()
            .unwrap(),
        b"{\"counter\": \"?"
    );
    assert_eq!(store.commit(&name, &issued, None).await, Ok(()));
}

#[tokio::test]
async fn history_keeps_the_latest_events_and_goes_with_its_record() {
    let (kv, (name, issued, _)) = (Arc::default(), issued_and_attempt());
    let store = load(&kv).await;
    for number in 1..=100 {
        store
            .commit(
                &name,
                &Issued {
                    revision: Revision(number),
                    ..issued.clone()
                },
                None,
            )
            .await
            .unwrap();
    }
    let revisions: Vec<_> = store
        .history(&name)
        .await
        .unwrap()
        .iter()
        .map(|event| event.revision.0)
        .collect();
    assert_eq!(revisions, (37..=100).collect::<Vec<_>>());
    store.forget(&name).await.unwrap();
    assert_eq!(kv.scan("").await.unwrap(), []);
}
