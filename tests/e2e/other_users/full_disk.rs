//! The store on a disk that others fill, and its syncs.

use std::fs::{self, File};
use std::io::{self, Read};

use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn renewals_go_on_after_a_disk_has_filled_and_emptied_many_times() {
    let names: Vec<_> = (0..20).map(|number| format!("c{number}")).collect();
    let declared: String = names
        .iter()
        .map(|name| certificate(name, &[&format!("{name}.test")]))
        .collect();
    let mut host = Host::new();
    host.configure_local(&format!("issuer.local.validity = '2s'\n{declared}"));
    let disk = Disk::mount_for(&mut host);
    let mut daemon = host.daemon();
    let total = || names.iter().map(|name| host.revision(name)).sum::<u64>();

    for _ in 0..6 {
        let before = total();
        daemon.wait_until("a renewal is under way", |_| total() > before);
        let errors = daemon.log().matches("No space").count();
        // Again and again, since what certkeeper deletes makes room.
        daemon.wait_until("the disk is found full", |daemon| {
            let filler = File::options()
                .create(true)
                .append(true)
                .open(host.state("filler"));
            let _ =
                filler.and_then(|mut file| io::copy(&mut io::repeat(0).take(32 << 20), &mut file));
            daemon.log().matches("No space").count() > errors
                || !host.status()["errors"][0].is_null()
        });
        disk.free();
    }

    let before = names
        .iter()
        .map(|name| host.revision(name))
        .collect::<Vec<_>>();
    daemon.wait_until("all are renewed", |_| {
        names
            .iter()
            .zip(&before)
            .all(|(name, old)| host.revision(name) > *old)
    });
    daemon.stop().expect_success();
}

/// sled's own flush is `sync_file_range`, which a power cut can undo.
#[test]
fn the_store_is_really_synced_before_a_hook_runs() {
    let mut host = host_with_web("deploy_hook = ['true']");
    let trace = "-f -qq -y --seccomp-bpf -o trace -e trace=fdatasync,fsync,execve";
    host.launcher.wrapper = [program("strace").into()]
        .into_iter()
        .chain(trace.split(' ').map(Into::into))
        .collect();
    host.renew();

    let trace = fs::read_to_string(host.path("trace")).unwrap();
    let before_the_hook = trace.split("[\"true\"]").next().unwrap();
    assert!(
        before_the_hook
            .lines()
            .any(|call| call.contains("sync(") && call.contains("/store/db>")),
        "{trace}"
    );
}
