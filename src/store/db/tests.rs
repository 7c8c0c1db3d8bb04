use std::collections::HashSet;
use std::fs;

use super::*;
use crate::model::{Attempt, Draft, EventKind, Issued, Request, Revision};
use crate::os;
use crate::plan::issuance::attempt;

fn web() -> CertificateName {
    "web".parse().unwrap()
}

async fn load(kv: &Arc<Memory>) -> Store {
    Store::load(kv.clone(), Arc::new(os::now)).await.unwrap()
}

/// Opens an attempt at the first revision.
async fn open_attempt(store: &Store) -> Result<(), StoreError> {
    let first = Attempt {
        number: 7,
        revision: Revision(1),
        reason: "a test".into(),
        opened_at: Timestamp::default(),
        request: Request::default(),
        issuer: "local".into(),
        directory: String::new(),
        endpoint: None,
        early: 0,
        order: None,
        finalized_at: None,
    };
    let open = |draft: &mut Draft| attempt::open(draft, &first, Path::new("/etc/config.toml"));
    store.try_update(&web(), Durability::Now, open).await
}

async fn commit(store: &Store, revision: u64) -> Result<(), StoreError> {
    let issued = Issued {
        revision: Revision(revision),
        request: Request::default(),
        issuer: "local".into(),
        directory: String::new(),
        serial: "01".into(),
        not_before: Timestamp::default(),
        not_after: Timestamp::default(),
        obtained_at: Timestamp::default(),
        fingerprint: Default::default(),
        ari_id: None,
        early: 0,
        adopted: false,
        ranks_at: None,
    };
    let commit = |draft: &mut Draft| attempt::commit(draft, issued.revision, &issued, None);
    store.try_update(&web(), Durability::Soon, commit).await
}

/// This many values of 500 `x`.
fn filler(count: u32) -> Export {
    (0..count)
        .map(|number| (format!("key/{number}"), "x".repeat(500).into()))
        .collect()
}

const KEYS: [&str; 5] = ["a/1", "a/2", "a0", "b/1", "é"];

fn random_change(rng: &mut fastrand::Rng) -> Change {
    let value = |rng: &mut fastrand::Rng| {
        let values = [None, Some("x"), Some("y"), Some("")];
        rng.choice(values).unwrap().map(Vec::from)
    };
    let expect = if rng.bool() {
        Expect::Anything
    } else {
        Expect::Exactly(value(rng))
    };

    Change {
        key: rng.choice(KEYS).unwrap().into(),
        expect,
        value: value(rng),
    }
}

/// The simulation's map stands in for sled, so the two must answer alike.
#[tokio::test]
async fn sled_and_the_map_behave_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let map = Memory::default();
    let mut sled = Sled::at(&path).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut outcomes = HashSet::new();

    for round in 0..600 {
        let changes: Vec<_> = (0..rng.usize(..4))
            .map(|_| random_change(&mut rng))
            .collect();
        let durability = match round % 20 {
            0 => Durability::Now,
            _ => Durability::Soon,
        };
        let applied = map.write(changes.clone(), durability).await;
        assert_eq!(sled.write(changes, durability).await, applied);
        outcomes.insert(applied.unwrap());

        if round % 200 == 0 {
            drop(sled);
            sled = Sled::at(&path).unwrap();
        }

        let key = rng.choice(KEYS).unwrap();
        let prefix = rng.choice(["", "a", "a/", "c"]).unwrap();
        assert_eq!(sled.read(key).await, map.read(key).await);
        assert_eq!(sled.scan(prefix).await, map.scan(prefix).await);
        assert_eq!(
            sled.scan_after(prefix, key, 2).await,
            map.scan_after(prefix, key, 2).await
        );
    }
    assert_eq!(outcomes.len(), 2, "both conflicts and successes count");
}

#[tokio::test]
async fn a_migration_larger_than_a_segment_is_one_batch() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let sled = Sled::at(&path).unwrap();
    import(&sled, &filler(2000)).await.unwrap();
    let rewrite: Migration = |export| {
        for value in export.values_mut() {
            *value = "y".repeat(500).into();
        }
        Ok(())
    };

    migrate(&sled, 1, &[rewrite]).await.unwrap();
    drop(sled);

    let after = export(&Sled::at(&path).unwrap()).await.unwrap();
    let rewritten = after.values().filter(|value| **value == "y".repeat(500));
    assert_eq!(rewritten.count(), 2000);
    assert_eq!(after["format"], 2);
}

#[tokio::test]
async fn damage_in_a_store_too_large_to_check_is_found_by_its_reader() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    import(&Sled::at(&path).unwrap(), &filler(10_000))
        .await
        .unwrap();
    // Opened once more, so that sled's snapshot covers the whole log, and its recovery reads none
    // of it.
    let entries = Sled::at(&path).unwrap().scan("key/").await.unwrap();
    assert_eq!(entries.len(), 10_000);

    // This changes the values, and leaves sled's headers whole.
    let mut log = fs::read(path.join("db")).unwrap();
    assert!(log.len() > 4 << 20);
    for chunk in log.chunks_exact_mut(64) {
        if *chunk == [b'x'; 64] {
            chunk[0] = b'y';
        }
    }
    fs::write(path.join("db"), log).unwrap();

    let sled = Sled::at(&path).unwrap();
    assert_eq!(sled.scan("key/").await, Ok(Vec::new()));
    let change = Change::put("a".into(), "b".into());
    assert_eq!(sled.write(vec![change], Durability::Now).await, Ok(true));
    assert!(path.with_extension("damaged").is_dir());
}

#[tokio::test]
async fn one_revision_gets_one_attempt_and_one_commit() {
    let store = load(&Arc::default()).await;

    assert_eq!(open_attempt(&store).await, Ok(()));
    assert_eq!(open_attempt(&store).await, Err(StoreError::Outdated));
    assert_eq!(commit(&store, 1).await, Ok(()));
    assert_eq!(open_attempt(&store).await, Err(StoreError::Outdated));
    assert_eq!(commit(&store, 1).await, Err(StoreError::Outdated));

    let record = store.record(&web());
    assert_eq!(record.counter, Revision(1));
    assert_eq!(record.attempt, None);
}

#[tokio::test]
async fn a_leaf_leads_to_its_certificate_while_it_is_current() {
    let kv = Arc::default();
    let store = load(&kv).await;
    open_attempt(&store).await.unwrap();
    commit(&store, 1).await.unwrap();
    let first = Fingerprint::default();
    assert_eq!(store.holders_of(first), [web()]);
    assert_eq!(load(&kv).await.holders_of(first), [web()]);

    let second = Fingerprint::of("second");
    let replace = |draft: &mut Draft| draft.current.as_mut().unwrap().fingerprint = second;
    let replaced = store.update(&web(), Durability::Soon, replace).await;
    assert_eq!(replaced, Ok(()));
    assert_eq!(store.holders_of(first), []);
    assert_eq!(store.holders_of(second), [web()]);

    store.forget(&web()).await.unwrap();
    assert_eq!(store.holders_of(second), []);
}

#[tokio::test]
async fn the_comparison_is_with_the_database_and_not_with_memory() {
    let kv = Arc::default();
    let fresh = load(&kv).await;
    let stale = load(&kv).await;

    assert_eq!(open_attempt(&fresh).await, Ok(()));
    assert_eq!(open_attempt(&stale).await, Err(StoreError::Outdated));
    assert_eq!(stale.record(&web()), fresh.record(&web()));
}

#[tokio::test]
async fn an_unreadable_record_is_set_aside_and_stops_nothing() {
    let kv = Arc::<Memory>::default();
    let garbage = b"{\"counter\": \"?".to_vec();
    let change = Change::put("certificate/web".into(), garbage.clone());
    kv.write(vec![change], Durability::Now).await.unwrap();

    let store = load(&kv).await;

    assert_eq!(
        kv.read("unreadable/certificate/web").await,
        Ok(Some(garbage))
    );
    assert_eq!(commit(&store, 1).await, Ok(()));
}

#[tokio::test]
async fn every_record_and_event_is_read_however_many_pages_they_fill() {
    let kv = Arc::default();
    let store = load(&kv).await;
    let count = 2 * tables::PAGE_LENGTH;
    for number in 0..count {
        let name = format!("c{number}").parse().unwrap();
        let note = |draft: &mut Draft| draft.note(EventKind::Repair, "a test");
        store.update(&name, Durability::Soon, note).await.unwrap();
    }

    let store = load(&kv).await;
    let mut names = Vec::new();
    let visit = |name, _| names.push(name);
    store.for_each_event(visit).await.unwrap();

    assert_eq!(store.names().len(), count);
    assert_eq!(names.len(), count);
    assert_eq!(HashSet::<_>::from_iter(names).len(), count);
}

#[tokio::test]
async fn history_keeps_the_latest_events_and_goes_with_its_record() {
    let kv = Arc::default();
    let store = load(&kv).await;
    for revision in 1..=100 {
        commit(&store, revision).await.unwrap();
    }

    let history = store.history(&web()).await.unwrap();
    let revisions: Vec<_> = history.iter().map(|event| event.revision.0).collect();
    assert_eq!(revisions, (37..=100).collect::<Vec<_>>());

    store.forget(&web()).await.unwrap();
    assert_eq!(kv.scan("").await.unwrap(), []);
}
