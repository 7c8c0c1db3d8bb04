//! The steps alone, with no faults: for what takes thousands of renewals, or a state that chance rarely makes.

use std::path::Path;
use std::sync::Arc;

use super::DAY;
use super::host::{context, memory_folder};
use super::world::World;
use crate::jobs::{Context, Control};
use crate::model::Record;
use crate::plan::PlanOptions;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::{Durability, Sled};
use crate::{config, jobs};

#[tokio::test]
async fn ten_thousand_renewals_take_no_more_room_than_a_hundred() {
    let (world, folder, managed) = (World::new(0, DAY), memory_folder(), declare());
    let cx = context(
        &world,
        Arc::new(Sled::at(&folder.path().join("store")).unwrap()),
        folder.path(),
    )
    .await;
    let mut sizes = Vec::new();
    for revision in 1..=10_000 {
        renew(&world, &cx, &managed).await;
        if revision == 100 || revision % 500 == 0 {
            cx.store.flush().await.unwrap();
            sizes.push(size(folder.path()));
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
    let (world, folder, managed) = (World::new(0, DAY), memory_folder(), declare());
    let (cx, name) = (
        context(&world, Arc::new(world.clone()), folder.path()).await,
        &managed.name,
    );
    let control = Control::new(PlanOptions::default());
    jobs::issue::attempt::issue(&cx, &managed, &control)
        .await
        .unwrap();
    let not_installed = cx.store.record(name);
    renew(&world, &cx, &managed).await;
    cx.store
        .update(name, Durability::Soon, |draft| {
            **draft = Record::clone(&not_installed);
        })
        .await
        .unwrap();

    jobs::deliver::install::files(&cx, &managed, &control)
        .await
        .unwrap();
    jobs::issue::attempt::issue(&cx, &managed, &control)
        .await
        .unwrap();

    assert_eq!(
        (
            cx.store.record(name).counter.0,
            world.facts().tally["issuance"]
        ),
        (2, 2)
    );
}

async fn renew(world: &World, cx: &Context, managed: &ManagedCertificate) {
    let control = Control::new(PlanOptions::default());
    world.facts().skip(DAY * 3 / 4);
    world.facts().ca.excuse(managed.name.as_str());
    jobs::issue::attempt::issue(cx, managed, &control)
        .await
        .unwrap();
    jobs::deliver::install::files(cx, managed, &control)
        .await
        .unwrap();
}

fn declare() -> Arc<ManagedCertificate> {
    let text = format!(
        "{}[certificate.a]\nnames = ['a.example.org']\ndns = 'zone'\n",
        super::operator::SHARED
    );
    let config = config::parse(&text, Path::new("/etc/certkeeper")).unwrap();
    CertificateSet::new(Arc::new(config), [], None)
        .managed
        .into_values()
        .next()
        .unwrap()
}

fn size(folder: &Path) -> u64 {
    let paths = crate::store::files::walk(folder).unwrap();
    paths
        .iter()
        .filter_map(|path| path.symlink_metadata().ok())
        .map(|it| it.len())
        .sum()
}
