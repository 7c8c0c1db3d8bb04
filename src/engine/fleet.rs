//! The engine's side of a fleet: tasks that keep the link, pass on what the watch brings, and report how it stands.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Handle, Shared};
use crate::engine::scheduler::Event;
use crate::fleet::layout::Host;
use crate::fleet::{layout, link, overview};
use crate::health::FleetHealth;
use crate::jobs::fleet::presence;
use crate::jobs::fleet::presence::Presence;
use crate::model::Fingerprint;
use crate::plan::fleet::Link;

/// The least pause between two looks at the whole. A renewal is over by then, and never shows as lagging.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// It never returns.
pub(super) async fn take_part(handle: Handle) {
    let (shared, cx) = (handle.shared(), handle.shared().cx.clone());
    cx.fleet.wait_until_configured().await;
    let keep_link = async {
        let (state, clock) = (cx.state.clone(), cx.clone());
        let instance = cx
            .read_blocking(move || Ok(instance(state.path())))
            .await
            .unwrap_or_default();
        link::keep(cx.fleet.clone(), instance, Arc::new(move || clock.now())).await;
    };
    let pass_on = async {
        loop {
            let names = cx.fleet.news().await;
            if names.is_none() {
                report(shared);
            }
            handle.send(Event::Fleet(names));
        }
    };
    let keep_up = async {
        let (mut presence, mut in_fleet, mut in_store) =
            (Presence::default(), cx.fleet.changes(), cx.store.changes());
        loop {
            let began = Instant::now();
            report(shared);
            if presence
                .keep_up(&cx, &shared.certificate_set())
                .await
                .unwrap_or(false)
            {
                handle.send(Event::AccountChanged);
            }
            // At most a twentieth of the time, so that the work for one step does not grow with the others.
            let pause = (began.elapsed() * 20).clamp(PAUSE, 20 * PAUSE);
            let is_changed = futures_util::future::select(
                Box::pin(in_fleet.changed()),
                Box::pin(in_store.changed()),
            );
            let _ = timeout(LONGEST_PAUSE, is_changed).await;
            sleep(pause).await;
            in_fleet.mark_unchanged();
            in_store.mark_unchanged();
        }
    };
    tokio::join!(keep_link, pass_on, keep_up);
}

/// Gives up the host's claims, so that no other has to wait for them to run out.
pub(super) async fn sign_off(shared: &Shared) {
    let is_up = matches!(shared.cx.fleet.link(), Link::Up { .. });
    shared
        .cx
        .fleet
        .sign_off(is_up.then(|| presence::entry(&shared.cx, &shared.certificate_set())))
        .await;
}

fn report(Shared { cx, board, .. }: &Shared) {
    let (settings, trouble) = (cx.fleet.settings(), cx.fleet.trouble());
    let cut_off = trouble
        .as_ref()
        .zip(settings.as_ref())
        .map(|(trouble, settings)| {
            let alone = match settings.alone_before {
                crate::model::fleet::AloneBefore::Never => "orders no shared certificate",
                _ => "orders a shared certificate only when its end is near",
            };
            format!("this host is cut off from its fleet, and {alone}: {trouble}")
        });
    let others =
        || Some(cx.fleet.look(overview::warnings).join("; ")).filter(|text| !text.is_empty());
    board.set_warning("fleet", cut_off.or_else(others));
    board.set_fleet(settings.map(|settings| {
        cx.fleet.look(|cache| {
            let hosts: Vec<Host> = cache
                .under(layout::HOSTS)
                .filter_map(|(_, entry)| entry.read())
                .collect();
            let running: std::collections::BTreeSet<_> =
                cache.processes().map(layout::host_of).collect();
            FleetHealth {
                name: settings.name.clone(),
                host: settings.host.clone(),
                connected: trouble.is_none() && !running.is_empty(),
                error: trouble.clone(),
                hosts: hosts.len().max(running.len()),
                running: running.len(),
                lagging: hosts.iter().filter(|host| !host.lagging.is_empty()).count(),
            }
        })
    }));
}

/// Differs between machines that were cloned from one image, and between state directories on one.
fn instance(state: &std::path::Path) -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let folder = state
        .metadata()
        .map(|found| (found.dev(), found.ino()))
        .unwrap_or_default();
    format!(
        "{:08x}",
        Fingerprint::of(format!("{boot} {folder:?}")).short()
    )
}
