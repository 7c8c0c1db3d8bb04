//! A disk that is full, read-only or slow.

use crate::harness::*;

#[test]
fn full_from_the_start_it_orders_nothing_that_it_could_not_keep() {
    let (ca, host, disk, old) = with_first_revision();
    disk.fill();

    host.force("web").expect_code(1).expect_text("no space");
    assert_eq!(host.assert_matching_pair("web"), old);
    assert_eq!(ca.issued(), 1);

    disk.free();
    host.force("web").expect_success();
    assert_second_revision(&host, &ca);
}

#[test]
fn full_once_the_ca_has_issued_it_fetches_that_certificate_later() {
    let (ca, host, disk, old) = with_first_revision();
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew", "--force", "web"]);
    gate.wait_for_arrival();
    disk.fill();
    gate.open();

    renew.wait().expect_code(1).expect_text("no space");
    host.run(&["renew"]).expect_code(1).expect_text("no space");
    assert_eq!(host.assert_matching_pair("web"), old);

    disk.free();
    host.renew();
    assert_second_revision(&host, &ca);
}

#[test]
fn a_daemon_outlives_a_full_disk_and_recovers_by_itself() {
    let (ca, host, disk, old) = with_first_revision();
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    host.configure(
        &ca,
        &certificate("web", &["example.test", "www.example.test"]),
    );
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    disk.fill();
    gate.open();

    daemon.wait_for_log("No space");
    assert_eq!(host.status()["healthy"], false);
    assert_eq!(host.assert_matching_pair("web"), old);

    disk.free();
    host.wait_for_revision("web", 2);
    assert_second_revision(&host, &ca);
    daemon.stop().expect_success();
}

#[test]
fn read_only_with_an_order_in_flight() {
    let (ca, host, disk, old) = with_first_revision();
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew", "--force", "web"]);
    gate.wait_for_arrival();
    renew.kill();
    gate.open();
    disk.set_read_only(true);

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("read-only")
        .expect_text("state");
    assert_eq!(host.assert_matching_pair("web"), old);
    assert_eq!(host.status_of("web")["revision"], 1);

    disk.set_read_only(false);
    host.renew();
    assert_second_revision(&host, &ca);
}

/// The failure that certkeeper exists to end: a slow store, and several requests for one revision.
#[test]
fn slow_with_a_daemon_and_renews_racing() {
    let ca = Pebble::short_lived(DAY.as_secs());
    let mut host = Host::with_web(&ca);
    let syncs = "fsync,fdatasync,sync_file_range";
    let slow = format!(
        "-f -qq --seccomp-bpf -o /dev/null -e trace={syncs} -e inject={syncs}:delay_exit=150ms"
    );
    host.launcher.wrapper = [program("strace").into()]
        .into_iter()
        .chain(slow.split(' ').map(Into::into))
        .collect();

    let _daemon = host.spawn(&["run"]);
    let renews: Vec<_> = (0..4).map(|_| host.spawn(&["renew"])).collect();
    for mut renew in renews {
        renew.wait().expect_success();
    }

    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.issued(), host.revision("web")), (1, 1, 1));
}

fn with_first_revision() -> (Pebble, Host, Disk, Certificate) {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let disk = Disk::mount_for(&mut host);
    host.renew();
    let leaf = host.leaf("web");
    (ca, host, disk, leaf)
}

#[track_caller]
fn assert_second_revision(host: &Host, ca: &Pebble) {
    host.assert_issued_by("web", ca);
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
    assert_eq!(ca.issued(), 2);
}
