//! The ordering host dies, freezes, or cannot do the work.

use super::etcd::{Etcd, Release};
use super::scene::*;
use crate::harness::*;

#[test]
fn a_host_frozen_after_finalize_is_replaced_and_wakes_to_the_same_certificate() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 3));
    let members: [_; 3] = Member::several(&ca, &etcd, WEB);
    let (_haproxy, gate) = (
        balancer(&ca, &members, Balancing::Retrying),
        ca.proxy.hold_answers(Kind::Finalize),
    );
    let mut orderer = members[0].join();
    gate.wait_for_arrival();
    let _others = [members[1].join(), members[2].join()];
    members[1].wait_for_status("web", "waits for a", |it| {
        it["next"] == "a is ordering it for the fleet"
    });

    orderer.signal(Signal::SIGSTOP);
    gate.open();
    wait_for_all(&ca, &members[1..], 1);
    orderer.signal(Signal::SIGCONT);

    wait_for_all(&ca, &members, 1);
    assert_eq!(
        (ca.accounts(), ca.orders(), ca.proxy.count(Kind::Finalize)),
        (1, 1, 1)
    );
}

#[test]
fn a_host_that_lost_its_claim_leaves_the_txt_record_and_the_authorization_to_its_successor() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::System, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, "");
    let [a, b] = &members;
    for member in &members {
        member.configure(
            &ca,
            &format!(
                "preflight = false\n{WEB}dns = 'zone'\n{}",
                dns_section(&ca, member)
            ),
        );
    }
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut first = a.join();
    gate.wait_for_arrival();
    first.signal(Signal::SIGSTOP);
    let _second = b.join();
    wait_until("b has taken over", || gate.arrivals() == 2);

    first.signal(Signal::SIGCONT);
    first.wait_for_log("to the fleet");
    a.wait_for_status("web", "waits for b", |it| {
        it["next"] == "b is ordering it for the fleet"
    });
    gate.open();

    wait_for_all(&ca, &members, 1);
    assert_eq!(
        (a.lines("dns.log"), b.lines("dns.log")),
        (
            vec!["present".into()],
            vec!["present".into(), "cleanup".into()]
        )
    );
    assert!(
        ca.proxy
            .requests(Kind::Authorization)
            .iter()
            .all(|it| it.payload()["status"] != "deactivated")
    );
    assert_eq!((ca.orders(), ca.failed_validations()), (1, 0));
}

#[test]
fn hosts_that_cannot_reach_the_ca_or_the_dns_give_way() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 3] = Member::several(&ca, &etcd, "");
    let by_dns = |member: &Member| {
        format!(
            "preflight = false\n{WEB}dns = 'zone'\n{}",
            dns_section(&ca, member)
        )
    };
    members
        .iter()
        .for_each(|member| member.configure(&ca, &by_dns(member)));
    let [offline, secretless, able] = &members;
    offline.configure(
        &ca,
        &format!(
            "{}[issuer.pebble]\nproxy = 'http://127.0.0.1:{}'",
            by_dns(offline),
            free_port()
        ),
    );
    secretless.write("no-dns-secret", "");
    let _daemons = [offline.join(), secretless.join()];
    offline.wait_for_state("web", "failing");
    wait_until("the DNS has refused", || {
        !secretless.lines("dns.log").is_empty()
    });

    let _able = able.join();

    wait_for_all(&ca, &members, 1);
    assert_eq!(
        (ca.accounts(), ca.orders(), ca.failed_validations()),
        (1, 1, 0)
    );
}

#[cfg(debug_assertions)]
mod at_every_durable_step {
    use super::*;

    /// Steps that are tried side by side. Each lane has a CA and a fleet of its own.
    const LANES: usize = 4;

    #[test]
    fn killed() {
        for_every_step([Release::System, Release::Newer], |ca, [a, b], step| {
            let output = Process::run(
                a.command(&["renew"])
                    .env("CERTKEEPER_CRASH_AT", step.to_string()),
            );
            let before = ca.issued();
            b.renew();
            a.renew();
            assert!(output.was_killed() || ca.issued() == before, "{output}");
            output.was_killed()
        });
    }

    #[test]
    fn frozen() {
        for_every_step([Release::Newer, Release::System], |_, [a, b], step| {
            let mut renew = Process::spawn(
                a.command(&["renew"])
                    .env("CERTKEEPER_FREEZE_AT", step.to_string()),
            );
            let stat = format!("/proc/{}/stat", renew.id());
            let is_frozen =
                || std::fs::read_to_string(&stat).is_ok_and(|stat| stat.contains(") T "));
            wait_until("it freezes or ends", || is_frozen() || !renew.is_running());
            let was_frozen = is_frozen();
            b.renew();
            if was_frozen {
                renew.signal(Signal::SIGCONT);
            }
            // Its requests may have run out of time while it was frozen.
            renew.wait();
            a.renew();
            was_frozen
        });
    }

    /// Calls `trial` with 1, 2, 3, … until it reports that the step was past the last one. The two clusters take turns.
    fn for_every_step(
        releases: [Release; 2],
        trial: impl Fn(&Pebble, &[Member; 2], usize) -> bool + Sync,
    ) {
        let clusters = releases.map(|release| Etcd::start(release, 3));
        let lane = |first: usize| {
            let (ca, etcd) = (Pebble::start(), &clusters[first % 2]);
            let last = (first..500).step_by(LANES).find(|&step| {
                let (mut members, issued, accounts) =
                    (Member::several(&ca, etcd, ""), ca.issued(), ca.accounts());
                for member in &mut members {
                    member.fleet = format!("step-{step}");
                    member.configure(
                        &ca,
                        &format!(
                            "preflight = false\n{QUICK}{WEB}dns = 'zone'\n{}",
                            dns_section(&ca, member)
                        ),
                    );
                }
                eprintln!("---- step {step}");
                let was_reached = trial(&ca, &members, step);
                let [a, b] = members
                    .each_ref()
                    .map(|member| member.assert_matching_pair("web"));
                assert_eq!(
                    (a, ca.issued() - issued, ca.accounts() - accounts),
                    (b, 1, 1),
                    "at step {step}"
                );
                !was_reached
            });
            assert!(
                last.is_some_and(|step| step > 15),
                "the crash hook stopped firing at step {last:?}"
            );
        };
        std::thread::scope(|scope| {
            (1..=LANES).for_each(|first| drop(scope.spawn(move || lane(first))))
        });
    }
}
