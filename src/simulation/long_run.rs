//! The jobs alone, with no faults: for what takes thousands of renewals, or a state that chance
//! rarely makes.

use std::path::Path;
use std::sync::Arc;

use super::DAY;
use super::host::{context, memory_folder};
use super::operator::SHARED;
use super::world::World;
use crate::config;
use crate::jobs::deliver::install;
use crate::jobs::issue::attempt;
use crate::jobs::{Context, Control};
use crate::model::Record;
use crate::plan::PlanOptions;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::{Durability, Sled};
use crate::store::files::walk;

#[tokio::test]
async fn ten_thousand_renewals_take_no_more_room_than_a_hundred() {
    let world = World::new(0, DAY);
    let folder = memory_folder();
    let database = Sled::at(&folder.path().join("store")).unwrap();
    let cx = context(&world, Arc::new(database), folder.path()).await;
    let managed = one_certificate();

    let mut sizes = Vec::new();
    for revision in 1..=10_000 {
        renew(&world, &cx, &managed).await;
        if revision == 100 || revision % 500 == 0 {
            cx.store.flush().await.unwrap();
            sizes.push(size_of_folder(folder.path()));
        }
    }

    assert_eq!(cx.store.record(&managed.name).counter.0, 10_000);
    assert!(
        sizes.iter().all(|size| *size <= 3 * sizes[0]),
        "the state grew: {sizes:?}"
    );
}

#[tokio::test]
async fn an_installation_does_not_hide_a_revision_that_the_store_missed() {
    let world = World::new(0, DAY);
    let folder = memory_folder();
    let cx = context(&world, Arc::new(world.clone()), folder.path()).await;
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

/// Lets a renewal fall due, and then issues and installs the certificate.
async fn renew(world: &World, cx: &Context, managed: &ManagedCertificate) {
    world.facts().skip(DAY * 3 / 4);
    // No watcher tells the CA that the last certificate has reached the disk.
    world.facts().ca.excuse(managed.name.as_str());

    let control = Control::new(PlanOptions::default());
    attempt::issue(cx, managed, &control).await.unwrap();
    install::files(cx, managed, &control).await.unwrap();
}

fn one_certificate() -> Arc<ManagedCertificate> {
    let text = format!("{SHARED}[certificate.a]\nnames = ['a.example.org']\ndns = 'zone'\n");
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
