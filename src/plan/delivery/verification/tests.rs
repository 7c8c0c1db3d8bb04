use super::*;
use crate::config::Protocol;
use crate::model::{Delivery, Fingerprint, RetryState};
use crate::pki::Root;
use crate::pki::tests::{issue, request};

const MINUTE: Duration = Duration::from_secs(60);

fn start() -> Timestamp {
    Timestamp::from_seconds(1_800_000_000)
}

fn address(host: &str, name: Option<&str>) -> VerifyTarget {
    VerifyTarget {
        name: name.map(|name| name.parse().unwrap()),
        ..VerifyTarget::new(Protocol::Tls, host.into(), 443)
    }
}

fn probe(name: &str, is_known_name: bool) -> Probe {
    Probe {
        address: address("192.0.2.1", Some(name)),
        is_known_name,
    }
}

fn check() -> PendingDelivery {
    PendingDelivery {
        target: TargetId::Verify("a.test:443".into()),
        content: Fingerprint::of("content"),
        inputs: Fingerprint::of("inputs"),
    }
}

fn verification() -> Check {
    Check {
        delivery: check(),
        purpose: Purpose::Verify,
    }
}

/// The service `web` was reloaded at `start()`, and the check has failed so often since.
fn after_reload(failures: u32) -> Record {
    let mut record = Record {
        changed_at: start(),
        ..Record::default()
    };
    let reload = Delivery {
        done: Some(check().content),
        ..Delivery::default()
    };
    record
        .deliveries
        .insert(TargetId::Service("web".into()), reload);

    let delivery = record.deliveries.entry(check().target).or_default();
    for _ in 0..failures {
        let earlier = delivery.retry.as_deref();
        let retry = RetryState::after(earlier, "", check().inputs, start() + MINUTE, |_| MINUTE);
        delivery.retry = Some(Box::new(retry));
    }
    record
}

fn verified() -> Record {
    let mut record = after_reload(0);
    record.deliveries.entry(check().target).or_default().done = Some(check().content);
    record
}

#[test]
fn the_host_is_asked_for_first_and_addresses_last() {
    let names = request(&["192.0.2.1", "*.a.test", "a.test"]).names;
    // A `!` marks a name that the address is known to serve.
    for (host, name, expected) in [
        ("192.0.2.1", None, "a.test *.a.test 192.0.2.1"),
        (
            "mail.a.test",
            None,
            "mail.a.test! a.test *.a.test 192.0.2.1",
        ),
        ("a.test", None, "a.test! *.a.test 192.0.2.1"),
        ("a.test", Some("shop.a.test"), "shop.a.test!"),
    ] {
        let mut asked = Vec::new();
        for probe in probes(&address(host, name), &names) {
            let mark = if probe.is_known_name { "!" } else { "" };
            asked.push(format!("{}{mark}", probe.address.name.unwrap()));
        }
        assert_eq!(asked.join(" "), expected);
    }
}

#[test]
fn a_refusal_is_skipped_only_for_a_guessed_name() {
    for (error, is_known_name, may_skip) in [
        (ProbeErrorKind::NoRoute, true, true),
        (ProbeErrorKind::Rejected, false, true),
        (ProbeErrorKind::Rejected, true, false),
        (ProbeErrorKind::Other, false, false),
    ] {
        assert_eq!(
            probe("a.test", is_known_name).may_skip(error),
            may_skip,
            "{error:?}"
        );
    }
}

#[test]
fn another_certificate_is_stale_if_it_is_meant_for_the_name() {
    let root = Root::generate("test", crate::os::now(), 2880 * MINUTE).unwrap();
    let (_, chain) = issue(&root, &request(&["a.test", "*.a.test"]));
    let served = chain.leaf();
    let fresh = served.not_before;
    let expiring = served.not_after - Duration::from_secs(1);

    for (name, is_known_name, now, expected) in [
        ("a.test", false, fresh, Staleness::UnlessRenewedHere),
        ("a.test", false, expiring, Staleness::Stale),
        ("b.test", true, fresh, Staleness::Stale),
        ("b.test", false, fresh, Staleness::OnlyIfOurRevision),
        ("x.a.test", true, fresh, Staleness::UnlessRenewedHere),
        ("x.a.test", false, expiring, Staleness::OnlyIfOurRevision),
        ("x.a.test", false, served.not_after, Staleness::Stale),
    ] {
        let staleness = probe(name, is_known_name).staleness(served, now);
        assert_eq!(staleness, expected, "{name} at {now}");
    }
}

#[test]
fn a_reload_needs_three_matches_in_a_row_and_a_recheck_one() {
    for (record, rounds, is_confirmed) in [
        (after_reload(0), "++", false),
        (after_reload(0), "++-++", false),
        (after_reload(0), "-+++", true),
        (verified(), "+", true),
    ] {
        let mut polling = Polling::new(&record, &verification(), MINUTE);
        for round in rounds.chars() {
            match round {
                '+' => polling.count_match(),
                _ => polling.count_miss(),
            }
        }
        assert_eq!(polling.is_confirmed(), is_confirmed, "{rounds}");
    }
}

#[test]
fn pauses_grow_and_end_with_the_timeout() {
    for (spent, pause) in [(0, 50), (400, 200), (30_000, 1000), (59_990, 10)] {
        let mut polling = Polling::new(&after_reload(0), &verification(), MINUTE);
        polling.spend(Duration::from_millis(spent));
        assert_eq!(polling.pause(), Duration::from_millis(pause), "{spent}");
    }
}

#[test]
fn a_service_that_may_have_died_of_its_reload_excuses_no_silence() {
    let upgraded = PendingDelivery {
        inputs: Fingerprint::of("other inputs"),
        ..check()
    };
    for (case, record, check, service, minutes, expected) in [
        ("just reloaded", after_reload(0), check(), "web", 9, false),
        (
            "reloaded long ago",
            after_reload(0),
            check(),
            "web",
            10,
            true,
        ),
        ("failing since", after_reload(1), check(), "web", 60, false),
        (
            "failing, then upgraded",
            after_reload(1),
            upgraded,
            "web",
            60,
            false,
        ),
        ("seen since", verified(), check(), "web", 1, true),
        ("never reloaded", after_reload(1), check(), "mail", 1, true),
    ] {
        let now = start() + minutes * MINUTE;
        assert_eq!(
            may_be_stopped(&record, &check, service, now),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_server_that_counts_connections_gets_few() {
    let names = ["a.test", "b.test"].map(|name| name.parse().unwrap());

    // The probes of one round, and the rounds in half a minute.
    for (protocol, port, expected) in [
        (Protocol::Smtp, 25, (2, 9)),
        (Protocol::Tls, 993, (2, 9)),
        (Protocol::Mysql, 3306, (1, 9)),
    ] {
        let probes = probes(&VerifyTarget::new(protocol, "::1".into(), port), &names);
        let polling = Polling::new(&after_reload(0), &verification(), MINUTE / 2);
        let mut polling = polling.paced_for(&probes);

        let mut rounds = 1;
        while !polling.is_last_round() {
            polling.spend(polling.pause());
            rounds += 1;
        }
        assert_eq!((probes.len(), rounds), expected, "{protocol:?}");
    }
}
