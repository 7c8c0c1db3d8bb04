//! The jobs alone, with no faults: for what takes thousands of renewals, or a state that chance
//! rarely makes.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::host::{context, memory_folder};
use super::programs::Programs;
use super::world::World;
use super::{DAY, ISSUER_AND_ZONE};
use crate::config;
use crate::jobs::deliver::install;
use crate::jobs::issue::attempt;
use crate::jobs::{Context, Control};
use crate::model::Record;
use crate::plan::PlanOptions;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::{Durability, KeyValue, Sled};
use crate::store::files::walk;

/// An optimized build has the time for more.
const RENEWALS: u64 = if cfg!(debug_assertions) { 2000 } else { 10_000 };

#[tokio::test]
async fn thousands_of_renewals_take_no_more_room_than_a_hundred() {
    let world = World::new(0, DAY);
    let folder = memory_folder();
    let database = Sled::at(&folder.path().join("store")).unwrap();
    let programs = Programs::new(world.clone(), folder.path());
    let cx = context_of(&programs, Arc::new(database)).await;
    let managed = one_certificate();

    let mut sizes = Vec::new();
    for revision in 1..=RENEWALS {
        renew(&world, &cx, &managed).await;
        if revision == 100 || revision % 500 == 0 {
            cx.store.flush().await.unwrap();
            sizes.push(size_of_folder(folder.path()));
        }
    }

    assert_eq!(cx.store.record(&managed.name).counter.0, RENEWALS);
    assert!(
        sizes.iter().all(|size| *size <= 3 * sizes[0]),
        "the state grew: {sizes:?}"
    );
}

#[tokio::test]
async fn an_installation_does_not_hide_a_revision_that_the_store_missed() {
    let world = World::new(0, DAY);
    let folder = memory_folder();
    let programs = Programs::new(world.clone(), folder.path());
    let cx = context_of(&programs, Arc::new(world.clone())).await;
    let managed = one_certificate();
    let control = Control::new(PlanOptions::default());

    // The files get to revision 2, and the store falls back to before revision 1 was installed.
    attempt::issue(&cx, &managed, &control).await.unwrap();
    let not_installed = cx.store.record(&managed.name);
    renew(&world, &cx, &managed).await;
    cx.store
        .update(&managed.name, Durability::Soon, |draft| {
            **draft = Record::clone(&not_installed);
        })
        .await
        .unwrap();

    install::files(&cx, &managed, &control).await.unwrap();
    attempt::issue(&cx, &managed, &control).await.unwrap();

    assert_eq!(cx.store.record(&managed.name).counter.0, 2);
    assert_eq!(world.facts().tally["issuance"], 2);
}

async fn context_of(programs: &Programs, database: Arc<dyn KeyValue>) -> Context {
    fs::create_dir(programs.state_dir()).unwrap();
    let (cx, _) = context(programs, database).await;
    cx
}

/// Lets a renewal fall due, and then issues and installs the certificate.
async fn renew(world: &World, cx: &Context, managed: &ManagedCertificate) {
    world.facts().skip(DAY * 3 / 4);
    // No watcher tells the CA that the last certificate has reached the disk.
    world.facts().ca.audit.excuse("a");

    let control = Control::new(PlanOptions::default());
    attempt::issue(cx, managed, &control).await.unwrap();
    install::files(cx, managed, &control).await.unwrap();
}

fn one_certificate() -> Arc<ManagedCertificate> {
    let text =
        format!("{ISSUER_AND_ZONE}[certificate.a]\nnames = ['a.example.org']\ndns = 'zone'\n");
    let config = config::parse(&text, Path::new("/etc/certkeeper")).unwrap();

    let certificates = CertificateSet::new(Arc::new(config), [], None);
    certificates.managed.into_values().next().unwrap()
}

fn size_of_folder(folder: &Path) -> u64 {
    walk(folder)
        .unwrap()
        .iter()
        .filter_map(|path| path.symlink_metadata().ok())
        .map(|metadata| metadata.len())
        .sum()
}
